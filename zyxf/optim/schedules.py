"""Functions from the step, counted from 0, to a value such as a learning rate."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.optim.protocol import Schedule


def constant_schedule(value: float) -> Schedule:
    """`value` at every step."""
    return lambda count: value


def polynomial_schedule(
    init_value: float, end_value: float, power: float, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """From `init_value` to `end_value`, as the share of the transition that is left, raised to `power`.

    With no steps to take it stays at `init_value`.
    """
    if transition_steps <= 0:
        return constant_schedule(init_value)

    def schedule(count: Any) -> Any:
        done = jnp.clip(count - max(transition_begin, 0), 0, transition_steps)
        left = ((transition_steps - done) / transition_steps) ** power
        # The first steps of a long warm-up would be lost in `1 - left`.
        gone = done / transition_steps if power == 1 else 1 - left
        return init_value * left + end_value * gone

    return schedule


def linear_schedule(
    init_value: float, end_value: float, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A straight line from `init_value` at `transition_begin` to `end_value`, `transition_steps` later."""
    return polynomial_schedule(init_value, end_value, 1, transition_steps, transition_begin)


def exponential_decay(
    init_value: float,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: float | None = None,
) -> Schedule:
    """Multiplied by `decay_rate` every `transition_steps`, smoothly or in stairs, as far as `end_value`.

    With no steps to take, or a rate of 0, it stays at `init_value`.
    """
    if transition_steps <= 0 or decay_rate == 0:
        return constant_schedule(init_value)

    def schedule(count: Any) -> Any:
        elapsed = jnp.maximum(count - max(transition_begin, 0), 0)
        # Integer division, as a device's float quotient may fall just short of a whole number.
        periods = 1.0 * (elapsed // transition_steps) if staircase else elapsed / transition_steps
        value = init_value * decay_rate**periods
        if end_value is None:
            return value
        return jnp.maximum(value, end_value) if decay_rate < 1 else jnp.minimum(value, end_value)

    return schedule


def cosine_decay_schedule(
    init_value: float, decay_steps: int, alpha: float = 0.0, exponent: float = 1.0
) -> Schedule:
    """Half a cosine wave, raised to `exponent`, from `init_value` down to `alpha * init_value`."""
    if decay_steps <= 0:
        raise ValueError(f"[cosine_decay_schedule] decay_steps must be positive, but is {decay_steps}.")

    def schedule(count: Any) -> Any:
        # This is (1 + cos(pi * t)) / 2, which would cancel in the last steps.
        wave = jnp.sin(math.pi / 2 * ((decay_steps - jnp.minimum(count, decay_steps)) / decay_steps)) ** 2
        return init_value * (alpha + (1 - alpha) * wave**exponent)

    return schedule


def warmup_cosine_decay_schedule(
    init_value: float,
    peak_value: float,
    warmup_steps: int,
    decay_steps: int,
    end_value: float = 0.0,
    exponent: float = 1.0,
) -> Schedule:
    """A line up to `peak_value`, then a cosine down to `end_value`. `decay_steps` includes the warm-up."""
    if decay_steps <= warmup_steps:
        raise ValueError(
            "[warmup_cosine_decay_schedule] decay_steps includes the warm-up, so it must exceed "
            f"warmup_steps, but they are {decay_steps} and {warmup_steps}."
        )
    alpha = end_value / peak_value if peak_value else 0.0
    rise = linear_schedule(init_value, peak_value, warmup_steps)
    fall = cosine_decay_schedule(peak_value, decay_steps - warmup_steps, alpha, exponent)
    return join_schedules([rise, fall], [warmup_steps])


def piecewise_constant_schedule(
    init_value: float, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """`init_value`, times the scale of each boundary that the step has reached."""
    changes = sorted((boundaries_and_scales or {}).items())
    if any(scale < 0 for _, scale in changes):
        raise ValueError(f"[piecewise_constant_schedule] No scale may be negative, but got {dict(changes)}.")

    def schedule(count: Any) -> Any:
        return math.prod((jnp.where(count < at, 1.0, scale) for at, scale in changes), start=init_value)

    return schedule


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Change to the next schedule at each boundary. Each counts its steps from its own start."""
    if len(schedules) != len(boundaries) + 1:
        raise ValueError(
            "[join_schedules] There must be one boundary between each two schedules, "
            f"but got {len(schedules)} schedules and {len(boundaries)} boundaries."
        )

    def schedule(count: Any) -> Any:
        value = schedules[0](count)
        for start, later in zip(boundaries, schedules[1:]):
            value = jnp.where(count < start, value, later(count - start))
        return value

    return schedule

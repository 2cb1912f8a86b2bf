"""Functions from the step, counted from 0, to a value such as a learning rate."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.optim.protocol import Schedule


def constant_schedule(value: float) -> Schedule:
    """A schedule that never changes.

    Args:
        value: Its value at every step.

    Returns:
        A function from the step, counted from 0, to the value.

    Example:
        >>> zyxf.optim.constant_schedule(0.1)(1000)
        0.1
    """
    return lambda count: value


def polynomial_schedule(
    init_value: float, end_value: float, power: float, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A schedule that moves from one value to another along a power curve, and then stays there.

    It is `end_value + (init_value - end_value) * left**power`, where `left` falls evenly from 1 to 0.

    Args:
        init_value: The value until the transition begins.
        end_value: The value once it has ended.
        power: The exponent. 1 gives a straight line.
        transition_steps: How many steps it takes. With 0 or fewer, the value stays at `init_value`.
        transition_begin: The step at which it begins.

    Returns:
        A function from the step, counted from 0, to the value.

    Example:
        >>> schedule = zyxf.optim.polynomial_schedule(1.0, 0.0, power=2, transition_steps=10)
        >>> [round(float(schedule(step)), 3) for step in (0, 5, 10)]
        [1.0, 0.25, 0.0]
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
    """A schedule that moves from one value to another in a straight line, and then stays there.

    Args:
        init_value: The value until the transition begins.
        end_value: The value once it has ended.
        transition_steps: How many steps it takes. With 0 or fewer, the value stays at `init_value`.
        transition_begin: The step at which it begins.

    Returns:
        A function from the step, counted from 0, to the value.

    Example:
        >>> schedule = zyxf.optim.linear_schedule(0.0, 1.0, transition_steps=100)
        >>> [round(float(schedule(step)), 3) for step in (0, 25, 100, 200)]
        [0.0, 0.25, 1.0, 1.0]
    """
    return polynomial_schedule(init_value, end_value, 1, transition_steps, transition_begin)


def exponential_decay(
    init_value: float,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: float | None = None,
) -> Schedule:
    """A schedule that is multiplied by `decay_rate` over every `transition_steps` steps.

    Args:
        init_value: The value until the decay begins.
        transition_steps: The steps that one factor takes. With 0 or fewer, the value stays at `init_value`.
        decay_rate: The factor. With 0, too, the value stays at `init_value`.
        transition_begin: The step at which the decay begins.
        staircase: Whether each factor is applied at once, at the end of its steps, and not smoothly.
        end_value: A limit that the value does not pass.

    Returns:
        A function from the step, counted from 0, to the value.

    Example:
        >>> schedule = zyxf.optim.exponential_decay(1.0, transition_steps=10, decay_rate=0.5, end_value=0.2)
        >>> [round(float(schedule(step)), 3) for step in (0, 10, 20, 30)]
        [1.0, 0.5, 0.25, 0.2]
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
    """A schedule that falls along half a cosine wave, and then stays at its lowest value.

    Args:
        init_value: The value at step 0.
        decay_steps: How many steps the fall takes.
        alpha: The lowest value, as a share of `init_value`.
        exponent: A power that the wave, which runs from 1 to 0, is raised to.

    Returns:
        A function from the step, counted from 0, to the value.

    Example:
        >>> schedule = zyxf.optim.cosine_decay_schedule(1.0, decay_steps=100, alpha=0.1)
        >>> [round(float(schedule(step)), 3) for step in (0, 50, 100)]
        [1.0, 0.55, 0.1]
    """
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
    """A schedule that rises in a straight line, and then falls along half a cosine wave.

    Args:
        init_value: The value at step 0.
        peak_value: The value at the end of the warm-up.
        warmup_steps: How many steps the rise takes.
        decay_steps: The step at which the fall ends. It includes the warm-up.
        end_value: The value from then on.
        exponent: A power that the wave, which runs from 1 to 0, is raised to.

    Returns:
        A function from the step, counted from 0, to the value.

    Example:
        >>> schedule = zyxf.optim.warmup_cosine_decay_schedule(0.0, 1.0, warmup_steps=10, decay_steps=110)
        >>> [round(float(schedule(step)), 3) for step in (0, 5, 10, 60, 110)]
        [0.0, 0.5, 1.0, 0.5, 0.0]
        >>> optimizer = zyxf.optim.adamw(schedule)
    """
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
    """A schedule that is multiplied by a factor at each of some steps, and is constant in between.

    Args:
        init_value: The value before the first of them.
        boundaries_and_scales: For each such step, the factor that applies from it on. The factors accumulate.

    Returns:
        A function from the step, counted from 0, to the value.

    Example:
        >>> schedule = zyxf.optim.piecewise_constant_schedule(1.0, {10: 0.5, 20: 0.1})
        >>> [round(float(schedule(step)), 3) for step in (9, 10, 20)]
        [1.0, 0.5, 0.05]
    """
    changes = sorted((boundaries_and_scales or {}).items())
    if any(scale < 0 for _, scale in changes):
        raise ValueError(f"[piecewise_constant_schedule] No scale may be negative, but got {dict(changes)}.")

    def schedule(count: Any) -> Any:
        return math.prod((jnp.where(count < at, 1.0, scale) for at, scale in changes), start=init_value)

    return schedule


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """A schedule that follows several others in turn. Each counts its steps from its own start.

    Args:
        schedules: The schedules, in order.
        boundaries: The step at which each one after the first takes over.

    Returns:
        A function from the step, counted from 0, to the value.

    Example:
        >>> rise, fall = zyxf.optim.linear_schedule(0.0, 1.0, 10), zyxf.optim.linear_schedule(1.0, 0.0, 100)
        >>> schedule = zyxf.optim.join_schedules([rise, fall], [10])
        >>> [round(float(schedule(step)), 3) for step in (5, 10, 35)]
        [0.5, 1.0, 0.75]
    """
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

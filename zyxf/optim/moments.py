"""Transformations that keep running averages of the gradients. They compute in float32 or wider."""

from typing import Any, NamedTuple

from zyxf import lax, tree
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax.squares import squared_magnitude
from zyxf.optim.protocol import (
    GradientTransformation,
    Params,
    Updates,
    checks_order,
    filled_like,
    first_count,
    next_count,
    stored_like,
    widened,
)
from zyxf.typing import DTypeLike


class TraceState(NamedTuple):
    trace: Params


class EmaState(NamedTuple):
    count: Array  # type: ignore[assignment]
    ema: Params


class ScaleByAdamState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Updates
    nu: Updates


class ScaleByRmsState(NamedTuple):
    """`count` is None without bias correction, and `mu` is None unless the squares are centred."""

    count: Array | None  # type: ignore[assignment]
    mu: Updates
    nu: Updates


def _averaged(averages: Any, values: Any, decay: float) -> Any:
    return tree.map(lambda value, average: decay * widened(average) + (1 - decay) * value, values, averages)


def _unbiased(averages: Any, decay: float, count: Array) -> Any:
    """Undo the pull towards the zeros that the averages began as."""
    # `1 - decay**count` would cancel, and so would `decay - 1` once a Python float were rounded.
    rate = jnp.log1p(decay - 1)
    weight = -jnp.expm1(ops.cast(count, rate.dtype, weak=True) * rate)
    return tree.map(lambda average: average / weight, averages)


def _narrowed(steps: Updates, gradients: Updates, averages: Any) -> Updates:
    """In the dtype that a gradient and its stored average promote to."""
    return tree.map(lambda step, *sources: step.astype(jnp.result_type(*sources)), steps, gradients, averages)


def trace(
    decay: float, nesterov: bool = False, accumulator_dtype: DTypeLike | None = None
) -> GradientTransformation:
    """Momentum: replace each update with the running sum `trace = gradient + decay * trace`.

    With `nesterov`, the update is `gradient + decay * trace`, for the new sum. `accumulator_dtype` is the
    dtype that the sum is stored in.
    """

    @checks_order
    def update(updates: Updates, state: TraceState, params: Params = None) -> tuple[Updates, TraceState]:
        def advanced(traces: Any) -> Any:
            return tree.map(lambda gradient, past: widened(gradient) + decay * widened(past), updates, traces)

        traces = advanced(state.trace)
        steps = advanced(traces) if nesterov else traces
        return _narrowed(steps, updates, state.trace), TraceState(stored_like(traces, state.trace))

    return GradientTransformation(
        lambda params: TraceState(filled_like(params, 0, accumulator_dtype)), update
    )


def scale_by_adam(
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """The step of `adam` without its learning rate and its minus sign. It takes the same arguments.

    Each update becomes `mu / (sqrt(nu + eps_root) + eps)`, where `mu` and `nu` are the running averages of
    the gradient and of its square, corrected for having started at 0.
    """

    def init(params: Params) -> ScaleByAdamState:
        return ScaleByAdamState(first_count(), filled_like(params, 0, mu_dtype), filled_like(params))

    @checks_order
    def update(updates: Updates, state: ScaleByAdamState, params: Params = None) -> tuple[Updates, Any]:
        gradients, count = tree.map(widened, updates), next_count(state.count)
        mu = _averaged(state.mu, gradients, b1)
        nu = _averaged(state.nu, tree.map(squared_magnitude, gradients), b2)
        if nesterov:
            means = _averaged(_unbiased(mu, b1, next_count(count)), _unbiased(gradients, b1, count), b1)
        else:
            means = _unbiased(mu, b1, count)
        steps = tree.map(lambda m, v: m / (jnp.sqrt(v + eps_root) + eps), means, _unbiased(nu, b2, count))
        return _narrowed(steps, updates, state.mu), stored_like(ScaleByAdamState(count, mu, nu), state)

    return GradientTransformation(init, update)


def scale_by_root_mean_square(
    decay: float, eps: float, initial_scale: float, eps_in_sqrt: bool, centered: bool, bias_correction: bool
) -> GradientTransformation:
    """Divide by the root of the average square, or if `centered` by the standard deviation."""

    def init(params: Params) -> ScaleByRmsState:
        count, mu = first_count() if bias_correction else None, filled_like(params) if centered else None
        return ScaleByRmsState(count, mu, filled_like(params, initial_scale))

    def divided(gradient: Array, square: Array) -> Array:
        return gradient * lax.rsqrt(square + eps) if eps_in_sqrt else gradient / (jnp.sqrt(square) + eps)

    @checks_order
    def update(updates: Updates, state: ScaleByRmsState, params: Params = None) -> tuple[Updates, Any]:
        gradients = tree.map(widened, updates)
        count = None if state.count is None else next_count(state.count)
        mu = _averaged(state.mu, gradients, decay) if centered else None
        nu = _averaged(state.nu, tree.map(squared_magnitude, gradients), decay)
        means, squares = (mu, nu) if count is None else _unbiased((mu, nu), decay, count)
        if centered:
            # Rounding can take the difference below zero when the gradient is steady.
            squares = tree.map(lambda v, m: jnp.maximum(v.real - squared_magnitude(m), 0), squares, means)
        steps = tree.map(divided, gradients, squares)
        return _narrowed(steps, updates, state.nu), stored_like(ScaleByRmsState(count, mu, nu), state)

    return GradientTransformation(init, update)


def ema(
    decay: float, debias: bool = True, accumulator_dtype: DTypeLike | None = None
) -> GradientTransformation:
    """An exponential moving average of whatever its `update` is given: a model's weights, or updates.

    Args:
        decay: The share of the average that each step keeps.
        debias: Whether to undo the pull towards the zeros that the average begins as.
        accumulator_dtype: The dtype that it is stored in. None is float32 or wider.

    Returns:
        A `GradientTransformation`, whose `update` returns the average and the next state.

    Example:
        >>> averager = zyxf.optim.ema(0.5)
        >>> state = averager.init(jnp.zeros(1))
        >>> for weight in (3.0, 6.0):
        ...     average, state = averager.update(jnp.array([weight]), state)
        >>> print(average.round(3))
        [5.]
    """

    def init(params: Params) -> EmaState:
        return EmaState(first_count(), filled_like(tree.map(widened, params), 0, accumulator_dtype))

    @checks_order
    def update(updates: Updates, state: EmaState, params: Params = None) -> tuple[Updates, EmaState]:
        count, averages = next_count(state.count), _averaged(state.ema, tree.map(widened, updates), decay)
        shown = _unbiased(averages, decay, count) if debias else averages
        return _narrowed(shown, updates, updates), EmaState(count, stored_like(averages, state.ema))

    return GradientTransformation(init, update)


def incremental_update(new_tensors: Params, old_tensors: Params, step_size: float) -> Params:
    """`step_size * new + (1 - step_size) * old` for each leaf, as for a target network."""
    averages = tree.map(
        lambda new, old: step_size * widened(new) + (1 - step_size) * widened(old), new_tensors, old_tensors
    )
    return _narrowed(averages, new_tensors, old_tensors)

"""Transformations that scale, clip or shift each step's updates, and remember at most the step."""

from typing import Any, NamedTuple

from zyxf import numpy as jnp
from zyxf import tree
from zyxf.core.array import Array, is_array_like
from zyxf.optim.combining import masked
from zyxf.optim.protocol import (
    GradientTransformation,
    Params,
    ScalarOrSchedule,
    Schedule,
    Updates,
    checks_order,
    first_count,
    next_count,
    stateless,
    widened,
)
from zyxf.typing import ArrayLike


class ScaleByScheduleState(NamedTuple):
    count: Array  # type: ignore[assignment]


def _times(factor: ArrayLike, values: Any) -> Any:
    """A float32 factor must not widen 16-bit values."""
    return tree.map(lambda x: (factor * widened(x)).astype(jnp.result_type(x, 0.0)), values)


def _scheduled(schedule: Schedule, at: Any) -> GradientTransformation:
    """At each step, the stateless transformation `at(schedule(step))`."""

    @checks_order
    def update(updates: Updates, state: ScaleByScheduleState, params: Params = None) -> tuple[Updates, Any]:
        updates, _ = at(schedule(state.count)).update(updates, None, params)
        return updates, ScaleByScheduleState(next_count(state.count))

    return GradientTransformation(lambda params: ScaleByScheduleState(first_count()), update)


def identity() -> GradientTransformation:
    """A transformation that leaves the updates as they are."""
    return stateless(lambda updates, params: updates)


def scale(step_size: ArrayLike) -> GradientTransformation:
    """A transformation that multiplies the updates by `step_size`."""
    return stateless(lambda updates, params: _times(step_size, updates))


def scale_by_schedule(step_size_fn: Schedule) -> GradientTransformation:
    """A transformation that multiplies the updates by `step_size_fn(step)`, counting steps from 0."""
    return _scheduled(step_size_fn, scale)


def scale_by_learning_rate(
    learning_rate: ScalarOrSchedule | None = None, *, flip_sign: bool = True
) -> GradientTransformation:
    """A transformation that multiplies the updates by minus the rate, so that adding them descends.

    The rate is a number or a schedule, and None leaves the updates as they are. Without `flip_sign` there is
    no minus.
    """
    if learning_rate is None:
        return identity()
    sign = -1 if flip_sign else 1
    if callable(learning_rate):
        return scale_by_schedule(lambda step: sign * learning_rate(step))
    if not is_array_like(learning_rate):
        raise TypeError(
            f"The learning rate must be a number or a schedule, but is {learning_rate!r:.80}. "
            "An optimiser gets its parameters later, from `state = optimizer.init(params)`."
        )
    return scale(sign * learning_rate)


def add_decayed_weights(weight_decay: ScalarOrSchedule = 0.0, mask: Any = None) -> GradientTransformation:
    """A transformation that adds `weight_decay * params` to the updates.

    `weight_decay` is a number or a schedule. `mask` chooses the parameters, as for `masked`.
    """
    if mask is not None:
        return masked(add_decayed_weights(weight_decay), mask)
    if callable(weight_decay):
        return _scheduled(weight_decay, add_decayed_weights)

    def add(updates: Updates, params: Params) -> Updates:
        if params is None:
            raise ValueError(
                "[add_decayed_weights] Weight decay needs the parameters. "
                "Call update(gradients, state, params)."
            )
        return tree.map(jnp.add, updates, _times(weight_decay, params))

    return stateless(add)


def clip(max_delta: ArrayLike) -> GradientTransformation:
    """A transformation that limits each element of the updates to between `-max_delta` and `max_delta`."""

    def limit(x: Array) -> Array:
        return jnp.clip(x, jnp.negative(max_delta), max_delta).astype(jnp.result_type(x))

    return stateless(lambda updates, params: tree.map(limit, updates))


def _wide_norm(updates: Updates) -> Array:
    """Gradients that have exploded are those that need clipping, so their squares may not overflow."""
    norms = [jnp.linalg.vector_norm(widened(jnp.asarray(x))) for x in tree.leaves(updates)]
    return jnp.linalg.vector_norm(jnp.stack(norms or [0.0]))


def global_norm(updates: Updates) -> Array:
    """The Euclidean norm of all the elements of a pytree together, as a scalar."""
    return _wide_norm(updates).astype(jnp.finfo(jnp.result_type(0.0, *tree.leaves(updates))).dtype)


def clip_by_global_norm(max_norm: ArrayLike) -> GradientTransformation:
    """Gradient clipping: shrink all the updates by one factor when their joint norm is too large.

    Args:
        max_norm: The largest `global_norm` that is let through unchanged.

    Returns:
        A `GradientTransformation`, to `chain` before an optimiser.

    Example:
        >>> clipping, gradients = zyxf.optim.clip_by_global_norm(1.0), [jnp.array(3.0), jnp.array(4.0)]
        >>> (a, b), state = clipping.update(gradients, clipping.init(gradients))
        >>> print(f"{a:.2f} {b:.2f}")
        0.60 0.80
    """

    def shrink(updates: Updates, params: Params) -> Updates:
        norm = _wide_norm(updates)
        is_within = norm <= max_norm
        # The inner `where` keeps a norm of 0 out of the division.
        return _times(jnp.where(is_within, 1, max_norm / jnp.where(is_within, 1, norm)), updates)

    return stateless(shrink)

"""What an optimiser is, and how its updates reach the parameters."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from zyxf import numpy as jnp
from zyxf import tree
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes
from zyxf.nn.batch_norm import RunningStatistics
from zyxf.typing import DTypeLike

# Pytrees. The names are for annotations.
Params = Any
Updates = Any
OptState = Any
Schedule = Callable[[Any], Any]
ScalarOrSchedule = float | Array | Schedule


class GradientTransformation(NamedTuple):
    """An optimiser, or one step of one: a pair of pure functions that turn gradients into updates.

    Args:
        init: `state = init(params)` makes the first state.
        update: `updates, state = update(gradients, state, params)` takes one step. `params` may be left out,
            unless there is weight decay. Add the updates with `apply_updates`.

    Example:
        >>> signs = zyxf.optim.GradientTransformation(
        ...     init=lambda params: zyxf.optim.EmptyState(),
        ...     update=lambda gradients, state, params=None: (zyxf.tree.map(jnp.sign, gradients), state),
        ... )
        >>> optimizer, params = zyxf.optim.chain(signs, zyxf.optim.sgd(0.5)), jnp.zeros(2)
        >>> print(optimizer.update(jnp.array([3.0, -9.0]), optimizer.init(params))[0])
        [-0.5  0.5]
    """

    init: Callable[[Params], OptState]
    update: Callable[..., tuple[Updates, OptState]]


class EmptyState(NamedTuple):
    """The state of a transformation that remembers nothing."""


def _is_state(value: Any) -> bool:
    """Whether it is the state of one of this package's transformations, or of a chain with one."""
    kind = type(value)
    if kind is tuple:
        return any(map(_is_state, value))
    return kind.__module__.startswith("zyxf.optim.") and kind.__name__.endswith("State")


def checks_order(update: Callable[..., Any]) -> Callable[..., tuple[Updates, OptState]]:
    """Makes `update` refuse swapped arguments, which would fail far from their cause, or not at all."""

    @functools.wraps(update)
    def checked(updates: Updates, state: OptState, params: Params = None) -> tuple[Updates, OptState]:
        if state is not None and not _is_state(state):
            for name, value in (("gradients", updates), ("parameters", params)):
                if _is_state(value):
                    raise TypeError(
                        f"[update] The {name} and the state are swapped. "
                        "Call update(gradients, state, params)."
                    )
        return update(updates, state, params)

    return checked


def stateless(function: Callable[[Updates, Params], Updates]) -> GradientTransformation:
    """The transformation whose updates are `function(updates, params)`."""

    @checks_order
    def update(updates: Updates, state: OptState, params: Params = None) -> tuple[Updates, OptState]:
        return function(updates, params), state

    return GradientTransformation(lambda params: EmptyState(), update)


def apply_updates(params: Params, updates: Updates) -> Params:
    """Add an optimiser's updates to the parameters.

    Args:
        params: A pytree of arrays, such as a model.
        updates: A pytree of the same structure: the first result of an optimiser's `update`.

    Returns:
        The new parameters, `params + updates` leaf by leaf, each in its old dtype.

    Example:
        >>> params = zyxf.optim.apply_updates({"w": jnp.array([1.0, 2.0])}, {"w": jnp.array([-0.5, 0.5])})
        >>> print(params["w"])
        [0.5 2.5]
    """
    if _is_state(updates) and not _is_state(params):
        raise TypeError(
            "[apply_updates] The updates hold the optimiser's state. "
            "Unpack the pair first: `updates, state = optimizer.update(gradients, state, params)`."
        )

    def add(param: Any, update: Any) -> Array | None:
        if isinstance(param, RunningStatistics):
            raise TypeError(
                "[apply_updates] The parameters include a BatchNorm's running statistics, which an optimiser "
                "would decay. Keep them beside the model, and pass them to it as an argument."
            )
        return None if param is None else jnp.add(param, update).astype(jnp.result_type(param))

    return tree.map(add, params, updates, is_leaf=lambda node: isinstance(node, RunningStatistics | None))


def first_count() -> Array:
    return jnp.zeros((), jnp.int32)


def next_count(count: Array) -> Array:
    """`count + 1`, stopping at the largest int32, since a negative count would restart every schedule."""
    return jnp.minimum(count, jnp.iinfo(jnp.int32).max - 1) + 1


def filled_like(params: Params, value: float = 0, dtype: DTypeLike | None = None) -> Any:
    """Arrays of `value` like `params`. None is weak, so the first state has the types of later ones."""
    return tree.map(lambda p: jnp.full_like(p, value, jnp.result_type(p) if dtype is None else dtype), params)


def stored_like(new: Any, old: Any) -> Any:
    return tree.map(lambda value, before: value.astype(before.dtype), new, old)


@mixes_dtypes
def widened(x: Any) -> Array:
    """At least float32: in 16 bits a decay of 0.999 may round to 1, and a small square to 0."""
    return jnp.asarray(x, jnp.promote_types(jnp.result_type(x), jnp.float32))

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
    """Two pure functions: `state = init(params)`, and `updates, state = update(gradients, state, params)`."""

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
    """All three arguments are pytrees, so a swap would fail far from its cause, or not at all."""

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
    """`params + updates`, leaf by leaf, in the dtypes of `params`."""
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
    """It stops at the largest int32, since a negative count would restart every schedule."""
    return jnp.minimum(count, jnp.iinfo(jnp.int32).max - 1) + 1


def filled_like(params: Params, value: float = 0, dtype: DTypeLike | None = None) -> Any:
    """Never weakly typed, so that the first state has the types of every later one."""
    return tree.map(
        lambda p: jnp.full(jnp.shape(p), value, jnp.result_type(p) if dtype is None else dtype), params
    )


def stored_like(new: Any, old: Any) -> Any:
    return tree.map(lambda value, before: value.astype(before.dtype), new, old)


@mixes_dtypes
def widened(x: Any) -> Array:
    """At least float32: in 16 bits a decay of 0.999 may round to 1, and a small square to 0."""
    return jnp.asarray(x, jnp.promote_types(jnp.result_type(x), jnp.float32))

"""`Ref`: a box whose array can be replaced. No graph knows of it, as a write only changes what it holds."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.avals import AbstractValue, ShapedArray, aval_of
from zyxf.core.placement import place
from zyxf.core.tracing import Trace, Tracer, live, state, to_array
from zyxf.core.uses import NotConcrete
from zyxf.graph import dtypes


@dataclasses.dataclass(frozen=True, repr=False)
class AbstractRef(AbstractValue):
    """The type of a `Ref`, as `typeof` gives it. `inner_aval` is that of its contents."""

    inner_aval: ShapedArray
    shape = property(lambda self: self.inner_aval.shape)
    dtype = property(lambda self: self.inner_aval.dtype)
    ndim = property(lambda self: self.inner_aval.ndim)
    size = property(lambda self: self.inner_aval.size)
    weak_type = property(lambda self: self.inner_aval.weak_type)
    sharding = property(lambda self: self.inner_aval.sharding)

    def __repr__(self) -> str:
        return f"Ref{{{self.inner_aval.str_short()}}}"


class Ref:
    """A mutable array. Read it with `ref[index]`, and write it with `ref[index] = value`.

    `new_ref` makes one. A jitted function can use those that it makes, and those among its arguments.

    Example:
        >>> @zyxf.jit
        ... def count(calls):
        ...     calls[1] += 1
        >>> calls = zyxf.new_ref(jnp.zeros(2, int))
        >>> count(calls), count(calls), calls[...]
        (None, None, Array([0, 2], dtype=int32))
    """

    __slots__ = ("__weakref__", "_outer", "_type", "_value")

    def __init__(self, value: Array) -> None:
        self._value: Array | None = _unshared(live(value))
        self._type = value._type
        self._outer = state.stack

    aval = property(lambda self: AbstractRef(aval_of(self._type)))
    shape = property(lambda self: self._type.shape)
    dtype = property(lambda self: self._type.dtype)
    ndim = property(lambda self: self._type.ndim)
    size = property(lambda self: self._type.size)
    sharding = property(lambda self: self._read().sharding)

    def _later_traces(self) -> tuple[Trace, ...]:
        return tuple(trace for trace in state.stack if trace not in self._outer)

    def _read(self) -> Array:
        if self._value is None:
            raise RuntimeError(f"This {self.aval} has been frozen, so it can no longer be used.")
        for trace in self._later_traces():
            if trace.body is trace:
                raise NotImplementedError(
                    f"{trace.name} closes over a {self.aval}. Pass it as an argument to a jitted function. "
                    "For a loop or a branch, read it before and write it after."
                )
        return live(self._value)

    def _write(self, value: Array) -> None:
        self._read()
        value = live(value)
        while isinstance(value, Tracer) and value._trace in self._later_traces():
            try:
                value = live(value._trace.lower_value(value._value, True))
            except NotConcrete as reason:
                raise ValueError(f"A {self.aval} from outside cannot take these values: {reason}") from None
        self._value = value

    def _update(self, index: Any, value: Any, adds: bool) -> None:
        array, value = self._read(), to_array(value)
        if value.dtype != self.dtype and not (
            value.weak_type and dtypes.promote(value._type[1:], (self.dtype, False))[0] == self.dtype
        ):
            raise ValueError(f"A {self.aval} cannot take values of {value.dtype}. Convert them with astype.")
        updated = array.at[index].add(value) if adds else array.at[index].set(value)
        self._write(_unshared(ops.cast(updated, self.dtype, self._type.weak_type)))

    def __getitem__(self, index: Any) -> Array:
        return _unshared(self._read()[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._update(index, value, adds=False)

    def addupdate(self, x: Any, idx: Any = ...) -> None:
        """Add `x` to the elements at `idx`."""
        self._update(idx, x, adds=True)

    def __len__(self) -> int:
        return len(self.aval.inner_aval)

    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        is_shown = isinstance(self._value, ConcreteArray)
        return repr(self._value).replace("Array(", "Ref(", 1) if is_shown else repr(self.aval)


def _unshared(array: Array) -> Array:
    """An array that can be donated or deleted without harm to `array`."""
    return place(array, None) if isinstance(array, ConcreteArray) else array

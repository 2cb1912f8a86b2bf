"""`Ref`: a box whose array can be replaced. No graph knows of it, as a write only changes what it holds."""

import contextlib
import dataclasses
import functools
import itertools
import operator
from collections.abc import Collection, Iterator
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.avals import AbstractValue, ShapedArray, aval_of
from zyxf.core.placement import place
from zyxf.core.tracing import Trace, Tracer, live, state, to_array
from zyxf.core.uses import NotConcrete
from zyxf.graph import dtypes

next_ref_serial = itertools.count().__next__


class ClosesOverRef(NotImplementedError):
    """A body used a `Ref` from outside it. What can pass the contents in and out catches this."""

    def __init__(self, ref: "Ref", trace: Trace) -> None:
        super().__init__(
            f"{trace.name} closes over a {ref.aval}, as only a jitted function, a loop, a "
            "branch or a checkpoint can. Read it before, and write it after."
        )
        self.ref = ref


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

    `new_ref` makes one. A jitted function can take it or close over it, a loop, a branch or a checkpoint can
    close over it, and `vmap` can map it. `ref.at[index]` is a view of a part.

    Example:
        >>> @zyxf.jit
        ... def count(calls):
        ...     calls[1] += 1
        >>> calls = zyxf.new_ref(jnp.zeros(2, int))
        >>> count(calls), count(calls), calls[...]
        (None, None, Array([0, 2], dtype=int32))
    """

    __slots__ = ("__weakref__", "_is_lent", "_outer", "_serial", "_type", "_value")

    def __init__(self, value: Array) -> None:
        self._value: Array | None = _unshared(live(value))
        self._type = value._type
        self._outer = state.stack
        self._serial = next_ref_serial()
        # Whether it is an argument of a running function, which has its own copy of the contents.
        self._is_lent = False

    aval = property(lambda self: AbstractRef(aval_of(self._type)))
    shape = property(lambda self: self._type.shape)
    dtype = property(lambda self: self._type.dtype)
    ndim = property(lambda self: self._type.ndim)
    size = property(lambda self: self._type.size)
    sharding = property(lambda self: self._read().sharding)

    at = property(lambda self: _Viewer(self))

    def _rebind(self, contents: Array) -> tuple[Array | None, tuple[Trace, ...]]:
        """Make it as if it had been made here, and return what it was."""
        before = self._value, self._outer
        self._value, self._outer = contents, state.stack
        return before

    def _is_usable(self) -> bool:
        return self._value is not None and all(trace in state.stack for trace in self._outer)

    def _later_traces(self) -> tuple[Trace, ...]:
        return tuple(trace for trace in state.stack if trace not in self._outer)

    def _read(self) -> Array:
        if self._value is None:
            raise RuntimeError(f"This {self.aval} has been frozen, so it can no longer be used.")
        if self._is_lent:
            raise ValueError(f"A function both takes a {self.aval} and closes over it. Do only one of those.")
        for trace in self._later_traces():
            if trace.body is trace:
                raise ClosesOverRef(self, trace)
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

    def _update(self, indices: tuple[Any, ...], value: Any, adds: bool) -> None:
        """Each index is into the part that those before it select."""
        array, value = self._read(), to_array(value)
        if value.dtype != self.dtype and not (
            value.weak_type and dtypes.promote(value._type[1:], (self.dtype, False))[0] == self.dtype
        ):
            raise ValueError(f"A {self.aval} cannot take values of {value.dtype}. Convert them with astype.")

        def updated(part: Array, index: Any, *inner: Any) -> Array:
            if inner:
                return part.at[index].set(updated(part[index], *inner))
            return part.at[index].add(value) if adds else part.at[index].set(value)

        self._write(_unshared(ops.cast(updated(array, *indices), self.dtype, self._type.weak_type)))

    def __getitem__(self, index: Any) -> Array:
        return _unshared(self._read()[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._update((index,), value, adds=False)

    def addupdate(self, x: Any, idx: Any = ...) -> None:
        """Add `x` to the elements at `idx`."""
        self._update((idx,), x, adds=True)

    def unsafe_buffer_pointer(self) -> int:
        """The address of the contents, which a write may change."""
        return self._read().unsafe_buffer_pointer()

    def __len__(self) -> int:
        return len(self.aval.inner_aval)

    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        is_shown = isinstance(self._value, ConcreteArray)
        return repr(self._value).replace("Array(", "Ref(", 1) if is_shown else repr(self.aval)


class RefView:
    """The part of a `Ref` that `ref.at[index]` selects. It is read and written as a `Ref` is."""

    def __init__(self, ref: Ref, indices: tuple[Any, ...]) -> None:
        self._ref, self._indices = ref, indices

    at = property(lambda self: _Viewer(self._ref, self._indices))
    shape = property(lambda self: self[...].shape)
    dtype = property(lambda self: self._ref.dtype)
    ndim = property(lambda self: len(self.shape))

    def _with(self, index: Any) -> tuple[Any, ...]:
        return self._indices if index is ... else (*self._indices, index)

    def __getitem__(self, index: Any) -> Array:
        return functools.reduce(operator.getitem, self._with(index), self._ref[...])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._ref._update(self._with(index), value, adds=False)

    def addupdate(self, x: Any, idx: Any = ...) -> None:
        """Add `x` to the elements at `idx`."""
        self._ref._update(self._with(idx), x, adds=True)


class _Viewer:
    def __init__(self, ref: Ref, indices: tuple[Any, ...] = ()) -> None:
        self._ref, self._indices = ref, indices

    def __getitem__(self, index: Any) -> RefView:
        return RefView(self._ref, (*self._indices, index))


@contextlib.contextmanager
def lending(refs: Collection[Ref]) -> Iterator[None]:
    """While a function has the contents of its arguments, a use of the originals would miss its writes."""
    for ref in refs:
        ref._is_lent = True
    try:
        yield
    finally:
        for ref in refs:
            ref._is_lent = False


def _unshared(array: Array) -> Array:
    """An array that can be donated or deleted without harm to `array`."""
    return place(array, None) if isinstance(array, ConcreteArray) else array

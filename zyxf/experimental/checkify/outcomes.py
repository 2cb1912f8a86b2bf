"""An `Error`: the number of the first check that failed, and the arrays that its message quotes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zyxf.core import ops, pytree
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.bounds import first_failure
from zyxf.core.tracing import to_array
from zyxf.experimental.checkify.categories import BatchedError, ErrorCategory, JaxException, JaxRuntimeError
from zyxf.graph import dtypes
from zyxf.graph.opaque import Shapes
from zyxf.graph.types import ArrayType

# A type, and which of one message's arrays of that type. Checks share slots, since only one is reported.
Slot = tuple[ArrayType, int]


class Failure(NamedTuple):
    """What one check reports if it fails."""

    category: ErrorCategory
    # From the quoted arrays to the message. It is hashable, and equal for equal checks.
    describe: Callable[..., str]
    slots: tuple[Slot, ...] = ()


def slots_for(arrays: Iterable[Array]) -> Iterator[Slot]:
    seen = Counter[ArrayType]()
    for array in arrays:
        type = ArrayType(array.shape, array.dtype)
        yield type, seen[type]
        seen[type] += 1


@dataclass(frozen=True)
class Layout:
    """The static part of an `Error`. As the function of a check's node, it raises on the host."""

    failures: tuple[Failure, ...] = ()
    slots: tuple[Slot, ...] = ()
    name = "a check of checkify"

    def exception(self, code: int, values: Sequence[Any]) -> JaxException:
        failure, by_slot = self.failures[code - 1], dict(zip(self.slots, values))
        return failure.category(failure.describe(*(by_slot[slot] for slot in failure.slots)))

    def __call__(self, code: np.ndarray, *values: np.ndarray, shapes: Shapes) -> list[np.ndarray]:
        if code:
            types = (ArrayType(value.shape, type.dtype) for value, (type, _) in zip(values, self.slots))
            failure = self.exception(int(code), list(map(ConcreteArray, types, map(np.array, values))))
            raise JaxRuntimeError(str(failure)) from failure
        return []

    def passed(self) -> Error:
        """An error with this layout in which nothing failed."""
        if not self.failures:
            return init_error
        return Error(self, [ops.full((), 0, dtypes.INT32), *(ops.zeros(type) for type, _ in self.slots)])


class Error:
    """Whether a checked function failed, and how. It is a pytree, and `checkify` makes it.

    Args:
        layout: The checks that it can report.
        arrays: The failed check's number from 1, or 0, and then the arrays that messages quote.
    """

    def __init__(self, layout: Layout, arrays: Sequence[Any]) -> None:
        self._layout = layout
        self._arrays = list(arrays)

    def get_exception(self) -> JaxException | None:
        """The first failure, or None. That of a mapped call lists every batch element that failed."""
        if not self._arrays:
            return None
        codes, values = np.asarray(self._arrays[0]), self._arrays[1:]
        failed = {
            index: self._layout.exception(int(codes[index]), [x[index] if index else x for x in values])
            for index in map(tuple, np.argwhere(codes).tolist())
        }
        return BatchedError(failed) if codes.ndim and failed else failed.get(())

    def get(self) -> str | None:
        """The first failure's message, or None. It waits for the device."""
        failure = self.get_exception()
        return None if failure is None else str(failure)

    def throw(self) -> None:
        """Raise `JaxRuntimeError` if a check failed. Traced code calls `check_error` instead."""
        if (failure := self.get_exception()) is not None:
            raise JaxRuntimeError(str(failure)) from failure

    def __str__(self) -> str:
        return f"Error({self.get()})"


pytree.register(Error, lambda error: (error._arrays, error._layout, None), Error)
init_error = Error(Layout(), [])


def unbatched(error: Error) -> Error:
    """The error of the first batch element that failed."""
    arrays = list(map(to_array, error._arrays))
    if not arrays or not arrays[0].shape:
        return Error(error._layout, arrays)
    rank, count = arrays[0].ndim, arrays[0].size
    if count == 0:
        return error._layout.passed()
    first = first_failure(ops.ne(arrays[0], 0))
    rows = (ops.reshape(x, (count, *x.shape[rank:])) for x in arrays)
    return Error(error._layout, [ops.gather(x, [first], (0,)) for x in rows])


class Collector:
    """Folds the errors of a graph's nodes, in order, into the first that failed."""

    def __init__(self) -> None:
        self._failures: list[Failure] = []
        self._code: Array | None = None
        self._values: dict[Slot, Array] = {}

    def check(self, failed: Array, failure: Failure, values: Sequence[Array] = ()) -> None:
        self.add(Error(Layout((failure,), failure.slots), [ops.cast(failed, dtypes.INT32), *values]))

    def add(self, error: Error) -> None:
        if not error._arrays:
            return
        code, *values = error._arrays
        earlier = self._code
        if earlier is not None:
            renumbered = ops.select(ops.eq(code, 0), 0, ops.add(code, len(self._failures)))
            code = ops.select(ops.eq(earlier, 0), renumbered, earlier)
        for slot, value in zip(error._layout.slots, values):
            value = ops.cast(ops.stop_gradient(value), value.dtype)
            if earlier is not None and slot in self._values:
                value = ops.select(ops.eq(earlier, 0), value, self._values[slot])
            self._values[slot] = value
        self._code = code
        self._failures += error._layout.failures

    @property
    def error(self) -> Error:
        if self._code is None:
            return init_error
        return Error(Layout(tuple(self._failures), tuple(self._values)), [self._code, *self._values.values()])


def first_of(errors: Iterable[Error]) -> Error:
    collector = Collector()
    for error in errors:
        collector.add(error)
    return collector.error

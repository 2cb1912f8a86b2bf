"""The option `debug_bounds`: a check that runs before an index is clamped, and raises if it would be.

The device finds the first offender, and the host reads an outcome of four integers: whether the check failed,
the index, the size and the width. A check is an effect, so it keeps its order and stays in its branch.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.source import quoted, user_line
from zyxf.core.tracing import apply, to_array
from zyxf.graph import dims, dtypes, scalar_ops
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Graph, Node, SourceLine, all_nodes
from zyxf.graph.opaque import EFFECT_CALLBACK, CallbackParams, HostFunction, Shapes
from zyxf.settings import config

Function = TypeVar("Function", bound=Callable[..., Any])

_KIND = "check"
_INT32, _INT64 = np.iinfo(np.int32), np.iinfo(np.int64)


@dataclass(frozen=True, eq=False)
class BoundsReport:
    """The host's half of a check."""

    operation: str
    # What is indexed, with a place for its size.
    target: str
    wraps: bool
    dtype: Any
    # A Python integer, which may be too wide for the device.
    given: int | None
    line: SourceLine | None

    @property
    def name(self) -> str:
        return f"the check of debug_bounds at {self.line}"

    def __call__(self, outcome: np.ndarray, shapes: Shapes) -> list[np.ndarray]:
        if outcome[0]:
            raise IndexError(self.message(outcome))
        return []

    def message(self, outcome: np.ndarray) -> str:
        _, index, size, width = outcome
        offender = int(index.astype(self.dtype)) if self.given is None else self.given
        subject = f"Index {offender}" if width <= 1 else f"A slice of {int(width)} from index {offender}"
        note = " A negative index does not count from the end here." * (offender < 0 and not self.wraps)
        return (
            f"[{self.operation}] {subject} is out of bounds for {self.target.format(int(size))}, "
            f"at {self.line}.{note}{quoted(self.line)}"
        )


# A loop outside jit is traced at each call, and is compiled again unless its checks are the same objects.
_report = functools.lru_cache(maxsize=4096)(BoundsReport)


def check_index(
    operation: str, index: Any, size: Dim, axis: int | str, wraps: bool = True, width: Dim = 1
) -> None:
    """With the option on, raise when `width` elements from any of `index` are not all within `size`.

    With `wraps`, a negative index counts from the end. In place of an axis, say what there are `size` of.
    """
    if not config.read("debug_bounds") or _is_known_to_fit(index, size, wraps, width):
        return
    given = index if isinstance(index, int) else None
    array = to_array(index) if given is None else _as_array(given)
    target = f"axis {axis} with size {{}}" if isinstance(axis, int) else f"{{}} {axis}"
    report = _report(operation, target, wraps, array.dtype, given, user_line())
    # The largest unsigned indices become negative, and so fail too.
    is_wide = array.itemsize == 8 or (isinstance(size, int) and size > _INT32.max)
    signed = ops.cast(array, dtypes.INT64 if is_wide else dtypes.INT32)
    fits = ops.and_(ops.le(0, signed), ops.le(signed, size - width))
    if wraps and dtypes.kind(array.dtype) == "i":
        fits = ops.or_(fits, ops.and_(ops.le(-size, signed), ops.le(signed, -width)))
    failed = ops.eq(fits, False)
    if failed.shape:
        first = first_failure(failed)
        failed, signed = (
            ops.lt(first, array.size),
            ops.gather(ops.reshape(signed, (array.size,)), [first], (0,)),
        )
    outcome = [ops.full((1,), part, signed.dtype) for part in (failed, signed, size, width)]
    emit_check(report, [ops.concatenate(outcome, 0)])


def emit_check(report: HostFunction, operands: Sequence[Array]) -> None:
    """A check of any kind. It has passed if the first element of the first operand, an integer, is 0."""
    apply(EFFECT_CALLBACK, operands, CallbackParams(function=report, types=(), kind=_KIND))


def _as_array(index: int) -> Array:
    if _INT32.min <= index <= _INT32.max:
        return to_array(index)
    # An axis may be longer than int32 can count, but none reaches the ends of int64.
    return ops.full((), min(max(index, _INT64.min), _INT64.max), dtypes.INT64)


def _is_known_to_fit(index: Any, size: Dim, wraps: bool, width: Dim) -> bool:
    if not isinstance(index, Array):
        least = greatest = index
    elif index.size == 0:
        return True
    elif isinstance(index, ConcreteArray) and index._host is not None:
        least, greatest = int(index._host.min()), int(index._host.max())
    else:
        return False
    ends = dims.provably_le(greatest, size - width)
    if ends and dims.provably_le(0, least):
        return True
    counts_back = wraps and dims.provably_le(-size, least)
    return counts_back and (dims.provably_le(greatest, -width) or (ends and width == 1))


def first_failure(failed: Array) -> Array:
    """The flat position of the first true element, or else one past the end, which a gather clamps."""
    count = failed.size
    places = ops.select(ops.reshape(failed, (count,)), ops.iota((count,), 0), count)
    return ops.reduce(scalar_ops.MIN, places, (0,))


def is_check(node: Node) -> bool:
    return node.primitive is EFFECT_CALLBACK and EFFECT_CALLBACK.params(node).get("kind") == _KIND


def has_checks(graph: Graph) -> bool:
    if _KIND not in graph.derived:
        graph.derived[_KIND] = graph.has_effect and any(map(is_check, all_nodes(graph)))
    return graph.derived[_KIND]


def unchecked(function: Function) -> Function:
    """Turn off bounds checks within a function that makes its own indices, and calls none of the user's."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not config.read("debug_bounds"):
            return function(*args, **kwargs)
        with config.override("debug_bounds", False):
            return function(*args, **kwargs)

    return cast(Function, call)

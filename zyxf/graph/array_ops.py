"""The primitives whose results combine, or choose among, many elements."""

import functools
from typing import Any, TypedDict, cast

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Node, Primitive
from zyxf.graph.primitives import require_axes, require_countable
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import ArrayType, other_axes, without_axes

_COMBINERS: dict[ScalarOp, np.ufunc] = {
    scalar.ADD: np.add,
    scalar.MUL: np.multiply,
    scalar.MAX: np.maximum,
    scalar.MIN: np.minimum,
    scalar.AND: np.bitwise_and,
    scalar.OR: np.bitwise_or,
    scalar.XOR: np.bitwise_xor,
}

_LONG_CONTRACTION = 2048
# A product of so few floats, and its derivative, are written out factor by factor.
FEW_FACTORS = 8


def _accumulator(op: ScalarOp, dtype: np.dtype) -> np.dtype:
    """NumPy adds pairwise along one axis only, so sums get float64 to be accurate along all."""
    if dtypes.is_complex(dtype):
        return dtypes.COMPLEX128 if op is scalar.ADD else dtype
    return dtypes.FLOAT64 if op is scalar.ADD and dtypes.is_float(dtype) else dtypes.arithmetic(dtype)


class Combining:
    """Marks a primitive that combines elements by the scalar op in its parameter `op`."""


def combiner_of(node: Node) -> ScalarOp | None:
    """The op of a reduction, a scatter or the like. None for any other node, and for a scatter that sets."""
    return cast("ScalarOp | None", node.params["op"]) if isinstance(node.primitive, Combining) else None


class ReduceParams(TypedDict):
    op: ScalarOp
    axes: tuple[int, ...]


class Reduce(Primitive[ReduceParams], Combining):
    def infer(self, x: ArrayType, *, op: ScalarOp, axes: tuple[int, ...]) -> ArrayType:
        require_axes(self, x, axes)
        op.infer(x, x)
        return x.with_shape(without_axes(x.shape, axes))

    def evaluate(self, x: np.ndarray, *, op: ScalarOp, axes: tuple[int, ...]) -> np.ndarray:
        wide = _accumulator(op, x.dtype)
        values = x.astype(dtypes.arithmetic(x.dtype), copy=False)
        total = _COMBINERS[op].reduce(values, axes, wide, initial=identity_of(op, wide))
        if op in (scalar.MAX, scalar.MIN) and dtypes.is_float(wide) and (total == 0).any():
            # Where both zeros occur, the sign that NumPy returns depends on their order.
            zero = wide.type(0.0 if op is scalar.MAX else -0.0)
            found = ((values == 0) & (np.signbit(values) == np.signbit(zero))).any(axes)
            total = np.where((total == 0) & found, zero, total)
        return total.astype(x.dtype)


class CumulativeParams(TypedDict):
    op: ScalarOp
    axis: int


class Cumulative(Primitive[CumulativeParams], Combining):
    """The inclusive running reduction along an axis."""

    def infer(self, x: ArrayType, *, op: ScalarOp, axis: int) -> ArrayType:
        require_axes(self, x, (axis,))
        return op.infer(x, x)

    def evaluate(self, x: np.ndarray, *, op: ScalarOp, axis: int) -> np.ndarray:
        wide = _accumulator(op, x.dtype)
        return _COMBINERS[op].accumulate(x.astype(wide), axis, wide).astype(x.dtype)


class MatmulParams(TypedDict):
    dtype: DType
    # "default", "high" or "highest".
    precision: str


class Matmul(Primitive[MatmulParams]):
    """[*batch, m, k] by [*batch, k, n], accumulated widely and rounded once to `dtype`."""

    def infer(self, a: ArrayType, b: ArrayType, *, dtype: DType, precision: str) -> ArrayType:
        aligned = a.ndim == b.ndim >= 2 and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
        self.require(aligned, "Shapes must be [*batch, m, k] and [*batch, k, n]", a, b)
        self.require(a.dtype == b.dtype, "Operands need one dtype (use astype)", a, b)
        alike = {dtypes.kind(a.dtype), dtypes.kind(dtype)} in ({"f"}, {"c"}, {"i"}, {"u"}, {"i", "u"})
        self.require(alike, f"Operands must be numbers of the same kind as {dtype}", a, b)
        return ArrayType((*a.shape[:-1], b.shape[-1]), dtype, a.weak_type and b.weak_type)

    def evaluate(self, a: np.ndarray, b: np.ndarray, *, dtype: np.dtype, precision: str) -> np.ndarray:
        wide = matmul_accumulator(a.dtype, dtype)
        if a.shape[-1] > _LONG_CONTRACTION and wide.kind in "fc":
            # Where the strides do not suit BLAS, NumPy adds the terms one at a time.
            wide = np.promote_types(wide, np.float64)
        return np.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False)).astype(dtype, copy=False)


def matmul_accumulator(operand: DType, result: DType) -> np.dtype:
    return max(dtypes.arithmetic(result), dtypes.arithmetic(operand), key=lambda dtype: dtype.itemsize)


def _selection_shape(
    primitive: Primitive, x: ArrayType, indices: tuple[ArrayType, ...], axes: tuple[int, ...]
) -> Shape:
    require_axes(primitive, x, axes)
    alike = len(indices) == len(axes) > 0 and all(
        index.shape == indices[0].shape and dtypes.is_integer(index.dtype) for index in indices
    )
    primitive.require(alike, "Give one integer index per axis, all of one shape", x, *indices)
    return indices[0].shape + without_axes(x.shape, axes)


def _clamp(index: np.ndarray, size: int) -> np.ndarray:
    return np.minimum(np.maximum(index, 0), min(size - 1, dtypes.extremes(index.dtype)[1]))


def _axes_first(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return x.transpose(*axes, *other_axes(x.ndim, axes))


class GatherParams(TypedDict):
    axes: tuple[int, ...]
    unique: bool


class Gather(Primitive[GatherParams]):
    """Pick from `axes` at the indices, clamped into range. Their shape leads; the other axes follow."""

    def infer(self, x: ArrayType, *indices: ArrayType, axes: tuple[int, ...], unique: bool) -> ArrayType:
        result = x.with_shape(_selection_shape(self, x, indices, axes))
        if result.size != 0 and x.size == 0:
            raise IndexError(f"[gather] An array of shape {x.shape} has no elements to pick from.")
        return result

    def evaluate(self, x: np.ndarray, *indices: np.ndarray, axes: tuple[int, ...], unique: bool) -> Any:
        leading = _axes_first(x, axes)
        if x.size == 0:
            return np.empty(indices[0].shape + leading.shape[len(axes) :], x.dtype)
        return leading[tuple(map(_clamp, indices, leading.shape))]


class ScatterParams(GatherParams):
    op: ScalarOp | None


class Scatter(Primitive[ScatterParams], Combining):
    """Combine updates into the places that a gather would read, skipping those out of range.

    With no `op` the last update to a place wins. `unique` promises that no place is named twice.
    """

    def infer(
        self,
        x: ArrayType,
        updates: ArrayType,
        *indices: ArrayType,
        op: ScalarOp | None,
        axes: tuple[int, ...],
        unique: bool,
    ) -> ArrayType:
        expected = x.with_shape(_selection_shape(self, x, indices, axes))
        self.require(updates.matches(expected), f"The updates must be {expected}", updates)
        if op is not None:
            op.infer(x, x)
        return ArrayType(x.shape, x.dtype, x.weak_type and updates.weak_type)

    def evaluate(
        self,
        x: np.ndarray,
        updates: np.ndarray,
        *indices: np.ndarray,
        op: ScalarOp | None,
        axes: tuple[int, ...],
        unique: bool,
    ) -> np.ndarray:
        result = x.astype(x.dtype if op is None else _accumulator(op, x.dtype))
        leading = _axes_first(result, axes)
        inside = functools.reduce(
            np.logical_and, [(i >= 0) & (i < size) for i, size in zip(indices, leading.shape)]
        )
        places = tuple(index[inside] for index in indices)
        if op is None:
            leading[places] = updates[inside]
        else:
            _COMBINERS[op].at(leading, places, updates[inside].astype(result.dtype))
        return result.astype(x.dtype, copy=False)


class SegmentSum(Primitive):
    """Row `i` is the sum of `terms[bounds[i] : bounds[i + 1]]`, with the bounds clamped into range.

    They must not decrease. If they do, the sums mean nothing.
    """

    def infer(self, bounds: ArrayType, terms: ArrayType) -> ArrayType:
        are_bounds = bounds.ndim == 1 and bounds.size != 0 and bounds.dtype in (dtypes.INT32, dtypes.INT64)
        self.require(are_bounds, "The bounds must be a vector of int32 or int64", bounds)
        self.require(terms.ndim > 0, "The terms need an axis to sum along", terms)
        return scalar.ADD.infer(terms, terms).with_shape((bounds.size - 1, *terms.shape[1:]))

    def evaluate(self, bounds: np.ndarray, terms: np.ndarray) -> np.ndarray:
        zeros, rows = self.as_scatter(bounds, terms)
        return SCATTER.evaluate(zeros, terms, rows, op=scalar.ADD, axes=(0,), unique=False)

    def as_scatter(self, bounds: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The array that the terms are added to, and the row of each."""
        rows = np.searchsorted(bounds, np.arange(len(terms)), "right") - 1
        return np.zeros((len(bounds) - 1, *terms.shape[1:]), terms.dtype), rows


def _require_keys(primitive: Primitive, keys: ArrayType) -> None:
    primitive.require(keys.ndim > 0 and dtypes.kind(keys.dtype) == "u", "Keys must be unsigned rows", keys)
    require_countable(primitive.name, keys.shape[-1], dtypes.INT32)


class Argsort(Primitive):
    """The stable order of unsigned keys along the last axis. The next three need only a part of its work."""

    def infer(self, keys: ArrayType) -> ArrayType:
        _require_keys(self, keys)
        return ArrayType(keys.shape, dtypes.INT32)

    def evaluate(self, keys: np.ndarray) -> np.ndarray:
        return np.argsort(keys, kind="stable").astype(np.int32)


class Sort(Primitive):
    """`x` in the stable order of `keys`."""

    def infer(self, keys: ArrayType, x: ArrayType) -> ArrayType:
        _require_keys(self, keys)
        self.require(keys.shape == x.shape, "Keys and values need one shape", keys, x)
        self.require(dtypes.kind(x.dtype) in "biuf", "Values must be real", x)
        return x

    def evaluate(self, keys: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.take_along_axis(x, ARGSORT.evaluate(keys), -1)


class PartialArgsortParams(TypedDict):
    start: int
    count: int


class PartialArgsort(Primitive[PartialArgsortParams]):
    """`count` places of the stable order, from `start` on. The rows have a fixed length."""

    def infer(self, keys: ArrayType, *, start: int, count: int) -> ArrayType:
        _require_keys(self, keys)
        length = keys.shape[-1]
        fits = isinstance(length, int) and 0 <= start <= start + count <= length
        self.require(fits, f"Rows must have a fixed length, and {count} places from {start} on", keys)
        return ArrayType((*keys.shape[:-1], count), dtypes.INT32)

    def evaluate(self, keys: np.ndarray, *, start: int, count: int) -> np.ndarray:
        return ARGSORT.evaluate(keys)[..., start : start + count].copy()


class OrderStatistics(Primitive):
    """The stable order at some `ranks` for each row, which are clamped into range."""

    def infer(self, keys: ArrayType, ranks: ArrayType) -> ArrayType:
        _require_keys(self, keys)
        fits = ranks.ndim == keys.ndim and ranks.shape[:-1] == keys.shape[:-1] and keys.shape[-1] != 0
        self.require(fits and ranks.dtype == dtypes.INT32, "Each row needs keys and int32 ranks", keys, ranks)
        return ArrayType(ranks.shape, dtypes.INT32)

    def evaluate(self, keys: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return np.take_along_axis(ARGSORT.evaluate(keys), _clamp(ranks, keys.shape[-1]), -1)


REDUCE = Reduce("reduce")
CUMULATIVE = Cumulative("cumulative")
MATMUL = Matmul("matmul")
GATHER = Gather("gather")
SCATTER = Scatter("scatter")
SEGMENT_SUM = SegmentSum("segment_sum")
ARGSORT = Argsort("argsort")
SORT = Sort("sort")
PARTIAL_ARGSORT = PartialArgsort("partial_argsort")
ORDER_STATISTICS = OrderStatistics("order_statistics")
# Those whose first operand is rows of keys.
SORTS = frozenset({ARGSORT, SORT, PARTIAL_ARGSORT, ORDER_STATISTICS})

"""Builds one device's graph: where the device is, and the collectives that split a value another way."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.collectives import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, SUM_SCATTER, DeviceGroups
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Node, Primitive, Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.splits import (
    NONE,
    Factor,
    Factors,
    Split,
    Splits,
    along,
    count_of,
    device_groups,
    digits,
    factors_of,
    fits_with,
    part_shape,
)
from zyxf.graph.types import ArrayType, inverse_permutation, other_axes

DEVICE_NUMBER = ArrayType((), dtypes.INT32)


class Part(NamedTuple):
    """What a device holds of a value."""

    local: Value
    splits: Splits
    # The devices along these still have to combine theirs by `op`. Until then it may be in a wider dtype.
    partial: Factors = NONE
    op: ScalarOp = scalar.ADD


class DeviceBuilder(GraphBuilder):
    def __init__(self, count: int, causes: dict[Node, str]) -> None:
        """For one of `count` devices. Each collective's cause goes in `causes`."""
        super().__init__()
        self.count = count
        self.device = Value(DEVICE_NUMBER)
        self.causes = causes

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.type.shape == shape else super().reshape(x, shape)

    def as_dtype(self, x: Value, dtype: DType) -> Value:
        return x if x.type.dtype == dtype else self.cast(x, dtype)

    def with_number(self, op: ScalarOp, x: Value, number: int) -> Value:
        return self.emit(op, x, self.full(number, x.type.dtype))

    def digit(self, x: Value, stride: int, size: int) -> Value:
        return self.with_number(scalar.REM, self.with_number(scalar.DIV, x, stride), size)

    def member(self, factors: Iterable[Factor], dtype: DType = dtypes.INT32) -> Value:
        """This device's place among those that differ from it in `factors`."""
        place = self.full(0, dtypes.INT32)
        for factor in factors:
            place = self.with_number(scalar.MUL, place, factor.size)
            place = self.emit(scalar.ADD, place, self.digit(self.device, *factor))
        return self.as_dtype(place, dtype)

    def is_first(self, factors: Iterable[Factor]) -> Value:
        return self.with_number(scalar.EQ, self.member(sorted(factors)), 0)

    def positions(self, size: Any, splits: Splits, dtype: DType) -> Value:
        """The indices that this device holds of a vector."""
        wide = dtype if dtype.itemsize >= 4 else dtypes.INT32
        (count,) = part_shape((size,), splits)
        index, reach = self.emit(prim.IOTA, size=count, dtype=wide), count
        for factor, _, stride in reversed(along(splits, 0)):
            if reach > stride:
                higher = self.with_number(scalar.DIV, index, stride)
                index = self.emit(
                    scalar.ADD, index, self.with_number(scalar.MUL, higher, stride * (factor.size - 1))
                )
            index = self.emit(
                scalar.ADD, index, self.with_number(scalar.MUL, self.member([factor], wide), stride)
            )
            reach *= factor.size
        return self.as_dtype(index, dtype)

    def own_index(self, index: Value, splits: Sequence[Split]) -> tuple[Value, Value]:
        """The reverse, for splits that are slowest first: where an index lies here, and whether it does."""
        is_here = self.full(True, dtypes.BOOL)
        for factor, _, stride in splits:
            owner = self.digit(index, stride, factor.size)
            matches = self.emit(scalar.EQ, owner, self.member([factor], index.type.dtype))
            is_here = self.emit(scalar.AND, is_here, matches)
            higher = self.with_number(scalar.DIV, index, stride * factor.size)
            lower = self.with_number(scalar.REM, index, stride)
            index = self.emit(scalar.ADD, self.with_number(scalar.MUL, higher, stride), lower)
        return index, is_here

    def only_where(self, condition: Value, x: Value) -> Value:
        """Elsewhere it is the zero that changes no sum, not even one of negative zeros."""
        zero = self.full(-0.0 if dtypes.is_float(x.type.dtype) else 0, x.type.dtype)
        axes = tuple(range(condition.type.ndim))
        return self.emit(
            scalar.SELECT, self.emit(prim.BROADCAST, condition, shape=x.type.shape, axes=axes), x, zero
        )

    def among(self, factors: Iterable[Factor]) -> DeviceGroups:
        return DeviceGroups(device_groups(tuple(factors), self.count))

    def collective(
        self,
        primitive: Primitive,
        x: Value,
        peers: DeviceGroups,
        cause: str,
        after: Value | None = None,
        **params: Any,
    ) -> Value:
        """It does not start before `after` is due, since lowering orders it by both its operands."""
        if primitive is not ALL_REDUCE:
            params["size"] = peers.size
        result = self.emit(primitive, x, after or self.device, axis_name=peers, **params)
        self.causes[self.producers[result]] = cause
        return result

    def moved(
        self, part: Part, type: ArrayType, wanted: Splits, cause: str, after: Value | None = None
    ) -> Value:
        """This device's part of a value of `type` that is split as `wanted`."""
        x, held, partial, op = part
        shape = type.shape

        def addable(factors: Iterable[Factor]) -> Splits:
            return frozenset(s for s in wanted - held if s.factor in factors and fits_with(s, held))

        # Whatever can be dropped need not travel.
        cut = addable(factors_of(wanted) - factors_of(held) - partial)
        x, held = self._sliced(x, shape, held, cut), held | cut
        if op is scalar.ADD and (cut := addable(partial)):
            rows = self._as_rows(x, shape, held, cut)
            x = self.collective(SUM_SCATTER, rows, self.among(_order(cut)), cause)
            held, partial = held | cut, partial - factors_of(cut)
        if partial:
            x = self.collective(ALL_REDUCE, x, self.among(sorted(partial, reverse=True)), cause, op=op)
        x = self.as_dtype(x, type.dtype)
        if cut := addable(factors_of(held)):
            joined = frozenset(split for split in held if split.factor in factors_of(cut))
            rows = self._as_rows(x, shape, held, cut)
            rows = self.collective(ALL_TO_ALL, rows, self.among(_order(cut)), cause)
            held = (held | cut) - joined
            x = self._from_rows(rows, shape, held, joined)
        if joined := held - wanted:
            rows = self.collective(ALL_GATHER, x, self.among(_order(joined)), cause, after)
            held -= joined
            x = self._from_rows(rows, shape, held, joined)
        return self._sliced(x, shape, held, wanted - held)

    def _sliced(self, x: Value, shape: Shape, held: Splits, cut: Splits) -> Value:
        if not cut:
            return x
        rows = self._as_rows(x, shape, held, cut)
        return self.emit(array_ops.GATHER, rows, self.member(_order(cut)), axes=(0,), unique=True)

    def _as_rows(self, x: Value, shape: Shape, held: Splits, cut: Splits) -> Value:
        """With a row for each device that `cut` would give a part to."""
        spread, order = _arrangement(shape, held, cut)
        rows = (count_of(factors_of(cut)), *part_shape(shape, held | cut))
        return self.reshape(self.transpose(self.reshape(x, spread), order), rows)

    def _from_rows(self, rows: Value, shape: Shape, held: Splits, joined: Splits) -> Value:
        spread, order = _arrangement(shape, held, joined)
        apart = self.reshape(rows, tuple(spread[axis] for axis in order))
        return self.reshape(self.transpose(apart, inverse_permutation(order)), part_shape(shape, held))


def _order(splits: Splits) -> list[Factor]:
    return sorted(factors_of(splits), reverse=True)


def _arrangement(shape: Shape, held: Splits, cut: Splits) -> tuple[Shape, tuple[int, ...]]:
    """A shape in which the digits of `cut` are axes, and the permutation that puts those first."""
    spread, axes = digits(shape, cut, held)
    first = tuple(axes[factor] for factor in _order(cut))
    return spread, (*first, *other_axes(len(spread), first))

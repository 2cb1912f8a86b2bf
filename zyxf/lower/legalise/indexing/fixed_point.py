"""Sums floats by integer atomics, so that no order of the updates changes a bit of the result."""

import math
from collections.abc import Sequence

from zyxf.graph import array_ops, dims
from zyxf.graph import scalar_ops as s
from zyxf.graph.dtypes import FLOAT32, INT32, INT64, UINT32
from zyxf.graph.nodes import Value
from zyxf.graph.primitives import BITCAST
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.rewrite.inlining import Inliner

_FRACTION_BITS, _NOT_FINITE = 23, 255
# Up to this many roundings cost a sum under an ulp if they all go one way, or if they are dithered.
_MOST_ROUNDED, _MOST_DITHERED = 2**18, 2**26
# With more, clearing and reading the tables costs more than a second pass of atomics.
_BINS_PER_UPDATE = 1.25
_GOLDEN_RATIO = 0x9E3779B9


def fixed_point_sum(
    graph: Inliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    axes: tuple[int, ...],
    most_terms: dims.Dim,
) -> Value | None:
    """Each place learns the greatest exponent of its updates, and sums them as int64s on that scale.

    None if a place's `most_terms` would leave too few bits below that exponent.
    """
    count = dims.bounds(most_terms)[1]
    if count > _MOST_DITHERED:
        return None
    emit, by, cast = graph.emit, graph.with_number, graph.cast
    terms, room = cast(updates, FLOAT32), 60 - (count - 1).bit_length()

    def scatter(op: ScalarOp, numbers: Value) -> Value:
        zeros = graph.full(0, numbers.type.dtype, x.type.shape)
        return emit(array_ops.SCATTER, zeros, numbers, *indices, op=op, axes=axes, unique=False)

    # Exponents are biased. A subnormal's is 1, and 0 is for -0.0, which changes no sum.
    bits = emit(BITCAST, terms, dtype=UINT32)
    own = _exponents(graph, bits)
    greatest = scatter(s.MAX, emit(s.MAX, own, cast(by(s.NE, bits, 2**31), UINT32)))

    theirs = emit(array_ops.GATHER, greatest, *indices, axes=axes, unique=False)
    scaled = by(s.MUL, _times_power(graph, terms, by(s.XOR, by(s.MAX, theirs, 1), _NOT_FINITE)), 2.0**room)
    whole = cast(emit(s.RINT, scaled) if count <= _MOST_ROUNDED else _dithered(graph, scaled), INT64)
    totals = scatter(s.ADD, emit(s.SELECT, by(s.EQ, theirs, _NOT_FINITE), _tallies(graph, terms), whole))

    sums = _times_power(graph, by(s.MUL, cast(totals, FLOAT32), 2.0 ** (-room - 1)), greatest)
    sums = emit(s.SELECT, by(s.EQ, greatest, _NOT_FINITE), _sum_of_tallies(graph, totals), sums)
    return emit(s.SELECT, by(s.EQ, greatest, 0), x, cast(emit(s.ADD, cast(x, FLOAT32), sums), x.type.dtype))


def binned_sum(
    graph: Inliner, x: Value, updates: Value, indices: Sequence[Value], axes: tuple[int, ...]
) -> Value | None:
    """Each place has an int64 for each range of exponents, so one pass of atomics sums its updates exactly.

    None unless `x` is zeros, the updates are numbers, and there are many for each place.
    """
    count = dims.bounds(updates.type.size)[1]
    if not (graph.is_all(x, 0.0) and len(axes) == x.type.ndim and count <= _MOST_DITHERED):
        return None
    span = 62 - _FRACTION_BITS - (count - 1).bit_length()
    bins = -(-(_NOT_FINITE - 1) // span)
    if bins * dims.estimate(x.type.size) > _BINS_PER_UPDATE * dims.estimate(updates.type.size):
        return None
    emit, by, cast = graph.emit, graph.with_number, graph.cast
    terms = cast(updates, FLOAT32)
    own = _exponents(graph, emit(BITCAST, terms, dtype=UINT32))
    is_special, number = by(s.EQ, own, _NOT_FINITE), by(s.DIV, by(s.MIN, own, _NOT_FINITE - 2), span)

    # The unit of bin `b` is 2 ** (b * span - 150). One more bin counts what is not finite.
    scaled = _times_power(graph, terms, by(s.XOR, by(s.ADD, by(s.MUL, number, span), 1), _NOT_FINITE))
    whole = emit(s.SELECT, is_special, _tallies(graph, terms), cast(by(s.MUL, scaled, 2.0**23), INT64))
    places = cast(emit(s.SELECT, is_special, graph.full(bins, UINT32), number), INT32), *indices
    zeros, shifted = graph.full(0, INT64, (bins + 1, *x.type.shape)), (0, *(axis + 1 for axis in axes))
    table = emit(array_ops.SCATTER, zeros, whole, *places, op=s.ADD, axes=shifted, unique=False)

    totals = by(s.MUL, cast(graph.sliced(table, 0, 0, bins), FLOAT32), 2.0**-24)
    exponents = by(s.ADD, by(s.MUL, graph.iota(totals.type.shape, 0, UINT32), span), 1)
    sums = emit(array_ops.REDUCE, _times_power(graph, totals, exponents), op=s.ADD, axes=(0,))
    tallies = graph.reshape(graph.sliced(table, 0, bins, 1), x.type.shape)
    return cast(emit(s.SELECT, by(s.EQ, tallies, 0), sums, _sum_of_tallies(graph, tallies)), x.type.dtype)


def _exponents(graph: Inliner, bits: Value) -> Value:
    return graph.with_number(s.AND, graph.with_number(s.SHIFT_RIGHT, bits, _FRACTION_BITS), _NOT_FINITE)


def _times_power(graph: Inliner, numbers: Value, exponents: Value) -> Value:
    """The `exponents` are biased, and those of normal numbers."""
    bits = graph.with_number(s.SHIFT_LEFT, exponents, _FRACTION_BITS)
    return graph.emit(s.MUL, numbers, graph.emit(BITCAST, bits, dtype=FLOAT32))


def _dithered(graph: Inliner, x: Value) -> Value:
    """Rounded up as often as its fraction says, so that many terms far below the greatest still add up."""
    positions = graph.reshape(graph.iota((x.type.size,), 0, UINT32), x.type.shape)
    thresholds = graph.cast(graph.with_number(s.MUL, positions, _GOLDEN_RATIO), FLOAT32)
    size = graph.emit(s.ABS, x)
    below = graph.emit(s.FLOOR, size)
    is_up = graph.emit(s.LT, thresholds, graph.with_number(s.MUL, graph.emit(s.SUB, size, below), 2.0**32))
    rounded = graph.emit(s.ADD, below, graph.cast(is_up, FLOAT32))
    return graph.emit(s.SELECT, graph.with_number(s.LT, x, 0), graph.emit(s.NEG, rounded), rounded)


def _tallies(graph: Inliner, terms: Value) -> Value:
    """An int64 whose low half counts +inf and NaN, and whose high half counts -inf and NaN."""
    low, high = (
        graph.cast(graph.emit(s.NOT, graph.with_number(s.LT, each, math.inf)), INT64)
        for each in (terms, graph.emit(s.NEG, terms))
    )
    return graph.emit(s.OR, low, graph.with_number(s.SHIFT_LEFT, high, 32))


def _sum_of_tallies(graph: Inliner, tallies: Value) -> Value:
    nan, positive, negative = (graph.full(each, FLOAT32) for each in (math.nan, math.inf, -math.inf))
    has_no_low = graph.with_number(s.EQ, graph.with_number(s.AND, tallies, 2**32 - 1), 0)
    with_high = graph.emit(s.SELECT, has_no_low, negative, nan)
    return graph.emit(s.SELECT, graph.with_number(s.LT, tallies, 2**32), positive, with_high)

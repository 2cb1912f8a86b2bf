"""The product of many floats, whatever their order.

A kernel multiplies every eighth element, say, and that can overflow where the running product never does.
So fractions are multiplied, too few at a time to underflow, and exponents are added.
"""

import functools
from typing import Any

import numpy as np

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import other_axes, without_axes
from zyxf.lower.rewrite.inlining import Inliner


def product_of_floats(graph: Inliner, x: Value, axes: tuple[int, ...], along_rows: bool) -> Value:
    shape, wide = x.type.shape, dtypes.arithmetic(x.type.dtype)
    kept, others = without_axes(shape, axes), other_axes(len(shape), axes)
    rows, count = dims.product(kept), dims.product(shape[axis] for axis in axes)
    order, flat = (others + axes, (rows, count)) if along_rows else (axes + others, (count, rows))
    axis, chunk = int(along_rows), np.finfo(wide).maxexp // 2
    matrix = graph.reshape(graph.transpose(graph.cast(x, wide), order), flat)
    if dims.is_fixed_within(count, array_ops.FEW_FACTORS):
        # One after another, which gives the running product itself.
        factors = (graph.sliced(matrix, axis, place, 1) for place in range(dims.fixed(count)))
        product = functools.reduce(functools.partial(graph.emit, scalar.MUL), factors)
        return graph.cast(graph.reshape(product, kept), x.type.dtype)
    fractions, exponents = _frexp(graph, matrix)
    most = dims.bounds(count)[1]
    while most > 1:
        length = min(chunk, most)
        parts = graph.chunked(fractions, axis, length, 1), graph.chunked(exponents, axis, length, 0)
        fractions, carried = _frexp(
            graph, graph.emit(array_ops.REDUCE, parts[0], op=scalar.MUL, axes=(axis + 1,))
        )
        sums = graph.emit(array_ops.REDUCE, parts[1], op=scalar.ADD, axes=(axis + 1,))
        exponents = graph.emit(scalar.ADD, *(graph.cast(part, dtypes.INT64) for part in (sums, carried)))
        most = -(-most // length)
    totals = (graph.reshape(graph.sliced(part, axis, 0, 1), kept) for part in (fractions, exponents))
    return graph.cast(_ldexp(graph, *totals), x.type.dtype)


def _with(graph: Inliner, op: ScalarOp, x: Value, number: Any) -> Value:
    return graph.emit(op, x, graph.full(number, x.type.dtype))


def _frexp(graph: Inliner, x: Value) -> tuple[Value, Value]:
    """A fraction of magnitude from 1/2 up to 1, and its exponent. Zeros, infinities and NaN stay whole."""
    info, integer = np.finfo(x.type.dtype), dtypes.signed(x.type.dtype)
    is_subnormal = _with(graph, scalar.LT, graph.emit(scalar.ABS, x), info.tiny)
    normal = graph.emit(scalar.SELECT, is_subnormal, _with(graph, scalar.MUL, x, 2.0**info.nmant), x)
    bits, mask = graph.emit(prim.BITCAST, normal, dtype=integer), (2 * info.maxexp - 1) << info.nmant
    field = _with(graph, scalar.AND, bits, mask)
    halved = _with(graph, scalar.OR, _with(graph, scalar.AND, bits, ~mask), -info.minexp << info.nmant)
    is_ordinary = graph.emit(
        scalar.AND, _with(graph, scalar.NE, field, 0), _with(graph, scalar.NE, field, mask)
    )
    fraction = graph.emit(scalar.SELECT, is_ordinary, graph.emit(prim.BITCAST, halved, dtype=x.type.dtype), x)
    biases = (graph.full(bias, integer) for bias in (info.minexp - info.nmant, info.minexp))
    bias = graph.emit(scalar.SELECT, is_subnormal, *biases)
    return fraction, graph.emit(scalar.ADD, _with(graph, scalar.SHIFT_RIGHT, field, info.nmant), bias)


def _ldexp(graph: Inliner, fraction: Value, exponent: Value) -> Value:
    """In two steps, since a power of two that reaches the ends of the range is not itself within it."""
    dtype = fraction.type.dtype
    info = np.finfo(dtype)
    bounded = _with(graph, scalar.MIN, _with(graph, scalar.MAX, exponent, 2 * info.minexp), -2 * info.minexp)
    bounded = graph.cast(bounded, dtypes.signed(dtype))
    half = _with(graph, scalar.SHIFT_RIGHT, bounded, 1)
    for part in (half, graph.emit(scalar.SUB, bounded, half)):
        bits = _with(graph, scalar.SHIFT_LEFT, _with(graph, scalar.ADD, part, info.maxexp - 1), info.nmant)
        fraction = graph.emit(scalar.MUL, fraction, graph.emit(prim.BITCAST, bits, dtype=dtype))
    return fraction

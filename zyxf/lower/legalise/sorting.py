"""Chooses how rows are sorted. A GPU's radix sort is a histogram, a scan and a move for each digit."""

import functools
from collections.abc import Callable, Sequence

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Node, Value
from zyxf.graph.simplify import is_elementwise
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.primitives import DIGIT_BITS, DIGITS, RADIX_PASS
from zyxf.lower.rewrite.inlining import Inliner, TargetedInliner
from zyxf.lower.target import Target

_TILE = 4096
# With fewer for each compute unit, the launches of a radix sort take longer than a merge sort does.
_GPU_LEAST_ELEMENTS = 4096
# For each byte of a key. A shorter row does not pay for counting 256 digits.
_CPU_LEAST_LENGTH = 12
# One core sorts a row by radix, about as fast as this many merge it.
_CPU_RADIX_GAIN = 8
_MOST_ENCODING_STEPS = 16
# Comparing all pairs beats a merge sort from this length, if a compute unit has no more of them than this.
_LEAST_RANKED, _PAIRS_PER_UNIT = 512, 2**17


def as_rows(graph: Inliner, x: Value) -> Value:
    return graph.reshape(x, (dims.product(x.type.shape[:-1]), x.type.shape[-1]))


def legalise_argsort(graph: TargetedInliner, keys: Value) -> Value:
    if not _is_by_radix(graph, keys):
        return _by_comparing(graph, keys)
    return _radix_sort(graph, keys, graph.iota(keys.type.shape, keys.type.ndim - 1))


def legalise_sort(graph: TargetedInliner, keys: Value, x: Value) -> Value:
    if not _is_by_radix(graph, keys):
        return graph.take_along(x, _by_comparing(graph, keys))
    return _radix_sort(graph, keys, x)


def sorted_with_keys(graph: TargetedInliner, keys: Value, x: Value, greatest: Dim) -> list[Value]:
    """Both in the stable order of the keys. None exceeds `greatest`, so the digits above it need no pass."""
    if not (graph.target.is_gpu and _is_by_radix(graph, keys)):
        order = legalise_argsort(graph, keys)
        return [graph.take_along(each, order) for each in (keys, x)]
    bits = greatest.bit_length() if isinstance(greatest, int) else 8 * keys.type.dtype.itemsize
    carried, tile = [keys, x], _tile(graph)
    for shift in range(0, bits, DIGIT_BITS):
        carried = _by_digit(graph, digit_of(graph, carried[0], shift, DIGIT_BITS), carried, tile)
    return carried


def _by_comparing(graph: TargetedInliner, keys: Value) -> Value:
    """A merge sort. A few rows would leave most of a GPU idle, so there each key counts those before it."""
    shape, target = keys.type.shape, graph.target
    pairs, axis = (*shape, shape[-1]), len(shape) - 1
    is_few = dims.is_fixed_within(dims.product(pairs), _PAIRS_PER_UNIT * target.compute_units)
    is_ranked = target.is_gpu and is_few and estimate(shape[-1]) >= _LEAST_RANKED
    if not (is_ranked and graph.knobs.choose("ranked", True, [False])):
        return graph.emit(array_ops.ARGSORT, keys)
    own, other = graph.spread(keys, pairs, axis + 1), graph.spread(keys, pairs, axis)
    is_earlier = graph.emit(scalar.LT, graph.iota(pairs, axis + 1), graph.iota(pairs, axis))
    is_tied_before = graph.emit(scalar.AND, is_earlier, graph.emit(scalar.EQ, other, own))
    is_before = graph.emit(scalar.OR, graph.emit(scalar.LT, other, own), is_tied_before)
    ranks = graph.reduce(graph.cast(is_before, dtypes.INT32), op=scalar.ADD, axes=(axis + 1,))
    *rows, positions = (graph.iota(shape, each) for each in range(len(shape)))
    empty, axes = graph.full(0, dtypes.INT32, shape), tuple(range(len(shape)))
    return graph.emit(array_ops.SCATTER, empty, positions, *rows, ranks, op=None, axes=axes, unique=True)


def _tile(graph: TargetedInliner) -> int:
    return graph.knobs.choose("tile", _TILE, [_TILE // 2])


def _is_by_radix(graph: TargetedInliner, keys: Value) -> bool:
    target = graph.target
    if not (target.max_group_size >= DIGITS if target.is_gpu else isinstance(keys.type.shape[-1], int)):
        return False
    return graph.knobs.choose("radix", _radix_pays(keys.type, target), [False, True])


def _radix_pays(keys: ArrayType, target: Target) -> bool:
    length, size = estimate(keys.shape[-1]), estimate(keys.size)
    if target.is_gpu:
        return length >= _TILE and size >= _GPU_LEAST_ELEMENTS * target.compute_units
    has_rows = _CPU_RADIX_GAIN * (size // length) >= target.compute_units
    return length >= _CPU_LEAST_LENGTH * keys.dtype.itemsize and (has_rows or length <= 2**16)


def _radix_sort(graph: TargetedInliner, keys: Value, x: Value) -> Value:
    if not graph.target.is_gpu:
        return graph.emit(array_ops.SORT, keys, x)
    # Keys that follow from the values are computed again in each pass, which halves the traffic.
    encode = _encoding(graph, keys, x)
    carried = [x] if encode else [keys, x]
    bits, tile = 8 * keys.type.dtype.itemsize, _tile(graph)
    for shift in range(0, bits, DIGIT_BITS):
        digits = digit_of(graph, encode(carried[0]) if encode else carried[0], shift, DIGIT_BITS)
        carried = _by_digit(graph, digits, carried if shift + DIGIT_BITS < bits else carried[-1:], tile)
    return carried[0]


def digit_of(graph: Inliner, keys: Value, shift: int, bits: int) -> Value:
    shifted = graph.with_number(scalar.SHIFT_RIGHT, keys, shift) if shift else keys
    return graph.with_number(scalar.AND, graph.cast(shifted, dtypes.UINT32), 2**bits - 1)


def histograms(graph: Inliner, bins: Value, count: int, kept: tuple[int, ...]) -> Value:
    """A GPU's int32 counts of the `bins` below `count`, separately along each of the `kept` axes."""
    shape = bins.type.shape
    empty = graph.full(0, dtypes.INT32, (*(shape[axis] for axis in kept), count))
    ones, places = graph.full(1, dtypes.INT32, shape), [*(graph.iota(shape, axis) for axis in kept), bins]
    axes = tuple(range(len(places)))
    return graph.emit(array_ops.SCATTER, empty, ones, *places, op=scalar.ADD, axes=axes, unique=False)


def _by_digit(graph: TargetedInliner, digits: Value, arrays: Sequence[Value], tile: int) -> list[Value]:
    """The arrays in the stable order of their digits."""
    shape, digits = digits.type.shape, as_rows(graph, digits)
    counts = histograms(graph, graph.chunked(digits, 1, tile, DIGITS), DIGITS, (0, 1))
    rows, tiles, _ = counts.type.shape
    counts = graph.reshape(graph.transpose(counts, (0, 2, 1)), (rows, DIGITS * tiles))
    starts = graph.emit(scalar.SUB, graph.cumulative(counts, op=scalar.ADD, axis=1), counts)
    starts = graph.reshape(starts, (rows, DIGITS, tiles))
    if len(arrays) == 1 and arrays[0].type.dtype.itemsize == 4:
        # It keeps its dtype, so that the last pass can write the program's result.
        return [
            graph.reshape(graph.emit(RADIX_PASS, starts, digits, as_rows(graph, arrays[0]), tile=tile), shape)
        ]
    words = [_words(graph, as_rows(graph, x)) for x in arrays]
    flat = [word for each in words for word in each]
    stack = graph.emit(RADIX_PASS, starts, digits, *flat, tile=tile)
    moved = (graph.reshape(graph.sliced(stack, 0, number, 1), shape) for number in range(len(flat)))
    return [_joined(graph, [next(moved) for _ in each], x.type.dtype) for each, x in zip(words, arrays)]


def _words(graph: Inliner, x: Value) -> list[Value]:
    """The bits of `x` as 32-bit words, the low one first."""
    dtype = x.type.dtype
    bits = x if dtype == dtypes.BOOL else graph.emit(prim.BITCAST, x, dtype=dtypes.unsigned(dtype))
    parts = [bits, graph.with_number(scalar.SHIFT_RIGHT, bits, 32)] if dtype.itemsize == 8 else [bits]
    return [graph.cast(part, dtypes.UINT32) for part in parts]


def _joined(graph: Inliner, words: Sequence[Value], dtype: DType) -> Value:
    bits, *others = (graph.cast(word, dtypes.unsigned(dtype)) for word in words)
    for high in others:
        bits = graph.emit(scalar.OR, bits, graph.with_number(scalar.SHIFT_LEFT, high, 32))
    return graph.cast(bits, dtype) if dtype == dtypes.BOOL else graph.emit(prim.BITCAST, bits, dtype=dtype)


def _encoding(graph: Inliner, keys: Value, x: Value) -> Callable[[Value], Value] | None:
    """The function that gives `keys` from `x`, if it is a few elementwise steps."""
    steps: set[Node] = set()
    pending = [keys]
    while pending:
        value = pending.pop()
        node = graph.producers.get(value)
        if value is x or node in steps or graph.uniform(value) is not None:
            continue
        if node is None or not is_elementwise(node.primitive) or len(steps) == _MOST_ENCODING_STEPS:
            return None
        steps.add(node)
        pending += node.operands

    def encode(other: Value) -> Value:
        @functools.cache
        def again(value: Value) -> Value:
            if (node := graph.producers.get(value)) is None or node not in steps:
                return other if value is x else value
            return graph.emit(node.primitive, *map(again, node.operands), **node.params)

        return again(keys)

    return encode

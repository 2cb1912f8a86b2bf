"""Lets a kernel that reduces rows also sum down its columns, as a norm's gradient needs, so both read once.

The threads of a row take a block of rows in turn, and store a partial total for each column. A small kernel
adds the partial totals up.
"""

import dataclasses
from collections.abc import Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.array_ops import REDUCE
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Graph, Node, Value, remove_dead_nodes
from zyxf.graph.scalar_ops import identity_of
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis import access
from zyxf.lower.analysis.elemental import ElementalEmitter, memory_dtype
from zyxf.lower.analysis.fusions import ColumnFusion, ColumnReduction, Fusion, Kind, fit_one_kernel
from zyxf.lower.analysis.splitting import power_of_two
from zyxf.lower.fusion import fuse
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Buffer, walk
from zyxf.lower.target import Target

# The two kernels are looked for among this many neighbours.
_WINDOW = 12
_LEAST_COLUMNS = 128
# A CPU's cache holds a smaller matrix for the second kernel.
_LEAST_CPU_ELEMENTS = 2**20
_CPU_TOTALS, _GPU_TOTALS_FOR_AN_ITEM = 2**14, 32
_GPU_ELEMENTS_PER_ITEM = 16
# So many registers are kept that a compute unit holds only this many work-items.
RESIDENT_ITEMS = 512
# One register adds up at most this many rows, for the sake of its accuracy.
_MOST_BLOCK_ROWS = 64
# The bytes that are no longer read must be this many times those of the partials, written and read.
_LEAST_SAVING = 4


def column_fusion_threads(columns: int, target: Target) -> int:
    return min(
        power_of_two(max(columns // _GPU_ELEMENTS_PER_ITEM, 32)), target.max_group_size, RESIDENT_ITEMS
    )


def fuse_column_reductions(fusions: Sequence[Fusion], target: Target) -> list[Fusion]:
    ordered = list(fusions)
    # From the end, since each may add fusions.
    for place in reversed(range(len(ordered))):
        sums = ordered[place]
        if sums.kind is not Kind.REDUCE or sums.along_rows or sums.size != sums.rows:
            continue
        for other in range(max(place - _WINDOW, 0), min(place + _WINDOW, len(ordered))):
            if (merged := _merged(ordered, other, place, target)) is not None:
                ordered[min(place, other) : max(place, other) + 1] = merged
                break
    return ordered


def _merged(ordered: Sequence[Fusion], at_rows: int, at_sums: int, target: Target) -> list[Fusion] | None:
    """The fusions from the first of the two to the last, with one fused into the other."""
    rows, sums = ordered[at_rows], ordered[at_sums]
    terms = _terms(rows, sums)
    if terms is None or not fit_one_kernel([rows, sums], target):
        return None
    steps = _steps_of(terms, sums)
    loads = None if steps is None else _loads(terms, steps, rows)
    block_rows = loads and _block_rows(
        rows, sums, [value for value, is_own in loads.items() if is_own], target
    )
    between = ordered[min(at_rows, at_sums) + 1 : max(at_rows, at_sums)]
    if steps is None or not loads or not block_rows:
        return None
    if at_rows < at_sums:
        before, after = [rows, *between], []
        if any(value in fusion.roots for fusion in between for value in loads):
            return None
    else:
        after = _waiting_for(sums, [*between, rows])
        before = [fusion for fusion in (*between, rows) if fusion not in after]
        if rows in after or any(fusion.kind is Kind.STEP for fusion in after):
            return None
    blocks = dims.ceil_div(sums.columns, block_rows)
    reductions = tuple(
        ColumnReduction(
            REDUCE.params(node)["op"],
            term,
            Value(ArrayType((blocks, *node.result.type.shape), dtypes.arithmetic(term.type.dtype))),
        )
        for node, term in zip(sums.anchors, terms)
    )
    finishing = fuse(_adding_partials(sums, reductions), target).fusions
    _absorb(rows, ColumnFusion(reductions, sums.columns, block_rows), steps, loads)
    return [*before, *finishing, *after]


def _terms(rows: Fusion, sums: Fusion) -> list[Value] | None:
    """For each of its sums, the matrix of the size of `rows` whose chunks of rows it adds up."""
    columns = rows.columns
    is_candidate = rows.kind is Kind.REDUCE and rows.along_rows and rows.column_fusion is None
    if not (is_candidate and isinstance(columns, int) and columns >= _LEAST_COLUMNS):
        return None
    chunks = dims.ceil_div(rows.rows, sums.columns)
    if sums.rows != chunks * columns or any(root.type.size != sums.rows for root in sums.roots):
        return None
    chunk, step, column = (ix.of(ix.counter("any", extent)) for extent in (chunks, sums.columns, columns))
    terms = []
    for node in sums.anchors:
        term, indices, _ = access.summand(
            node, ix.unflatten(chunk * columns + column, node.result.type.shape), step
        )
        is_in_order = ix.flatten(indices, term.type.shape) == (chunk * sums.columns + step) * columns + column
        if term.type.size != rows.rows * columns:
            term = _unpadded(term, node, sums) or term
        if not (is_in_order and dtypes.is_float(term.type.dtype) and term.type.size == rows.rows * columns):
            return None
        terms.append(term)
    return terms


def _unpadded(term: Value, reduction: Node, sums: Fusion) -> Value | None:
    """The matrix that `term` is, if it only has further rows which change no total."""
    reshape = sums.producers.get(term)
    pad = sums.producers.get(reshape.operands[0]) if reshape and reshape.primitive is prim.RESHAPE else None
    if pad is None or pad.primitive is not prim.PAD:
        return None
    matrix, fill = pad.operands[0], sums.producers.get(pad.operands[1])
    placed = prim.PAD.params(pad)
    is_at_start = not any(start != 0 for start in placed["starts"]) and set(placed["strides"]) == {1}
    is_identity = (
        fill is not None
        and fill.primitive is prim.CONSTANT
        and prim.CONSTANT.params(fill)["literal"].value
        == identity_of(REDUCE.params(reduction)["op"], matrix.type.dtype)
    )
    return (
        matrix if is_at_start and is_identity and matrix.type.shape[1:] == pad.result.type.shape[1:] else None
    )


def _steps_of(terms: Sequence[Value], sums: Fusion) -> dict[Value, Node] | None:
    """What computes the terms, from last to first. None if one of them needs a column's total."""
    needed, steps = set(terms), {}
    for value, node in sums.producers.items():
        if value in needed:
            steps[value] = node
            needed.update(node.operands)
    return None if any(node.result in steps for node in sums.anchors) else steps


def _loads(terms: Sequence[Value], steps: dict[Value, Node], rows: Fusion) -> dict[Value, bool] | None:
    """What the terms read, and for each, whether `rows` has that very element at hand. None if they cannot
    be computed there: it has only its own row of what it makes."""
    values: dict[Buffer, Value] = {}

    def buffer_of(value: Value) -> Buffer:
        values[buffer := Buffer("trial", memory_dtype(value.type.dtype), value.type.size)] = value
        return buffer

    row, column = ix.of(ix.counter("row", rows.rows)), ix.of(ix.counter("column", rows.columns))
    body, bindings = ElementalEmitter(steps, buffer_of), rows.bindings(row, column)
    for term in terms:
        body.at_position(term, row * rows.columns + column)
    own = {v: ix.flatten(at, v.type.shape) for v, at in rows.reads.items() if at is not None} | rows.roots
    loads: dict[Value, bool] = {}
    for load in walk(body.emitter.snippet):
        if isinstance(load, ir.Load):
            value = values[load.buffer]
            is_own = value in own and own[value].substitute(bindings) == load.index
            loads[value] = loads.get(value, True) and is_own
    is_elsewhere = any(value in rows.producers and not is_own for value, is_own in loads.items())
    # One kernel cannot both load a value and compute it.
    return None if is_elsewhere or not rows.reads.keys().isdisjoint(steps) else loads


def _block_rows(rows: Fusion, sums: Fusion, at_hand: Sequence[Value], target: Target) -> int | None:
    """The rows in a block, if the fusion pays."""
    count, columns = estimate(rows.rows), estimate(rows.columns)
    widths = [dtypes.arithmetic(node.result.type.dtype).itemsize for node in sums.anchors]
    if target.is_gpu:
        threads = column_fusion_threads(columns, target)
        fits = columns * max(sum(widths) // 4, 2) <= _GPU_TOTALS_FOR_AN_ITEM * threads
        busy_blocks = target.compute_units * RESIDENT_ITEMS // threads
    else:
        fits = columns * len(widths) <= _CPU_TOTALS and count * columns >= _LEAST_CPU_ELEMENTS
        busy_blocks = 4 * target.compute_units
    chunk = estimate(sums.columns)
    blocks = max(busy_blocks // -(-count // chunk), -(-chunk // _MOST_BLOCK_ROWS))
    block_rows = -(-chunk // blocks)
    saved = sum(value.type.dtype.itemsize for value in at_hand if value.type.size == rows.rows * columns)
    return block_rows if fits and block_rows * saved >= _LEAST_SAVING * 2 * sum(widths) else None


def _waiting_for(sums: Fusion, later: Sequence[Fusion]) -> list[Fusion]:
    made, waiting = set(sums.roots), []
    for fusion in later:
        if not made.isdisjoint(fusion.reads):
            waiting.append(fusion)
            made.update(fusion.roots)
    return waiting


def _adding_partials(sums: Fusion, reductions: Sequence[ColumnReduction]) -> Graph:
    """What `sums` computes, with its totals taken from the partials."""
    nodes, by_anchor = [], dict(zip(sums.anchors, reductions))
    for node in reversed(sums.producers.values()):
        if node not in by_anchor:
            nodes.append(node)
            continue
        builder = GraphBuilder()
        builder.source = node.source
        total = builder.emit(REDUCE, by_anchor[node].partials, op=REDUCE.params(node)["op"], axes=(0,))
        if total.type.dtype != node.result.type.dtype:
            builder.cast(total, node.result.type.dtype)
        nodes += [*builder.nodes[:-1], dataclasses.replace(builder.nodes[-1], results=node.results)]
    inputs = (*sums.reads, *(each.partials for each in reductions))
    return remove_dead_nodes(Graph(inputs, tuple(nodes), tuple(sums.roots)))


def _absorb(
    rows: Fusion, column_fusion: ColumnFusion, steps: dict[Value, Node], loads: dict[Value, bool]
) -> None:
    rows.column_fusion = column_fusion
    rows.producers = {v: node for v, node in steps.items() if v not in rows.producers} | rows.producers
    rows.reads.update({v: None for v, is_own in loads.items() if not is_own})
    rows.roots.update({each.partials: ix.ZERO for each in column_fusion.reductions})

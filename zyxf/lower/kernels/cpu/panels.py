"""Matmuls on a CPU: blocks that fit the caches, packed panels, and a microkernel that runs along them."""

import math
from typing import Any, NamedTuple

from zyxf.graph import dims
from zyxf.graph.dims import Dim, estimate
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.index import Div, Index, Mod, Variable
from zyxf.lower.ir.instructions import Buffer, Snippet
from zyxf.lower.ir.passes import is_repeatable
from zyxf.lower.kernels.cpu.pairs import PairedMatmul
from zyxf.lower.kernels.matmul import CHAIN, Matmul
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# The rows and vectors of a microkernel that fits 16 registers, with its relative time for a multiplication.
_TILES = {(6, 2): 1.0, (4, 3): 1.02, (4, 2): 1.15, (8, 1): 1.3}
# The packed block of the right operand stays in the second-level cache, beside the sums.
_PANEL_BYTES = 2**18
_SUMS_BYTES = 2**17
_MOST_COLUMNS = 256
# A contraction up to the first length is one block, so that its sums stay in the first-level cache.
_WHOLE_DEPTH = 1024
_BLOCK_DEPTH = 256
# Steps further apart than this fall in too few of the cache's sets to be read where they lie.
_NEAR_BYTES = 256
# Fewer multiplications than this take less time than waking another core.
_ITEM_PRODUCTS = 2**21
_ITEMS_FOR_A_CORE = 4
_SHORT_PRODUCTS = 2**25
_MOST_SYMBOLIC_ROWS = 4096


class _InPlace(NamedTuple):
    """A left operand that needs no packing. Along each `run` of steps, its position is affine."""

    buffer: Buffer
    of_row: Index
    of_depth: Index
    run: int | None


class _Blocks(NamedTuple):
    """What one work-item computes, and how much of the contraction it takes at a time."""

    rows: int
    columns: int
    depth: int


def write_panels(writer: KernelWriter) -> list[Step]:
    matmul = (PairedMatmul if PairedMatmul.suits(writer.fusion.anchors[0], writer.target) else Matmul)(writer)
    m, n = matmul.m, matmul.n
    width = max(writer.target.vector_width * 4 // matmul.dtype.itemsize, 2)
    while width > 2 and dims.provably_lt(n, width):
        width //= 2
    tile = min(_TILES, key=lambda tile: _padded_time(matmul, width, *tile))
    tile_rows, vectors = writer.choose("tile", tile, [*_TILES, (3, 4)])
    in_place = _in_place(matmul)
    in_place = None if writer.choose("packs_left", in_place is None, [True]) else in_place
    across_rows = in_place is None and not matmul.is_contiguous_in_k(0)
    strip_rows = math.lcm(tile_rows, width) if across_rows else tile_rows
    depth = _depth(matmul, in_place, width)
    blocks = _blocks(matmul, depth, strip_rows, vectors * width)
    is_deep = not dims.provably_le(matmul.k, depth)
    down, across = dims.ceil_div(m, blocks.rows), dims.ceil_div(n, blocks.columns)
    sum_rows = blocks.rows if is_deep else tile_rows
    shape = {"width": width, "vectors": vectors, "tile_rows": tile_rows, "strip_rows": strip_rows}
    context = {
        "blocks": blocks,
        "is_deep": is_deep,
        "is_paired": isinstance(matmul, PairedMatmul),
        "chain": CHAIN,
        "sum_rows": sum_rows,
        "down": down,
        "across": across,
        "in_place": in_place,
        "across_rows": across_rows,
        "pack_left": None if in_place else _pack_left(matmul, depth, strip_rows, width, across_rows),
        **_columns(matmul, blocks, sum_rows, width),
    }
    groups, is_small = matmul.batches * down * across, dims.provably_le(_work(matmul), _ITEM_PRODUCTS)
    return [writer.launch("matmul_panels", groups, 1, is_small=is_small, **shape, **context, **matmul.shape)]


def _work(matmul: Matmul) -> Dim:
    """The multiplications that take as long as the whole kernel, in which packing and storing count too."""
    m, n, k = matmul.m, matmul.n, matmul.k
    return matmul.batches * n * ((m + 4) * k + m * 4 * (matmul.writer.fusion.cost + 2))


def _padded_time(matmul: Matmul, width: int, rows: int, vectors: int) -> float:
    padded = dims.round_up(matmul.m, rows) * dims.round_up(matmul.n, vectors * width)
    return estimate(padded) * _TILES[rows, vectors]


def _in_place(matmul: Matmul) -> _InPlace | None:
    writer, k = matmul.writer, matmul.k
    row, inner = writer.counter("row", matmul.m), writer.counter("inner", k)
    factor = Buffer("factor", matmul.dtype, 1, "register")
    load, *others = matmul.load(0, ix.of(row), ix.of(inner), factor, ix.ZERO, None)
    if not isinstance(load, ir.Load) or load.mask or len(others) > 1:
        return None
    for run in _runs(load.index, inner):
        if run is None:
            step, position = inner, load.index
        else:
            step = ix.counter("step", run)
            position = load.index.substitute({inner: writer.index("run", k // run) * run + ix.of(step)})
        of_row = Index({a: s for a, s in position.terms.items() if row in ix.of(a).variables})
        stride = position.stride(step)
        if stride is not None and of_row.variables <= {row, *matmul.batch.variables}:
            is_near = abs(estimate(stride)) * matmul.dtype.itemsize <= _NEAR_BYTES
            return _InPlace(load.buffer, of_row, position - of_row, run) if is_near else None
    return None


def _runs(position: Index, inner: Variable) -> list[int | None]:
    """The lengths over which `position` may be affine in `inner`, longest first. None is all of it."""
    k = dims.common_factor(inner.high + 1)
    divisors = [
        atom.divisor
        for atom in position.atoms()
        if isinstance(atom, Div | Mod) and inner in atom.numerator.variables
    ]
    lengths = {math.gcd(divisor, k) for divisor in divisors if isinstance(divisor, int)}
    return [None, *sorted((length for length in lengths if 1 < length <= _WHOLE_DEPTH), reverse=True)]


def _depth(matmul: Matmul, in_place: _InPlace | None, width: int) -> int:
    unit = width if in_place is None else in_place.run or 1
    # The panel is on the stack, so a block is not made longer than this just to hold whole squares.
    if _transposes(matmul) and math.lcm(unit, width) <= _WHOLE_DEPTH:
        unit = math.lcm(unit, width)
    longest = dims.bounds(matmul.k)[1]
    is_whole = longest <= (_WHOLE_DEPTH if matmul.is_contiguous_in_k(0) else _BLOCK_DEPTH)
    others = [depth for depth in (128, 256, 512, _WHOLE_DEPTH) if depth < 2 * longest]
    most = matmul.writer.choose("depth", _WHOLE_DEPTH if is_whole else _BLOCK_DEPTH, others)
    if longest <= most:
        return longest
    even = -(-longest // -(-longest // most))
    return estimate(dims.round_up(even, unit))


def _blocks(matmul: Matmul, depth: int, strip_rows: int, panel_columns: int) -> _Blocks:
    """The largest that fit the cache, cut smaller until every core has a few."""
    m, n, batches, itemsize = *map(estimate, (matmul.m, matmul.n, matmul.batches)), matmul.dtype.itemsize
    # Blocks must not be so tall that a size below the typical one leaves cores idle.
    m = m if isinstance(matmul.m, int) else min(m, _MOST_SYMBOLIC_ROWS)

    def block_extent(extent: int, count: int, unit: int) -> int:
        return -(-extent // (count * unit)) * unit

    most_columns = min(_PANEL_BYTES // (depth * itemsize), _MOST_COLUMNS)
    most_columns = matmul.writer.choose("columns", most_columns, [most_columns // 4, most_columns // 2])
    across, down = -(-n // max(most_columns // panel_columns * panel_columns, panel_columns)), 1
    if not dims.provably_le(matmul.k, depth):
        down = -(-m * block_extent(n, across, panel_columns) * itemsize // _SUMS_BYTES)
    units = matmul.writer.target.compute_units
    worthwhile = 2 * (estimate(_work(matmul)) // (_ITEM_PRODUCTS + 1))
    wanted = min(worthwhile, _ITEMS_FOR_A_CORE * units)
    # Each item packs an operand again, so a short matmul gets one for each core if that shares it evenly.
    is_short = estimate(_work(matmul)) <= _SHORT_PRODUCTS * units
    is_frugal = matmul.writer.choose("one_item_a_core", is_short, [False, True] if wanted else [])
    while True:
        rows, columns = block_extent(m, down, strip_rows), block_extent(n, across, panel_columns)
        items = batches * -(-m // rows) * -(-n // columns)
        is_enough = items >= wanted or (is_frugal and items % units == 0)
        if is_enough or (rows <= 4 * strip_rows and columns == panel_columns):
            return _Blocks(rows, columns, depth)
        if rows > max(columns, 4 * strip_rows) or columns == panel_columns:
            down *= 2
        else:
            across *= 2


def _pack_left(
    matmul: Matmul, depth: int, strip_rows: int, width: int, across_rows: bool
) -> list[tuple[int, Snippet]]:
    """Snippets that copy a strip of rows in its own layout: by vectors, then by elements if any are left."""
    writer = matmul.writer
    strip = Buffer("strip", matmul.dtype, depth * strip_rows, "register")
    extent, span = (matmul.m, strip_rows) if across_rows else (matmul.k, depth)
    line = writer.index("inner", matmul.k) if across_rows else writer.index("row", matmul.m)
    start = writer.index("line", strip.size // span) * span

    def copy(lanes: int) -> tuple[int, Snippet]:
        lane = ix.counter("lane", lanes)
        along = writer.index("vector", extent // lanes) * lanes + ix.of(lane)
        slot = start + writer.index("slot", span // lanes) * lanes + ix.of(lane)
        row, inner = (along, line) if across_rows else (line, along)
        return lanes, matmul.load(0, row, inner, strip, slot, lane)

    return [copy(lanes) for lanes in _widths(extent, width)]


def _widths(extent: Dim, width: int) -> list[int]:
    return [width] * (not dims.provably_lt(extent, width)) + [1] * (extent % width != 0)


def _transposes(matmul: Matmul) -> bool:
    """Whether the right operand is read along the depth, and turned in registers."""
    return matmul.is_contiguous_in_k(1) and estimate(matmul.k) >= 16 and matmul.dtype.itemsize == 4


def _columns(matmul: Matmul, blocks: _Blocks, sum_rows: int, width: int) -> dict[str, Any]:
    """The snippets that pack the right operand and that store the results, for a vector of columns each.

    If the columns are not whole vectors, the last vector overlaps the one before it. Where that would
    repeat an update in place, or the size is not known, the last columns go one at a time instead.
    """
    writer, n, k = matmul.writer, matmul.n, matmul.k
    panel = Buffer("panel", matmul.dtype, blocks.depth * blocks.columns, "register")
    sums = Buffer("sums", matmul.dtype, sum_rows * blocks.columns, "register")
    row, inner, lane = writer.index("row", matmul.m), writer.index("inner", k), ix.counter("lane", width)

    def snippets(column: Index, lanes: int) -> dict[str, Snippet]:
        own, offset = (lane, ix.of(lane)) if lanes > 1 else (None, ix.ZERO)
        packed, summed = (writer.index("place", array.size - lanes + 1) + offset for array in (panel, sums))
        return {
            "pack": matmul.load(1, column + offset, inner, panel, packed, own),
            "epilogue": matmul.epilogue(row, column + offset, sums, summed, own),
        }

    whole = tail = square = None
    if isinstance(n, int) and n > width and n % width:
        whole = snippets(writer.index("column", n - width + 1), width)
    overlaps = whole is not None and is_repeatable(whole["epilogue"])
    if not overlaps and not dims.provably_lt(n, width):
        whole = snippets(writer.index("vector", n // width) * width, width)
    if not overlaps and n % width != 0:
        tail = snippets(writer.index("column", n), 1)
    if _transposes(matmul) and (blocks.depth % width == 0 or dims.provably_le(k, blocks.depth)):
        lines = Buffer("square", matmul.dtype, width * width, "register")
        along = writer.index("vector", k // width) * width + ix.of(lane)
        slot = writer.index("line", width) * width + ix.of(lane)
        square = matmul.load(1, writer.index("column", n), along, lines, slot, lane)
    return {"whole": whole, "tail": tail, "overlaps": overlaps, "square": square}

"""Which of a group's matmuls go to the tensor cores, and how its warps share one."""

import dataclasses
import itertools
from typing import NamedTuple

from zyxf.graph import array_ops, dims
from zyxf.graph.nodes import Node
from zyxf.lower.analysis.matmul_shapes import allows_tensor_cores
from zyxf.lower.analysis.splitting import powers_of_two
from zyxf.lower.loops.groups.program import Effort, Product, WarpTiles
from zyxf.lower.loops.groups.teams import STAGE_CYCLES, WARP, Cycles, Group, effort_cycles
from zyxf.lower.target import Target

# One `mma.sync` of TF32.
ROWS, COLUMNS, DEPTH = 16, 8, 8
# With less than any of these, fused multiply-adds are as quick.
_LEAST_SIDE, _LEAST_DEPTH, _LEAST_POINTS = 4, 16, 2**14
# A depth is cut until there are tiles for so many warps, but no finer than this.
_WARPS, _LEAST_PART = 16, 32
_MOST_ABREAST = 8
# In cycles: until the next step may add to a tile's sums, and for a compute unit to issue one.
_STEP_LATENCY, _STEP_ISSUE = 24, 2


def depth_parts(matmul: Node, target: Target) -> int | None:
    """Into how many parts to cut its depth, or None if it is not for the tensor cores."""
    a, params = matmul.operands[0].type, array_ops.MATMUL.params(matmul)
    shape = (*matmul.result.type.shape, a.shape[-1])
    # Under NVIDIA's OpenCL they were slower. There a kernel cannot ask to leave registers for a second group.
    if not (
        target.dialect == "cuda"
        and allows_tensor_cores(a.dtype, params["dtype"], params["precision"], target)
        and all(isinstance(dim, int) for dim in shape)
    ):
        return None
    *_, m, n, k = map(dims.fixed, shape)
    size = dims.fixed(matmul.result.type.size)
    if min(m, n) < _LEAST_SIDE or 4 * m * n < ROWS * COLUMNS or k < _LEAST_DEPTH or size * k < _LEAST_POINTS:
        return None
    most = min(_WARPS * ROWS * COLUMNS // max(size, ROWS * COLUMNS), k // _LEAST_PART)
    return next((parts for parts in range(most, 1, -1) if k % parts == 0), 1)


class Extents(NamedTuple):
    """Of a product as the tensor cores see it, in elements."""

    batches: int
    rows: int
    columns: int
    depth: int


def extents(matmul: Node, is_turned: bool) -> Extents:
    *batch, m, n = map(dims.fixed, matmul.result.type.shape)
    sides = (n, m) if is_turned else (m, n)
    return Extents(dims.fixed(dims.product(batch)), *sides, dims.fixed(matmul.operands[0].type.shape[-1]))


def blocks(matmul: Node, tiles: WarpTiles) -> tuple[int, int, int]:
    """A warp takes one of so many batches, by so many blocks of tiles down and across."""
    batches, rows, columns, _ = extents(matmul, tiles.is_turned)
    return batches, -(-rows // (ROWS * tiles.down)), -(-columns // (COLUMNS * tiles.across))


def product_cycles(product: Product, group: Group) -> Cycles:
    tiles = product.tiles
    count = dims.fixed(dims.product(blocks(product.node, tiles)))
    warps = min(count, group.size // WARP)
    passes, steps = -(-count // warps), -(-extents(product.node, False).depth // DEPTH)
    held = tiles.down * tiles.across
    total = Cycles(passes * steps * max(_STEP_LATENCY, 4 * held), count * steps * held * _STEP_ISSUE)
    efforts = product.efforts[::-1] if tiles.is_turned else product.efforts
    for effort, words in zip(efforts, (4 * tiles.down, 2 * tiles.across)):
        are_constants = all(array.is_external and not array.is_exchanged for array in effort.loads)
        if not (are_constants and passes == 1 and steps * words <= group.spare_registers):
            loading = Effort(effort.instructions + 1, effort.loads)
            total = total.plus(effort_cycles(loading, passes * steps * words, warps * WARP, group, 1))
    storing = effort_cycles(Effort(2), passes * 4 * held, warps * WARP, group, 1)
    return total.plus(storing).plus(Cycles(STAGE_CYCLES))


def best_tiles(product: Product, group: Group) -> WarpTiles:
    def cycles(tiles: WarpTiles) -> float:
        own = product_cycles(dataclasses.replace(product, tiles=tiles), group)
        return max(own.latency, own.busy * group.resident)

    sides = powers_of_two(1, _MOST_ABREAST)
    options = itertools.starmap(WarpTiles, itertools.product((False, True), sides, sides))
    return min((tiles for tiles in options if tiles.down * tiles.across <= _MOST_ABREAST), key=cycles)

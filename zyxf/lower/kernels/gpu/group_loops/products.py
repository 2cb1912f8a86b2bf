"""The snippets of a group's matmuls on the tensor cores, as `group_stages.j2` takes them."""

import itertools
from typing import NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.lower.analysis.access import Element
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import Buffer, Register, Snippet, TensorStep
from zyxf.lower.kernels.gpu.group_loops.stages import Keeping, StageEmitter, StageWriter
from zyxf.lower.loops.groups.products import COLUMNS, DEPTH, ROWS, Extents, blocks, extents
from zyxf.lower.loops.groups.program import Product
from zyxf.lower.loops.groups.teams import WARP, Sharing

# So many work-items hold a line of a tile, and each has so many of its sums.
_ON_A_LINE = _SUMS = 4


class ProductCode(NamedTuple):
    """Each warp is a team. `main` is run `steps` times, and `tail` takes the depth that is left."""

    extents: Extents
    shared: Sharing
    sums: Buffer
    steps: int
    main: Snippet
    tail: Snippet
    unroll: int
    snippet: Snippet
    kind: str = "product"


def write_product(stages: StageWriter, product: Product, group_size: int) -> ProductCode:
    node, tiles, index = product.node, product.tiles, stages.memory.index
    sizes, counts = extents(node, tiles.is_turned), blocks(node, tiles)
    count = dims.fixed(dims.product(counts))
    warps = min(count, group_size // WARP)
    shared = Sharing(WARP, warps, 1, -(-count // warps))
    # A warp past the end repeats the first blocks, and stores none.
    number = index("pass", shared.passes) * warps + index("slot", warps)
    batch, down, across = ix.unflatten(number % count, counts)
    batches = ix.unflatten(batch, node.result.type.shape[:-2])
    line, place = index("member", WARP) // _ON_A_LINE, index("member", WARP) % _ON_A_LINE
    rows = [(down * tiles.down + at) * ROWS + line for at in range(tiles.down)]
    columns = [(across * tiles.across + at) * COLUMNS for at in range(tiles.across)]
    sums = Buffer("sums", dtypes.FLOAT32, _SUMS * tiles.down * tiles.across, "register")

    def terms(step: Index, keeping: Keeping | None) -> Snippet:
        elemental = StageEmitter(product.scope, stages, keeping)
        emitter, depths = elemental.emitter, [step * DEPTH + place + half for half in (0, _ON_A_LINE)]

        def factor(side: int, outer: Index, depth: Index) -> Register:
            which, is_deep = side ^ tiles.is_turned, ix.below(depth, sizes.depth)
            mask = ix.conjoin(*is_deep, *ix.below(outer, sizes[1 + side]))
            indices = (*batches, depth, outer) if which else (*batches, outer, depth)
            x = emitter.cast(elemental.element(Element(node.operands[which], indices, mask)), dtypes.FLOAT32)
            return elemental.combine(
                scalar.SELECT, emitter.holds(is_deep), x, emitter.constant(0, dtypes.FLOAT32)
            )

        lefts = [[factor(0, row + half, deep) for deep in depths for half in (0, ROWS // 2)] for row in rows]
        rights = [[factor(1, column + line, deep) for deep in depths] for column in columns]
        for tile, (left, right) in enumerate(itertools.product(lefts, rights)):
            emitter.add(TensorStep(sums, _SUMS * tile, "tf32", (*left, *right)))
        return emitter.snippet

    steps, left = divmod(sizes.depth, DEPTH)
    main, tail, unroll = stages.along_depth(terms, (shared, 0, False), steps, bool(left))
    elemental = stages.writer.elemental()
    for at, (top, start, lower, beside) in enumerate(
        itertools.product(rows, columns, (0, ROWS // 2), (0, 1))
    ):
        row, column = top + lower, start + place * 2 + beside
        mask = ix.conjoin(
            *ix.below(number, count), *ix.below(row, sizes.rows), *ix.below(column, sizes.columns)
        )
        indices = (*batches, column, row) if tiles.is_turned else (*batches, row, column)
        if mask != ix.NEVER:
            total = elemental.read(sums, ix.constant(at), dtypes.FLOAT32)
            stages.memory.write(
                elemental, product.array, ix.flatten(indices, node.result.type.shape), total, mask
            )
    stores = stages.writer.finish(elemental.emitter.snippet)
    return ProductCode(sizes, shared, sums, steps, main, tail, unroll, stores)

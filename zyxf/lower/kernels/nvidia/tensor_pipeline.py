"""Products on Hopper, where the copy engine feeds groups that stay resident from tile to tile."""

import math
from typing import NamedTuple

from zyxf.graph.dims import Dim, ceil_div, estimate, minimum
from zyxf.lower.kernels.nvidia.staged import SWIZZLE_ALIGNMENT, Operand, StagedProduct
from zyxf.lower.kernels.nvidia.tensor_maps import Mapping, map_source
from zyxf.lower.plan.steps import Step
from zyxf.lower.rewrite.packing import LINE_BYTES

_WARPGROUP = 128
# Each of the 8 warps that multiply passes 16 by 64 sums at a time to its epilogue.
_EPILOGUE_BYTES = 8 * 16 * 64 * 4
_BARRIER_BYTES = 128
_MOST_STAGES = 8


class Tile(NamedTuple):
    rows: int
    columns: int
    # Whether the two warpgroups take whole tiles in turn, so that one's epilogue hides behind the other's
    # products. Otherwise they share each tile, which can then be twice as large.
    alternates: bool


TILES = (
    Tile(128, 256, False),
    Tile(128, 192, False),
    Tile(128, 128, True),
    Tile(128, 128, False),
    Tile(128, 64, True),
    Tile(64, 64, True),
)


# Only a tuner picks these.
_OTHER_TILES = (Tile(256, 128, False), Tile(256, 64, False), Tile(64, 256, True), Tile(64, 128, True))


def _is_swapped(product: StagedProduct) -> bool:
    """Only the left operand of float32 may lie across the depth, so `x @ w` is computed as its transpose."""
    return product.is_float32 and not product.operands[1].along_k


def _sides(product: StagedProduct) -> tuple[Operand, ...]:
    return product.operands[:: -1 if _is_swapped(product) else 1]


def _counts(product: StagedProduct, tile: Tile) -> tuple[Dim, Dim]:
    """The tiles down a product, and across it."""
    rows, columns = (product.n, product.m) if _is_swapped(product) else (product.m, product.n)
    return ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)


def _cycles(product: StagedProduct, tile: Tile) -> float:
    """An estimate of the time on the busiest compute unit, fitted to an H100."""
    target, fusion = product.writer.target, product.writer.fusion
    tiles = estimate(product.batches * math.prod(_counts(product, tile)))
    rounds = -(-tiles // target.compute_units)
    lines = tile.rows + tile.columns
    slab = tile.rows * tile.columns / 30
    if product.is_float32 and not _sides(product)[0].along_k:
        # A warpgroup waits for its loads into registers, and only one that shares its tile fills the gap.
        slab += tile.rows * (4 if tile.alternates else 1)
    products = -(-estimate(product.slabs) // product.splits) * max(slab, lines * 2.85)
    traffic = sum(
        value.type.dtype.itemsize
        for value in (*fusion.reads, *fusion.roots)
        if value.type.size == product.node.result.type.size
    )
    epilogue = 500 + tile.rows * tile.columns * (fusion.cost + 8 * traffic) / 128
    if tile.alternates:
        return rounds * max(products, (products + 1.5 * epilogue) / 2) + 1.5 * epilogue
    return rounds * (products + epilogue)


def _mappings(product: StagedProduct, tile: Tile) -> list[Mapping] | None:
    mappings = []
    for (source, along_k), span in zip(_sides(product), (tile.rows, tile.columns)):
        mapping = map_source(source, span if along_k else product.slab_depth)
        if mapping is None:
            return None
        mappings.append(mapping)
    return mappings


def write_pipeline(product: StagedProduct) -> Step | None:
    """None if the copy engine cannot fetch the operands."""
    target = product.writer.target
    # The copy engine's coordinates have 32 bits.
    if target.matrix_unit != "wgmma" or target.serves_huge_sizes:
        return None
    if product.is_float32 and not _sides(product)[1].along_k:
        return None
    tiles = sorted(TILES, key=lambda tile: _cycles(product, tile))
    default = next((tile for tile in tiles if _mappings(product, tile)), None)
    if default is None or not product.writer.choose("copy_engine", True, [False]):
        return None
    tile = product.writer.choose("resident_tile", default, [*tiles, *_OTHER_TILES])
    mappings = _mappings(product, tile)
    return _launch(product, tile, mappings) if mappings else None


def _launch(product: StagedProduct, tile: Tile, mappings: list[Mapping]) -> Step:
    target = product.writer.target
    stage_bytes = (tile.rows + tile.columns) * LINE_BYTES
    other_bytes = SWIZZLE_ALIGNMENT + _EPILOGUE_BYTES + _BARRIER_BYTES
    stages = min((target.dynamic_local_bytes - other_bytes) // stage_bytes, _MOST_STAGES)
    stages = product.writer.choose("resident_stages", stages, [n for n in (3, 4) if n < stages])
    down, across = _counts(product, tile)
    tiles = product.batches * down * across
    return product.writer.launch(
        "tensor_pipeline",
        minimum(tiles, target.compute_units),
        3 * _WARPGROUP,
        dynamic_local_bytes=stages * stage_bytes + other_bytes,
        mapped=[(mapping.buffer, mapping.tensor_map) for mapping in mappings],
        resident_groups=1,
        mappings=mappings,
        **{"tile": tile, "tiles": tiles, "down": down, "across": across},
        **{
            "stages": stages,
            "stage_bytes": stage_bytes,
            **product.context(),
            **dict(zip("ab", _sides(product))),
        },
        swapped=_is_swapped(product),
    )

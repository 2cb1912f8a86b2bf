"""Matmuls on Hopper, where the TMA feeds persistent groups, which go from tile to tile."""

import math
from typing import NamedTuple

from zyxf.graph.dims import Dim, ceil_div, estimate, minimum
from zyxf.lower.kernels.nvidia.staged import SWIZZLE_ALIGNMENT, Operand, StagedMatmul
from zyxf.lower.kernels.nvidia.tensor_maps import Mapping, map_source
from zyxf.lower.plan.steps import Step
from zyxf.lower.rewrite.packing import LINE_BYTES
from zyxf.lower.target import WGMMA

# Each of the 8 warps that multiply passes 16 by 64 sums at a time through the epilogue's staging buffer.
_STAGING_BYTES = 8 * 16 * 64 * 4
_BARRIER_BYTES = 128
_MOST_STAGES = 8


class PersistentTile(NamedTuple):
    rows: int
    columns: int
    # Whether the two warpgroups take whole tiles in turn, so that one's epilogue hides behind the other's
    # main loop. Otherwise they share each tile, which can then be twice as large.
    alternates: bool


TILES = (
    PersistentTile(128, 256, False),
    PersistentTile(128, 192, False),
    PersistentTile(128, 128, True),
    PersistentTile(128, 128, False),
    PersistentTile(128, 64, True),
    PersistentTile(64, 64, True),
)


# Only a tuner picks these.
_OTHER_TILES = (
    PersistentTile(256, 128, False),
    PersistentTile(256, 64, False),
    PersistentTile(64, 256, True),
    PersistentTile(64, 128, True),
)


def _is_swapped(matmul: StagedMatmul) -> bool:
    """Only the left operand of float32 may lie across the depth, so `x @ w` is computed as its transpose."""
    return matmul.is_float32 and not matmul.operands[1].along_k


def _sides(matmul: StagedMatmul) -> tuple[Operand, ...]:
    return matmul.operands[:: -1 if _is_swapped(matmul) else 1]


def _counts(matmul: StagedMatmul, tile: PersistentTile) -> tuple[Dim, Dim]:
    """The tiles down a matmul, and across it."""
    rows, columns = (matmul.n, matmul.m) if _is_swapped(matmul) else (matmul.m, matmul.n)
    return ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)


def _cycles(matmul: StagedMatmul, tile: PersistentTile) -> float:
    """An estimate of the time on the busiest compute unit, fitted to an H100."""
    target, fusion = matmul.writer.target, matmul.writer.fusion
    tiles = estimate(matmul.batches * math.prod(_counts(matmul, tile)))
    rounds = -(-tiles // target.compute_units)
    lines = tile.rows + tile.columns
    k_tile = tile.rows * tile.columns / 30
    if matmul.is_float32 and not _sides(matmul)[0].along_k:
        # A warpgroup waits for its loads into registers, and only one that shares its tile fills the gap.
        k_tile += tile.rows * (4 if tile.alternates else 1)
    main_loop = -(-estimate(matmul.k_tiles) // matmul.split_k) * max(k_tile, lines * 2.85)
    traffic = sum(
        value.type.dtype.itemsize
        for value in (*fusion.reads, *fusion.roots)
        if value.type.size == matmul.node.result.type.size
    )
    epilogue = 500 + tile.rows * tile.columns * (fusion.cost + 8 * traffic) / 128
    if tile.alternates:
        return rounds * max(main_loop, (main_loop + 1.5 * epilogue) / 2) + 1.5 * epilogue
    return rounds * (main_loop + epilogue)


def _mappings(matmul: StagedMatmul, tile: PersistentTile) -> list[Mapping] | None:
    mappings = []
    for (source, along_k), span in zip(_sides(matmul), (tile.rows, tile.columns)):
        mapping = map_source(source, span if along_k else matmul.k_tile_depth)
        if mapping is None:
            return None
        mappings.append(mapping)
    return mappings


def write_with_tma(matmul: StagedMatmul) -> Step | None:
    """None if the TMA cannot fetch the operands."""
    target = matmul.writer.target
    # The TMA's coordinates have 32 bits.
    if target.matrix_unit != WGMMA or target.serves_huge_sizes:
        return None
    if matmul.is_float32 and not _sides(matmul)[1].along_k:
        return None
    tiles = sorted(TILES, key=lambda tile: _cycles(matmul, tile))
    default = next((tile for tile in tiles if _mappings(matmul, tile)), None)
    if default is None or not matmul.writer.choose("tma", True, [False]):
        return None
    tile = matmul.writer.choose("resident_tile", default, [*tiles, *_OTHER_TILES])
    mappings = _mappings(matmul, tile)
    return _launch(matmul, tile, mappings) if mappings else None


def _launch(matmul: StagedMatmul, tile: PersistentTile, mappings: list[Mapping]) -> Step:
    target = matmul.writer.target
    stage_bytes = (tile.rows + tile.columns) * LINE_BYTES
    other_bytes = SWIZZLE_ALIGNMENT + _STAGING_BYTES + _BARRIER_BYTES
    stages = min((target.dynamic_local_bytes - other_bytes) // stage_bytes, _MOST_STAGES)
    stages = matmul.writer.choose("resident_stages", stages, [n for n in (3, 4) if n < stages])
    down, across = _counts(matmul, tile)
    tiles = matmul.batches * down * across
    return matmul.writer.launch(
        "matmul_tma",
        minimum(tiles, target.compute_units),
        3 * WGMMA.threads,
        dynamic_local_bytes=stages * stage_bytes + other_bytes,
        mapped=[(mapping.buffer, mapping.tensor_map) for mapping in mappings],
        kind="matmul_wgmma_tma",
        resident_groups=1,
        mappings=mappings,
        **{"tile": tile, "tiles": tiles, "down": down, "across": across},
        **{
            "stages": stages,
            "stage_bytes": stage_bytes,
            **matmul.context(),
            **dict(zip("ab", _sides(matmul))),
        },
        swapped=_is_swapped(matmul),
    )

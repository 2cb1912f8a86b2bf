"""Matmuls on Hopper, where the TMA feeds persistent groups, which go from tile to tile."""

import math
from typing import NamedTuple

from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, ceil_div, estimate, minimum
from zyxf.lower.kernels.nvidia.early_loads import with_early_loads
from zyxf.lower.kernels.nvidia.staged import SWIZZLE_ALIGNMENT, Operand, StagedMatmul
from zyxf.lower.kernels.nvidia.tensor_maps import Mapping, map_source
from zyxf.lower.plan.steps import Step
from zyxf.lower.rewrite.packing import LINE_BYTES
from zyxf.lower.target import WGMMA

# Each of the 8 warps that multiply passes 16 by 64 sums at a time through the epilogue's staging buffer.
_STAGED_SUMS = 8 * 16 * 64
_BARRIER_BYTES = 144
_MOST_STAGES = 8


class PersistentTile(NamedTuple):
    rows: int
    columns: int
    # Whether the two warpgroups take whole tiles in turn, so that one's epilogue hides behind the other's
    # main loop. Otherwise they share each tile, which can then be twice as large.
    alternates: bool
    # If there are any, the sums are rounded and handed to so many other warps, which run the epilogue.
    finishers: int = 0


TILES = (
    PersistentTile(128, 256, False),
    PersistentTile(128, 192, False),
    PersistentTile(128, 128, True),
    PersistentTile(128, 128, False),
    PersistentTile(128, 64, True),
    PersistentTile(64, 64, True),
)
# For results in the operands' own 16 bits.
# They come in many widths, so that one shares out evenly. Seven warps leave registers for 192 columns,
# and 128 give each of the 15 that share the last tile a first batch of loads within it.
HANDING_TILES = tuple(PersistentTile(128, n, False, 3 if n > 192 else 7) for n in range(256, 112, -16))
# For sums of float64, which wgmma does not make. Each warp then uses mma.
WIDE_TILE = PersistentTile(128, 128, False)
# Only a tuner picks these.
_OTHER_TILES = (
    PersistentTile(256, 128, False),
    PersistentTile(256, 64, False),
    PersistentTile(64, 256, True),
    PersistentTile(64, 128, True),
)


def _transposes(matmul: StagedMatmul) -> bool:
    """Whether both K-tiles may lie across the depth. Otherwise only the left may, through registers."""
    return matmul.element.itemsize in (2, 8)


def _is_swapped(matmul: StagedMatmul) -> bool:
    """Whether `x @ w` is computed as its transpose, to make `w` the left operand."""
    return not _transposes(matmul) and not matmul.operands[1].along_k


def _sides(matmul: StagedMatmul) -> tuple[Operand, ...]:
    return matmul.operands[:: -1 if _is_swapped(matmul) else 1]


def _counts(matmul: StagedMatmul, tile: PersistentTile) -> tuple[Dim, Dim]:
    """The tiles down a matmul, and across it."""
    if _is_swapped(matmul):
        return ceil_div(matmul.n, tile.rows), matmul.tiles_of_rows(tile.columns)
    return matmul.tiles_of_rows(tile.rows), ceil_div(matmul.n, tile.columns)


def _cycles(matmul: StagedMatmul, tile: PersistentTile) -> float:
    """An estimate of the time on the busiest compute unit, fitted to an H100."""
    target, fusion = matmul.writer.target, matmul.writer.fusion
    tiles = estimate(matmul.batches * math.prod(_counts(matmul, tile)))
    rounds = -(-tiles // target.compute_units)
    lines = tile.rows + tile.columns
    k_tile = tile.rows * tile.columns / 30
    if matmul.operand_type == "tf32" and not _sides(matmul)[0].along_k:
        # A warpgroup waits for its loads into registers, and only one that shares its tile fills the gap.
        k_tile += tile.rows * (4 if tile.alternates else 1)
    if tile.alternates and matmul.element.itemsize == 1:
        # It waits likewise for bytes, and while it adds up each K-tile's sums of float8.
        k_tile *= 2 if matmul.dtype == dtypes.FLOAT32 or not _sides(matmul)[0].along_k else 1
    main_loop = -(-estimate(matmul.k_tiles) // matmul.split_k) * max(k_tile, lines * 2.85)
    traffic = sum(
        value.type.dtype.itemsize
        for value in (*fusion.reads, *fusion.roots)
        if value.type.size == matmul.node.result.type.size
    )
    epilogue = 500 + tile.rows * tile.columns * (fusion.cost + 8 * traffic) / 128
    if tile.finishers:
        beside = epilogue * (3 if tile.finishers == 3 else 1.3)
        return rounds * (300 + max(main_loop, beside)) + epilogue
    if tile.alternates:
        return rounds * max(main_loop, (main_loop + 1.5 * epilogue) / 2) + 1.5 * epilogue
    return rounds * (main_loop + epilogue)


def _suits_wide_tile(matmul: StagedMatmul) -> bool:
    """Whether it beats the other template, whose tiles are a quarter as large and so share out better."""
    units, quarter = matmul.writer.target.compute_units, PersistentTile(64, 64, False)
    wide, narrow = (
        -(-estimate(matmul.batches * math.prod(_counts(matmul, tile))) // units)
        for tile in (WIDE_TILE, quarter)
    )
    return 4 * wide <= 1.1 * narrow


def _mappings(matmul: StagedMatmul, tile: PersistentTile) -> list[Mapping] | None:
    mappings = []
    for operand, span in zip(_sides(matmul), (tile.rows, tile.columns)):
        mapping = map_source(operand.source, span if operand.along_k else matmul.k_tile_depth)
        if mapping is None or not matmul.fills_lines(operand, span):
            return None
        mappings.append(mapping)
    return mappings


def write_with_tma(matmul: StagedMatmul) -> Step | None:
    """None if the TMA cannot fetch the operands."""
    target = matmul.writer.target
    # The TMA's coordinates have 32 bits.
    if target.matrix_unit != WGMMA or target.serves_huge_sizes:
        return None
    if not (_transposes(matmul) or _sides(matmul)[1].along_k):
        return None
    is_wide = matmul.operand_type == "f64"
    # As float64, float32 has twice the work for each K-tile, which hides the other template's barriers.
    if is_wide and matmul.element == dtypes.FLOAT32:
        return None
    can_hand_over = matmul.element.itemsize == 2 and matmul.node.result.type.dtype == matmul.element
    offered = TILES + HANDING_TILES * (can_hand_over and not matmul.ragged)
    tiles = [WIDE_TILE] if is_wide else sorted(offered, key=lambda tile: _cycles(matmul, tile))
    default = next((tile for tile in tiles if _mappings(matmul, tile)), None)
    if default is None or not matmul.writer.choose(
        "tma", not is_wide or _suits_wide_tile(matmul), [False, True]
    ):
        return None
    tile = matmul.writer.choose(
        "resident_tile",
        default,
        filter(
            lambda tile: matmul.fills_lines(_sides(matmul)[0], tile.rows),
            [] if is_wide else [*tiles, *_OTHER_TILES],
        ),
    )
    mappings = _mappings(matmul, tile)
    return _launch(matmul, tile, mappings) if mappings else None


def _launch(matmul: StagedMatmul, tile: PersistentTile, mappings: list[Mapping]) -> Step:
    target = matmul.writer.target
    stage_bytes = (tile.rows + tile.columns) * LINE_BYTES
    sum_dtype = matmul.element if tile.finishers else matmul.dtype
    sums_bytes = (
        tile.rows * -(-tile.columns // 64) * 64 if tile.finishers else _STAGED_SUMS
    ) * sum_dtype.itemsize
    other_bytes = SWIZZLE_ALIGNMENT + sums_bytes + _BARRIER_BYTES
    stages = min((target.dynamic_local_bytes - other_bytes) // stage_bytes, _MOST_STAGES)
    stages = matmul.writer.choose("resident_stages", stages, [n for n in (3, 4) if n < stages])
    unit = "mma" if matmul.operand_type == "f64" else "wgmma"
    down, across = _counts(matmul, tile)
    tiles = matmul.batches * down * across
    context = matmul.context(sum_dtype)
    context |= with_early_loads(context["epilogue"], context["width"], tile.finishers)
    return matmul.writer.launch(
        "matmul_tma",
        minimum(tiles, target.compute_units),
        (3 + tile.finishers // 4) * WGMMA.threads,
        dynamic_local_bytes=stages * stage_bytes + other_bytes,
        mapped=[(mapping.buffer, mapping.tensor_map) for mapping in mappings],
        kind=f"matmul_{unit}_tma",
        unit=unit,
        resident_groups=1,
        mappings=mappings,
        **{"tile": tile, "tiles": tiles, "down": down, "across": across},
        **{
            "stages": stages,
            "sums_bytes": sums_bytes,
            "stage_bytes": stage_bytes,
            **context,
            **dict(zip("ab", _sides(matmul))),
        },
        swapped=_is_swapped(matmul),
    )

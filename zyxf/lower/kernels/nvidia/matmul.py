"""Matmuls on NVIDIA's tensor cores: picks one of three templates, and fills the one that copies K-tiles."""

from typing import NamedTuple

from zyxf.graph import dims
from zyxf.graph.dims import estimate
from zyxf.lower.analysis.primitives import TENSOR_MATMUL
from zyxf.lower.kernels.matmul import Matmul
from zyxf.lower.kernels.nvidia.matmul_direct import write_direct
from zyxf.lower.kernels.nvidia.matmul_tma import write_with_tma
from zyxf.lower.kernels.nvidia.staged import SWIZZLE_ALIGNMENT, StagedMatmul
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step
from zyxf.lower.rewrite.packing import LINE_BYTES
from zyxf.lower.target import WGMMA


class StagedTile(NamedTuple):
    rows: int
    columns: int
    stages: int
    # The finished tile passes through the epilogue's staging buffer in this many parts.
    bands: int = 1

    @property
    def pitch(self) -> int:
        """The sums from one row of the finished tile to the next, which spreads a column over the banks."""
        return self.columns + 8

    def local_bytes(self, sum_bytes: int) -> int:
        ring = self.stages * (self.rows + self.columns) * LINE_BYTES
        return max(ring, self.rows // self.bands * self.pitch * sum_bytes) + SWIZZLE_ALIGNMENT


# Largest first. A warpgroup takes 64 rows.
TILES = {
    "wgmma": (
        StagedTile(128, 256, 4),
        StagedTile(128, 128, 3),
        StagedTile(128, 64, 3),
        StagedTile(64, 64, 4),
    ),
    "mma": (StagedTile(128, 128, 3), StagedTile(128, 64, 3), StagedTile(64, 64, 4)),
}
# NVIDIA's OpenCL gives a group 48 KB.
SMALL_TILES = (StagedTile(128, 128, 1, bands=2), StagedTile(128, 64, 1), StagedTile(64, 64, 2))
# For sums of float64. Larger tiles leave no registers for other groups, which work while one is at a barrier.
_WIDE_TILE, _SMALL_WIDE_TILE = StagedTile(64, 64, 3), StagedTile(64, 64, 2)
# Only a tuner picks these.
_OTHER_TILES = (StagedTile(256, 64, 2), StagedTile(256, 128, 3), StagedTile(64, 128, 2))
# The widest tile leaves no room for a second group to hide its epilogue, so it takes a long matmul to pay.
_DEPTH_FOR_WIDEST = 512
# Half of a compute unit's registers.
_MOST_SUM_BYTES = 2**17


def write_tensor_matmul(writer: KernelWriter) -> list[Step]:
    if not TENSOR_MATMUL.params(writer.fusion.anchors[0])["staged"]:
        return [write_direct(Matmul(writer))]
    matmul = StagedMatmul(writer)
    return [write_with_tma(matmul) or _write_staged(matmul)]


def _choose_tile(matmul: StagedMatmul, unit: str) -> StagedTile:
    target, sum_bytes = matmul.writer.target, matmul.dtype.itemsize

    def fits(tile: StagedTile) -> bool:
        is_whole = all(map(matmul.fills_lines, matmul.operands, (tile.rows, tile.columns)))
        has_registers = tile.rows * tile.columns * sum_bytes <= _MOST_SUM_BYTES
        return is_whole and has_registers and tile.local_bytes(sum_bytes) <= target.dynamic_local_bytes

    def pays(tile: StagedTile) -> bool:
        count = matmul.batches * dims.ceil_div(matmul.m, tile.rows) * dims.ceil_div(matmul.n, tile.columns)
        mostly_used = estimate(matmul.m) > tile.rows // 2 and estimate(matmul.n) > tile.columns // 2
        long_enough = tile.columns <= 128 or estimate(matmul.k) >= _DEPTH_FOR_WIDEST
        return mostly_used and long_enough and 2 * estimate(count) >= target.compute_units

    roomy, small = ((_WIDE_TILE,), (_SMALL_WIDE_TILE,)) if sum_bytes == 8 else (TILES[unit], SMALL_TILES)
    fitting = list(filter(fits, roomy if target.dynamic_local_bytes >= 2**16 else small))
    others = list(filter(fits, (*fitting, *_OTHER_TILES)))
    others = [
        t
        for t in others
        if 2 * t.rows <= target.max_group_size and t.columns < 2 * max(estimate(matmul.n), 64)
    ]
    tile = matmul.writer.choose("tile", next(filter(pays, fitting), fitting[-1]), others)
    deeper = [tile._replace(stages=stages) for stages in (2, 3, 4, 6)]
    stages = [other.stages for other in deeper if fits(other)]
    return tile._replace(stages=matmul.writer.choose("stages", tile.stages, stages))


def _write_staged(matmul: StagedMatmul) -> Step:
    # wgmma would truncate float32 that threads have copied, unless it is rounded first. Nor does it take
    # float64, or bytes that lie across the depth.
    unit = "wgmma" if matmul.writer.target.matrix_unit == WGMMA and matmul.element.itemsize == 2 else "mma"
    is_rounded = TENSOR_MATMUL.params(matmul.node)["is_rounded"] and matmul.operands[1].along_k
    tile = _choose_tile(matmul, unit)
    unit = "wgmma_tf32" if is_rounded else unit
    down, across = matmul.tiles_of_rows(tile.rows), dims.ceil_div(matmul.n, tile.columns)
    return matmul.writer.launch(
        "matmul_staged",
        matmul.batches * down * across,
        2 * tile.rows,
        kind=f"matmul_{unit}_staged",
        # Such a group waits for each K-tile's product, so another must fill the gaps.
        resident_groups=2 if is_rounded and tile[:2] == (128, 128) else None,
        dynamic_local_bytes=tile.local_bytes(matmul.dtype.itemsize),
        **{"unit": unit, "tile": tile, "down": down, "across": across, **matmul.context()},
    )

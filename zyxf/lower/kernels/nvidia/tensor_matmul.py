"""Products on NVIDIA's tensor cores: picks one of three templates, and fills the one that copies slabs."""

from typing import NamedTuple

from zyxf.graph import dims
from zyxf.graph.dims import estimate
from zyxf.lower.analysis.primitives import TENSOR_MATMUL
from zyxf.lower.kernels.matmul import Product
from zyxf.lower.kernels.nvidia.staged import SWIZZLE_ALIGNMENT, StagedProduct
from zyxf.lower.kernels.nvidia.tensor_direct import write_direct
from zyxf.lower.kernels.nvidia.tensor_pipeline import write_pipeline
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step
from zyxf.lower.rewrite.packing import LINE_BYTES


class Tile(NamedTuple):
    rows: int
    columns: int
    stages: int
    # The finished tile passes through shared memory in this many parts.
    bands: int = 1

    @property
    def pitch(self) -> int:
        """The floats from one row of the finished tile to the next, which spreads a column over the banks."""
        return self.columns + 8

    @property
    def local_bytes(self) -> int:
        slabs = self.stages * (self.rows + self.columns) * LINE_BYTES
        return max(slabs, self.rows // self.bands * self.pitch * 4) + SWIZZLE_ALIGNMENT


# Largest first. A warpgroup takes 64 rows.
TILES = {
    "wgmma": (Tile(128, 256, 4), Tile(128, 128, 3), Tile(128, 64, 3), Tile(64, 64, 4)),
    "mma": (Tile(128, 128, 3), Tile(128, 64, 3), Tile(64, 64, 4)),
}
# NVIDIA's OpenCL gives a group 48 KB.
SMALL_TILES = (Tile(128, 128, 1, bands=2), Tile(128, 64, 1), Tile(64, 64, 2))
# Only a tuner picks these.
_OTHER_TILES = (Tile(256, 64, 2), Tile(256, 128, 3), Tile(64, 128, 2))
# The widest tile leaves no room for a second group to hide its epilogue, so it takes a long product to pay.
_DEPTH_FOR_WIDEST = 512


def write_tensor_matmul(writer: KernelWriter) -> list[Step]:
    if not TENSOR_MATMUL.params(writer.fusion.anchors[0])["staged"]:
        return [write_direct(Product(writer))]
    product = StagedProduct(writer)
    return [write_pipeline(product) or _write_slabs(product)]


def _choose_tile(product: Product, unit: str) -> Tile:
    target = product.writer.target

    def pays(tile: Tile) -> bool:
        count = product.batches * dims.ceil_div(product.m, tile.rows) * dims.ceil_div(product.n, tile.columns)
        mostly_used = estimate(product.m) > tile.rows // 2 and estimate(product.n) > tile.columns // 2
        long_enough = tile.columns <= 128 or estimate(product.k) >= _DEPTH_FOR_WIDEST
        return mostly_used and long_enough and 2 * estimate(count) >= target.compute_units

    tiles = TILES[unit] if target.dynamic_local_bytes >= 2**16 else SMALL_TILES
    fitting = [tile for tile in tiles if tile.local_bytes <= target.dynamic_local_bytes]
    others = [t for t in (*fitting, *_OTHER_TILES) if t.local_bytes <= target.dynamic_local_bytes]
    others = [
        t
        for t in others
        if 2 * t.rows <= target.max_group_size and t.columns < 2 * max(estimate(product.n), 64)
    ]
    tile = product.writer.choose("tile", next(filter(pays, fitting), fitting[-1]), others)
    deeper = [tile._replace(stages=stages) for stages in (2, 3, 4, 6)]
    stages = [other.stages for other in deeper if other.local_bytes <= target.dynamic_local_bytes]
    return tile._replace(stages=product.writer.choose("stages", tile.stages, stages))


def _write_slabs(product: StagedProduct) -> Step:
    # Only the copy engine can round float32 on its way to wgmma, which would otherwise truncate it.
    unit = "wgmma" if product.writer.target.matrix_unit == "wgmma" and not product.is_float32 else "mma"
    tile = _choose_tile(product, unit)
    down, across = dims.ceil_div(product.m, tile.rows), dims.ceil_div(product.n, tile.columns)
    return product.writer.launch(
        "tensor_matmul",
        product.batches * down * across,
        2 * tile.rows,
        dynamic_local_bytes=tile.local_bytes,
        **{"unit": unit, "tile": tile, "down": down, "across": across, **product.context()},
    )

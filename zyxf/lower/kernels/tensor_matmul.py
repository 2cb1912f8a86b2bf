"""Products of 16-bit floats on NVIDIA's tensor cores."""

from typing import Any, NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import estimate
from zyxf.lower import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.kernels.matmul import Product
from zyxf.lower.kernels.slabs import PTX_TYPES, source_of
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan import Step

# One line of a slab is 128 bytes, the span of the swizzle that keeps its readers in different banks.
LINE = 64
_SWIZZLE_ALIGNMENT = 1024


class Tile(NamedTuple):
    rows: int
    columns: int
    stages: int

    @property
    def pitch(self) -> int:
        """The floats from one row of the finished tile to the next, which spreads a column over the banks."""
        return self.columns + 8

    @property
    def local_bytes(self) -> int:
        slabs = self.stages * (self.rows + self.columns) * LINE * 2
        return max(slabs, self.rows * self.pitch * 4) + _SWIZZLE_ALIGNMENT


# Largest first. A warpgroup takes 64 rows.
TILES = {
    "wgmma": (Tile(128, 256, 4), Tile(128, 128, 3), Tile(128, 64, 3), Tile(64, 64, 4)),
    "mma": (Tile(128, 128, 3), Tile(128, 64, 3), Tile(64, 64, 4)),
}
# The widest tile leaves no room for a second group to hide its epilogue, so it takes a long product to pay.
_DEPTH_FOR_WIDEST = 512


def _choose_tile(product: Product) -> Tile:
    target = product.writer.target

    def pays(tile: Tile) -> bool:
        count = product.batches * dims.ceil_div(product.m, tile.rows) * dims.ceil_div(product.n, tile.columns)
        mostly_used = estimate(product.m) > tile.rows // 2 and estimate(product.n) > tile.columns // 2
        long_enough = tile.columns <= 128 or estimate(product.k) >= _DEPTH_FOR_WIDEST
        return mostly_used and long_enough and 2 * estimate(count) >= target.compute_units

    fitting = [
        tile for tile in TILES[target.matrix_unit or ""] if tile.local_bytes <= target.dynamic_local_bytes
    ]
    return next(filter(pays, fitting), fitting[-1])


def _operand(product: Product, number: int) -> dict[str, Any]:
    along_k = product.is_contiguous_in_k(number)
    source = source_of(
        product.writer, product.node.operands[number], product.batch_indices, along_k != bool(number)
    )
    return {"along_k": along_k, "source": source}


def write_tensor_matmul(writer: KernelWriter) -> list[Step]:
    product = Product(writer)
    tile = _choose_tile(product)
    widest = max(dtypes.storage(root.type.dtype).itemsize for root in writer.group.roots)
    width = next(w for w in (8, 4, 2, 1) if w * widest <= 16 and dims.divides(w, product.n))
    lane = ix.counter("lane", width)
    column = writer.index("vector", product.n // width) * width + ix.of(lane)
    sums = Buffer("finished.lane", dtypes.FLOAT32, width, "register")
    down, across = dims.ceil_div(product.m, tile.rows), dims.ceil_div(product.n, tile.columns)
    context = {
        "unit": writer.target.matrix_unit,
        "operand_type": PTX_TYPES[dtypes.storage(product.a.type.dtype)],
        "a": _operand(product, 0),
        "b": _operand(product, 1),
        "epilogue": product.epilogue(writer.index("row", product.m), column, sums, ix.of(lane), lane),
        **{"tile": tile, "width": width, "down": down, "across": across, **product.shape},
    }
    groups = product.batches * down * across
    return [
        writer.launch("tensor_matmul", groups, 2 * tile.rows, dynamic_local_bytes=tile.local_bytes, **context)
    ]

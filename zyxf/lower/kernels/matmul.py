"""Tiled matrix products, with the operands' loads and the epilogue fused in."""

from typing import Any, NamedTuple

import numpy as np

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph.dims import Dim, estimate
from zyxf.lower.analysis.access import Element, fastest_axis
from zyxf.lower.analysis.primitives import TENSOR_MATMUL
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Variable
from zyxf.lower.ir.instructions import Buffer, Register, Snippet
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# CUDA is asked to leave registers for this many groups, so that one computes while another waits.
_RESIDENT_GROUPS = 2
# Error grows with the steps that one register adds up, so longer sums have two levels where there is room.
CHAIN = 128


class Tile(NamedTuple):
    """The rows and columns of a group's tile, the depth staged at a time, and those of a work-item."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int
    # Teams that each take a share of the depth, for a product with too few tiles to fill the device.
    slices: int = 1

    @property
    def items(self) -> int:
        return self.rows // self.item_rows * (self.columns // self.item_columns) * self.slices


# Largest first. Larger ones reuse each load more; smaller ones fill the device sooner.
GPU_TILES = (
    Tile(128, 128, 8, 8, 8),
    Tile(64, 64, 16, 4, 4),
    Tile(32, 32, 32, 2, 2),
    Tile(16, 16, 128, 2, 2, slices=4),
    Tile(16, 16, 16, 2, 2),
)
# Only a tuner picks these.
_OTHER_TILES = (
    Tile(128, 128, 16, 8, 8),
    Tile(128, 256, 8, 8, 16),
    Tile(256, 128, 8, 16, 8),
    Tile(128, 128, 8, 16, 8),
    Tile(128, 64, 16, 8, 4),
    Tile(64, 128, 16, 4, 8),
    Tile(64, 64, 16, 8, 8),
    Tile(64, 32, 32, 4, 2),
    Tile(32, 32, 64, 2, 2, slices=2),
)


class Product:
    """The snippets of one matmul, at indices that a template chooses."""

    def __init__(self, writer: KernelWriter) -> None:
        self.writer = writer
        (self.node,) = writer.fusion.anchors
        self.a, self.b = self.node.operands
        *batch_shape, self.m, self.n = self.node.result.type.shape
        is_padded = self.node.primitive is TENSOR_MATMUL
        self.k = TENSOR_MATMUL.params(self.node)["depth"] if is_padded else self.a.type.shape[-1]
        self.batches = dims.product(batch_shape)
        self.batch = writer.index("batch", self.batches)
        leading = ix.unflatten(self.batch, tuple(batch_shape))
        # A product on the tensor cores has an axis in front for the shares of its contraction.
        is_split = len(leading) > self.a.type.ndim - 2
        self.splits, self.split = (dims.fixed(batch_shape[0]), leading[0]) if is_split else (1, ix.ZERO)
        self.batch_indices = leading[is_split:]
        self.wide = array_ops.matmul_accumulator(self.a.type.dtype, self.node.result.type.dtype)
        # Integers are summed unsigned, where C lets them wrap around.
        self.dtype: np.dtype = (
            self.wide if dtypes.is_float(self.wide) else max(dtypes.unsigned(self.wide), dtypes.UINT32)
        )

    def is_contiguous_in_k(self, operand: int) -> bool:
        value = self.node.operands[operand]
        return fastest_axis(value, self.writer.fusion.producers.get) == value.type.ndim - 1 - operand

    def place_of_vector(self, extent: Dim, along_k: bool, lane: Variable) -> tuple[Index, Index]:
        """An operand's row or column, and its depth. The template's `outer` or `inner` counts vectors."""
        index, width = self.writer.index, lane.high + 1
        if along_k:
            return index("outer", extent), index("inner", self.k // width) * width + ix.of(lane)
        return index("outer", extent // width) * width + ix.of(lane), index("inner", self.k)

    def load(
        self,
        operand: int,
        outer: Index,
        k: Index,
        into: Buffer,
        slot: Index,
        lane: Variable | None,
        is_rounded: bool = False,
    ) -> Snippet:
        """Unless `is_rounded`, a 16-bit float that is computed on the way keeps a float32's bits."""
        body, value = self.writer.body(), self.node.operands[operand]
        number = body.at(value, (*self.batch_indices, *((k, outer) if operand else (outer, k))))
        if is_rounded:
            number = body.emitter.rounded(number, dtypes.storage(value.type.dtype))
        body.write(into, slot, body.emitter.cast(number, self.wide))
        return self.writer.finish(body.emitter.snippet, lane)

    def epilogue(
        self, row: Index, column: Index, sums: Buffer, slot: Index, lane: Variable | None
    ) -> Snippet:
        body, fusion = self.writer.body(), self.writer.fusion

        def intercept(element: Element) -> Register | None:
            return (
                body.read(sums, slot, element.value.type.dtype) if element.value is self.node.result else None
            )

        body.intercept = intercept
        bindings = {fusion.point: (self.batch * self.m + row) * self.n + column}
        self.writer.store_roots(body, {value: at.substitute(bindings) for value, at in fusion.roots.items()})
        return self.writer.finish(body.emitter.snippet, lane)

    @property
    def shape(self) -> dict[str, Any]:
        sizes = {"m": self.m, "n": self.n, "k": self.k, "splits": self.splits}
        return {**sizes, "split": self.split, "dtype": self.dtype}


def write_matmul(writer: KernelWriter) -> list[Step]:
    return [_on_gpu(Product(writer))]


def _choose_tile(product: Product) -> Tile:
    target, itemsize = product.writer.target, product.dtype.itemsize

    def fits(tile: Tile) -> bool:
        staged = 2 * tile.depth * (tile.rows + tile.columns + 8) * itemsize
        registers = tile.item_rows * tile.item_columns * itemsize
        is_within_limits = tile.items <= target.max_group_size and staged <= target.local_memory_bytes
        return is_within_limits and registers <= (256 if tile in GPU_TILES else 512)

    def fills_device(tile: Tile) -> bool:
        tiles = product.batches * dims.ceil_div(product.m, tile.rows) * dims.ceil_div(product.n, tile.columns)
        mostly_used = min(estimate(product.m), estimate(product.n)) > tile.rows // 2
        if tile.rows == GPU_TILES[-1].rows:
            return estimate(product.k) >= tile.depth
        return mostly_used and estimate(tiles) >= target.compute_units * (1 if tile.rows > 32 else 0.5)

    candidates = list(filter(fits, GPU_TILES))
    default = next(filter(fills_device, candidates), candidates[-1])
    area = default.rows * default.columns
    others = [
        t for t in (*GPU_TILES, *_OTHER_TILES) if fits(t) and area <= 4 * t.rows * t.columns <= 16 * area
    ]
    return product.writer.choose("tile", default, others)


def vector_width(extent: Dim, most: int) -> int:
    return next(width for width in (4, 2, 1) if width <= most and dims.divides(width, extent))


def _loader(product: Product, operand: int, tile: Tile) -> dict[str, Any]:
    """How a group fetches one operand's tile: in vectors along whichever axis is contiguous."""
    writer, name = product.writer, "ab"[operand]
    extent, span = (product.n, tile.columns) if operand else (product.m, tile.rows)
    along_k, share = product.is_contiguous_in_k(operand), span * tile.depth // tile.items
    width = vector_width(product.k if along_k else extent, min(share, 16 // product.dtype.itemsize))
    lane = ix.counter("lane", width)
    outer, k = product.place_of_vector(extent, along_k, lane)
    fetched = Buffer(f"fetched_{name}", product.dtype, share, "register")
    slot = writer.index("part", share // width) * width + ix.of(lane)
    snippet = product.load(operand, outer, k, fetched, slot, lane)
    return {
        "name": name,
        "extent": extent,
        "span": span,
        "along_k": along_k,
        "width": width,
        "parts": share // width,
        "fetch": snippet,
    }


def _on_gpu(product: Product) -> Step:
    writer, tile = product.writer, _choose_tile(product)
    run = min(tile.item_columns, 16 // product.dtype.itemsize)
    width = vector_width(product.n, run)
    lane = ix.counter("lane", width)
    sums = Buffer("sums", product.dtype, tile.item_rows * tile.item_columns, "register")
    column = writer.index("vector", product.n // width) * width + ix.of(lane)
    slot = writer.index("slot", sums.size // width) * width + ix.of(lane)
    epilogue = product.epilogue(writer.index("row", product.m), column, sums, slot, lane)
    loaders = [_loader(product, operand, tile) for operand in (0, 1)]
    down, across = dims.ceil_div(product.m, tile.rows), dims.ceil_div(product.n, tile.columns)
    chain = CHAIN * tile.slices
    has_room = sums.size * product.dtype.itemsize <= 128 and dtypes.is_float(product.dtype)
    # Half a compute unit's registers are too few for 256 work-items with over 64 sums each.
    resident = 1 if tile.rows * tile.columns * product.dtype.itemsize > 2**16 else _RESIDENT_GROUPS
    context = {"tile": tile, "run": run, "width": width, "down": down, "across": across, **product.shape}
    return writer.launch(
        "matmul",
        product.batches * down * across,
        tile.items,
        loaders=loaders,
        chain=chain if has_room and estimate(product.k) > chain else None,
        resident_groups=writer.choose(
            "resident_groups", resident, [1, 2, 3] * (writer.target.dialect == "cuda")
        ),
        needs_registers=sums.size * product.dtype.itemsize >= 128,
        epilogue=epilogue,
        **context,
    )

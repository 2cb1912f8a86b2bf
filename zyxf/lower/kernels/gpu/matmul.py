"""Tiled matmuls on a GPU without tensor cores, with the operands' loads and the epilogue fused in."""

from typing import Any, NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import estimate
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.kernels.matmul import CHAIN, Matmul, vector_width
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# CUDA is asked to leave registers for this many groups, so that one computes while another waits.
_RESIDENT_GROUPS = 2


class GroupTile(NamedTuple):
    """The rows and columns of a group's tile, the depth of a K-tile, and those of a work-item."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int
    # Parts of the group that divide the depth, for a matmul with too few tiles to fill the device.
    slices: int = 1

    @property
    def items(self) -> int:
        return self.rows // self.item_rows * (self.columns // self.item_columns) * self.slices


# Largest first. Larger ones reuse each load more; smaller ones fill the device sooner.
GPU_TILES = (
    GroupTile(128, 128, 8, 8, 8),
    GroupTile(64, 64, 16, 4, 4),
    GroupTile(32, 32, 32, 2, 2),
    GroupTile(16, 16, 128, 2, 2, slices=4),
    GroupTile(16, 16, 16, 2, 2),
)
# For many rows and few columns, as in a router or a classifier's head.
_TALL_TILE = GroupTile(64, 16, 64, 4, 4, slices=4)

# Only a tuner picks these.
_OTHER_TILES = (
    GroupTile(128, 128, 16, 8, 8),
    GroupTile(128, 256, 8, 8, 16),
    GroupTile(256, 128, 8, 16, 8),
    GroupTile(128, 128, 8, 16, 8),
    GroupTile(128, 64, 16, 8, 4),
    GroupTile(64, 128, 16, 4, 8),
    GroupTile(64, 64, 16, 8, 8),
    GroupTile(64, 32, 32, 4, 2),
    GroupTile(32, 32, 64, 2, 2, slices=2),
)


def write_matmul(writer: KernelWriter) -> list[Step]:
    return [_on_gpu(Matmul(writer))]


def _choose_tile(matmul: Matmul) -> GroupTile:
    target, itemsize = matmul.writer.target, matmul.dtype.itemsize

    def fits(tile: GroupTile) -> bool:
        staged = 2 * tile.depth * (tile.rows + tile.columns + 8) * itemsize
        registers = tile.item_rows * tile.item_columns * itemsize
        is_within_limits = tile.items <= target.max_group_size and staged <= target.local_memory_bytes
        return is_within_limits and registers <= (256 if tile in GPU_TILES else 512)

    def fills_device(tile: GroupTile) -> bool:
        tiles = matmul.batches * dims.ceil_div(matmul.m, tile.rows) * dims.ceil_div(matmul.n, tile.columns)
        mostly_used = min(estimate(matmul.m), estimate(matmul.n)) > tile.rows // 2
        if tile.rows == GPU_TILES[-1].rows:
            return estimate(matmul.k) >= tile.depth
        return mostly_used and estimate(tiles) >= target.compute_units * (1 if tile.rows > 32 else 0.5)

    candidates = list(filter(fits, GPU_TILES))
    default = next(filter(fills_device, candidates), candidates[-1])
    is_tall = estimate(matmul.batches * (matmul.m // _TALL_TILE.rows)) >= target.compute_units
    if default is GPU_TILES[-2] and is_tall and estimate(matmul.n) <= _TALL_TILE.columns and fits(_TALL_TILE):
        default = _TALL_TILE
    area = default.rows * default.columns
    others = [
        t for t in (*GPU_TILES, *_OTHER_TILES) if fits(t) and area <= 4 * t.rows * t.columns <= 16 * area
    ]
    return matmul.writer.choose("tile", default, others)


def _loader(matmul: Matmul, operand: int, tile: GroupTile) -> dict[str, Any]:
    """How a group fetches one operand's tile: in vectors along whichever axis is contiguous."""
    writer, name = matmul.writer, "ab"[operand]
    extent, span = (matmul.n, tile.columns) if operand else (matmul.m, tile.rows)
    along_k, per_item = matmul.is_contiguous_in_k(operand), span * tile.depth // tile.items
    width = vector_width(matmul.k if along_k else extent, min(per_item, 16 // matmul.dtype.itemsize))
    lane = ix.counter("lane", width)
    outer, k = matmul.place_of_vector(extent, along_k, lane)
    fetched = Buffer(f"fetched_{name}", matmul.dtype, per_item, "register")
    slot = writer.index("part", per_item // width) * width + ix.of(lane)
    snippet = matmul.load(operand, outer, k, fetched, slot, lane)
    return {
        "name": name,
        "extent": extent,
        "span": span,
        "along_k": along_k,
        "width": width,
        "parts": per_item // width,
        "fetch": snippet,
    }


def _on_gpu(matmul: Matmul) -> Step:
    writer, tile = matmul.writer, _choose_tile(matmul)
    run = min(tile.item_columns, 16 // matmul.dtype.itemsize)
    width = vector_width(matmul.n, run)
    lane = ix.counter("lane", width)
    sums = Buffer("sums", matmul.dtype, tile.item_rows * tile.item_columns, "register")
    column = writer.index("vector", matmul.n // width) * width + ix.of(lane)
    slot = writer.index("slot", sums.size // width) * width + ix.of(lane)
    epilogue = matmul.epilogue(writer.index("row", matmul.m), column, sums, slot, lane)
    loaders = [_loader(matmul, operand, tile) for operand in (0, 1)]
    down, across = dims.ceil_div(matmul.m, tile.rows), dims.ceil_div(matmul.n, tile.columns)
    chain = CHAIN * tile.slices
    has_room = sums.size * matmul.dtype.itemsize <= 128 and dtypes.is_float(matmul.dtype)
    # Half a compute unit's registers are too few for 256 work-items with over 64 sums each.
    resident = 1 if tile.rows * tile.columns * matmul.dtype.itemsize > 2**16 else _RESIDENT_GROUPS
    context = {"tile": tile, "run": run, "width": width, "down": down, "across": across, **matmul.shape}
    return writer.launch(
        "matmul_tiled",
        matmul.batches * down * across,
        tile.items,
        loaders=loaders,
        chain=chain if has_room and estimate(matmul.k) > chain else None,
        resident_groups=writer.choose(
            "resident_groups", resident, [1, 2, 3] * (writer.target.dialect == "cuda")
        ),
        needs_registers=sums.size * matmul.dtype.itemsize >= 128,
        epilogue=epilogue,
        **context,
    )

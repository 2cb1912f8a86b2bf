"""Small or thin products on the tensor cores, whose time is the wait for their operands."""

from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import estimate
from zyxf.lower.analysis.splitting import power_of_two, powers_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.kernels.matmul import Product, vector_width
from zyxf.lower.plan.steps import Step

# A warp takes this much of the depth at a time, and a work-item a quarter of that.
_CHUNK = 16
# Rows by columns, largest first.
TILES = ((32, 32), (16, 32), (32, 16), (16, 16), (16, 8))
_MOST_WARPS = 16


def _choose_tile(product: Product) -> tuple[int, int]:
    def pays(tile: tuple[int, int]) -> bool:
        rows, columns = tile
        count = product.batches * dims.ceil_div(product.m, rows) * dims.ceil_div(product.n, columns)
        mostly_used = (rows == 16 or estimate(product.m) > 16) and estimate(product.n) > columns // 2
        return mostly_used and 4 * estimate(count) >= 3 * product.writer.target.compute_units

    return product.writer.choose(
        "tile", next(filter(pays, TILES), TILES[-1]), [*TILES, (32, 8), (64, 16), (64, 32)]
    )


def _loader(product: Product, operand: int, span: int) -> dict[str, Any]:
    """A work-item holds 4 neighbouring depths of `span` / 8 neighbouring rows, or columns."""
    writer, name, count = product.writer, "ab"[operand], span // 8
    extent, along_k = product.n if operand else product.m, product.is_contiguous_in_k(operand)
    width = vector_width(product.k, 4) if along_k else vector_width(extent, count)
    lane = ix.counter("lane", width)
    outer, k = product.place_of_vector(extent, along_k, lane)
    slot = writer.index("slot", 4 * count) + ix.of(lane) * (1 if along_k else 4)
    registers = Buffer(name, dtypes.FLOAT32, 4 * count, "register")
    # The tensor cores would cut off the extra bits of a computed operand, which shrinks every product.
    fetch = product.load(operand, outer, k, registers, slot, lane, is_rounded=True)
    return {
        "name": name,
        "extent": extent,
        "count": count,
        "along_k": along_k,
        "width": width,
        "fetch": fetch,
    }


def write_direct(product: Product) -> Step:
    writer, (rows, columns) = product.writer, _choose_tile(product)
    down, across = dims.ceil_div(product.m, rows), dims.ceil_div(product.n, columns)
    groups = product.batches * down * across
    chunks = dims.ceil_div(dims.ceil_div(product.k, _CHUNK), product.splits)
    # More warps than the device holds at once would only lengthen the sum of their shares.
    room = max(32 * writer.target.compute_units // estimate(groups), 2)
    most = min(_MOST_WARPS, writer.target.max_group_size // 32)
    warps = min(power_of_two(-(-estimate(chunks) // 2)), power_of_two(room), most, 8192 // (rows * columns))
    largest = min(
        writer.target.max_group_size // 32, 8192 // (rows * columns), power_of_two(estimate(chunks))
    )
    warps = writer.choose("warps", warps, powers_of_two(1, largest))
    sums = Buffer("finished", dtypes.FLOAT32, 1, "register")
    row, column = writer.index("row", product.m), writer.index("column", product.n)
    return writer.launch(
        "tensor_direct",
        groups,
        32 * warps,
        loaders=[_loader(product, 0, rows), _loader(product, 1, columns)],
        epilogue=product.epilogue(row, column, sums, ix.ZERO, None),
        unroll=writer.choose("unroll", 4 if rows + columns <= 32 else 2, [1, 2, 4, 8]),
        rounds=product.a.type.dtype == dtypes.FLOAT32,
        **{"rows": rows, "columns": columns, "down": down, "across": across},
        **{"warps": warps, "steps": dims.ceil_div(chunks, warps), **product.shape},
    )

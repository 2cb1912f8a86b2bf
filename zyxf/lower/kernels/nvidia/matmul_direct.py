"""Small or thin matmuls on the tensor cores, whose time is the wait for their operands."""

from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import estimate
from zyxf.lower.analysis.splitting import power_of_two, powers_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.kernels.matmul import Matmul, vector_width
from zyxf.lower.kernels.nvidia.staged import OPERAND_TYPES
from zyxf.lower.plan.steps import Step
from zyxf.lower.target import MMA

# A warp takes this much of the depth at a time, and a work-item a quarter of that.
_CHUNK = 16
# Rows by columns, largest first.
TILES = ((32, 32), (16, 32), (32, 16), (16, 16), (16, 8))
_MOST_WARPS = 16
# Shared memory holds the sums of every warp.
_SUM_BYTES = 2**15


def _choose_tile(matmul: Matmul) -> tuple[int, int]:
    def pays(tile: tuple[int, int]) -> bool:
        rows, columns = tile
        count = matmul.batches * dims.ceil_div(matmul.m, rows) * dims.ceil_div(matmul.n, columns)
        mostly_used = (rows == 16 or estimate(matmul.m) > 16) and estimate(matmul.n) > columns // 2
        return mostly_used and 4 * estimate(count) >= 3 * matmul.writer.target.compute_units

    return matmul.writer.choose(
        "tile", next(filter(pays, TILES), TILES[-1]), [*TILES, (32, 8), (64, 16), (64, 32)]
    )


def _loader(matmul: Matmul, operand: int, span: int) -> dict[str, Any]:
    """A work-item holds 4 neighbouring depths of `span` / 8 neighbouring rows, or columns."""
    writer, name, count = matmul.writer, "ab"[operand], span // 8
    extent, along_k = matmul.n if operand else matmul.m, matmul.is_contiguous_in_k(operand)
    width = vector_width(matmul.k, 4) if along_k else vector_width(extent, count)
    lane = ix.counter("lane", width)
    outer, k = matmul.place_of_vector(extent, along_k, lane)
    slot = writer.index("slot", 4 * count) + ix.of(lane) * (1 if along_k else 4)
    registers = Buffer(name, matmul.dtype, 4 * count, "register")
    # The tensor cores would cut off the extra bits of a computed operand, which shrinks every product.
    fetch = matmul.load(operand, outer, k, registers, slot, lane, is_rounded=True)
    return {
        "name": name,
        "extent": extent,
        "count": count,
        "along_k": along_k,
        "width": width,
        "fetch": fetch,
    }


def write_direct(matmul: Matmul) -> Step:
    writer, (rows, columns) = matmul.writer, _choose_tile(matmul)
    down, across = dims.ceil_div(matmul.m, rows), dims.ceil_div(matmul.n, columns)
    groups = matmul.batches * down * across
    chunks = dims.ceil_div(dims.ceil_div(matmul.k, _CHUNK), matmul.split_k)
    # More warps than the device holds at once would only lengthen the sum of their parts.
    room = max(32 * writer.target.compute_units // estimate(groups), 2)
    most = min(_MOST_WARPS, writer.target.max_group_size // MMA.threads)
    fitting = _SUM_BYTES // (rows * columns * matmul.dtype.itemsize)
    warps = min(power_of_two(-(-estimate(chunks) // 2)), power_of_two(room), most, fitting)
    largest = min(writer.target.max_group_size // MMA.threads, fitting, power_of_two(estimate(chunks)))
    warps = writer.choose("warps", warps, powers_of_two(1, largest))
    sums = Buffer("finished", matmul.dtype, 1, "register")
    row, column = writer.index("row", matmul.m), writer.index("column", matmul.n)
    return writer.launch(
        "matmul_direct",
        groups,
        MMA.threads * warps,
        kind="matmul_mma_direct",
        loaders=[_loader(matmul, 0, rows), _loader(matmul, 1, columns)],
        epilogue=matmul.epilogue(row, column, sums, ix.ZERO, None),
        unroll=writer.choose("unroll", 4 if rows + columns <= 32 else 2, [1, 2, 4, 8]),
        operand_type="tf32"
        if matmul.dtype == dtypes.FLOAT32
        else OPERAND_TYPES[dtypes.storage(matmul.a.type.dtype)],
        rounds=matmul.a.type.dtype == dtypes.FLOAT32,
        **{"rows": rows, "columns": columns, "down": down, "across": across},
        **{"warps": warps, "steps": dims.ceil_div(chunks, warps), **matmul.shape},
    )

"""A CPU's kernel for a few rows times large matrices. Packing them would not pay."""

import math
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph.nodes import Value
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.kernels.matmul import epilogue_at
from zyxf.lower.kernels.thin_matmul import ThinMatmul
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# The sums of a work-item's columns stay in the first-level cache.
_MOST_SUMS = 2**12
_VECTORS = 2
_DEPTHS = 16
# Fewer multiplications than this take less time than waking another core.
_ITEM_PRODUCTS = 2**21


def write_cpu_thin_matmul(writer: KernelWriter) -> list[Step]:
    product, target = ThinMatmul(writer), writer.target
    m, k, n, width, twins = (
        product.m,
        product.k,
        sum(product.extents),
        product.reading.width,
        len(product.anchors),
    )
    vectors = writer.choose("vectors", _VECTORS, [1, 3])
    passes = -(-m // ((24 if target.vector_width == 16 else 12) // vectors))
    rows, depths = -(-m // passes), writer.choose("depths", _DEPTHS, [8, 32, 64])
    most = writer.choose("sums", _MOST_SUMS, [_MOST_SUMS // 2, 2 * _MOST_SUMS, 4 * _MOST_SUMS]) // (m * twins)
    count = dims.round_up(-(-n // most), target.compute_units)
    span = dims.fixed(dims.round_up(dims.ceil_div(n, count), vectors * width))
    lane = ix.counter("lane", width)

    def fetching(name: str, matrix: Value) -> dict[str, Any]:
        extent = matrix.type.shape[1]
        place = writer.index("inner", k), writer.index("column", extent - width + 1) + ix.of(lane)
        return product.fetching(
            matrix, place, Buffer(name, dtypes.FLOAT32, width, "register"), ix.of(lane), lane
        )

    row_width, lanes = math.gcd(k, depths, width), math.gcd(width, *product.extents)
    own = ix.counter("lane", lanes)
    finished = Buffer("finished", dtypes.FLOAT32, twins * passes * rows * span, "register")
    point = writer.index("row", m) * n + writer.index("vector", n // lanes) * lanes + ix.of(own)
    slot = writer.index("slot", m * span - lanes + 1) + ix.of(own)
    layout = product.layout(span)
    launch = writer.launch(
        "matmul_thin_vectors",
        layout["tile_starts"][-1],
        1,
        kind="matmul_thin",
        is_small=(m + 4) * k * n * twins <= _ITEM_PRODUCTS,
        parts=[[fetching(*each) for each in part] for part in product.parts()],
        fetch_rows=product.of_prologue(product.rows, "a", passes * rows * depths, row_width),
        epilogue=epilogue_at(writer, point, finished, slot, own),
        **{"width": width, "vectors": vectors, "rows": rows, "passes": passes, "depths": depths},
        **{"row_width": row_width, "lanes": lanes, **layout},
    )
    return [launch]

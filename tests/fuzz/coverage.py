"""What a run has reached, and what it has not."""

from zyxf.graph import dtypes
from zyxf.graph.equivalence import EITHER
from zyxf.graph.nodes import PRIMITIVES
from zyxf.graph.quantised import DEQUANTISE
from zyxf.lower.target import WGMMA

_EVERYWHERE = {"elementwise_rows", "cumulative_lines", "sort_merge", "user", "convolution_direct"}
_EVERYWHERE |= {f"matrix_{name}" for name in ("cholesky", "lu", "qr", "solve", "eigh", "svd")}
_EVERYWHERE |= {"segment_sum"}
_CPU = {"transpose_blocks", "reduce_rows", "reduce_columns", "matmul_panels", "sort_insertion", "sequence"}
_CPU |= {"sort_radix", "select_insertion", "select_radix", "scatter_blocks", "fft_vectors"}
_CPU |= {"matmul_thin_vectors", "attention_chunks_vectors"}
_GPU = {
    "elementwise",
    "horizontal",
    "transpose",
    "reduce",
    "matmul_tiled",
    "matmul_thin",
    "attention_chunks",
    "cumulative_rows",
    "sort_bitonic",
    "sort_radix_pass",
    "scatter_atomic",
    "run_totals",
    "fft_groups",
    "panel_lu",
    "panel_qr",
    "group_loop",
    "group_progress",
}
_TENSOR_CORES = {"matmul_direct", "matmul_staged", "flash_attention"}


def templates_of(target):
    if not target.is_gpu:
        return _EVERYWHERE | _CPU
    templates = _EVERYWHERE | _GPU | (_TENSOR_CORES if target.matrix_unit else {"flash_attention_portable"})
    if target.has_cusolver:
        # There they take only batches of matrices that are larger than the fuzzer draws.
        templates -= {"panel_lu", "panel_qr"}
    return templates | ({"matmul_tma", "flash_attention_tma"} if target.matrix_unit == WGMMA else set())


def names_in(reached, category):
    return {name: count for (kind, name), count in sorted(reached.items()) if kind == category}


def summary(reached, target):
    wanted = {
        "primitives": {*PRIMITIVES, DEQUANTISE.name, EITHER.name},
        "dtypes": set(map(str, dtypes.NUMERIC)),
        "templates": templates_of(target),
        "knobs": set(),
    }
    lines = []
    for category, names in wanted.items():
        counts = names_in(reached, category)
        lines.append(f"{category} reached: {', '.join(f'{name} {count}' for name, count in counts.items())}")
        if names:
            lines.append(f"{category} NOT reached: {', '.join(sorted(names - set(counts))) or 'none'}")
    if shares := names_in(reached, "compared"):
        total = sum(shares.values())
        lines.append("results compared: " + ", ".join(f"{n / total:.1%} {how}" for how, n in shares.items()))
    return "\n".join(lines)

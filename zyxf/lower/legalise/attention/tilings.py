"""Chooses the template of flash attention, and each pass's tiles and use of local memory."""

from typing import NamedTuple

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph.attention import ATTENTION
from zyxf.graph.calls import body_of
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Node, all_nodes
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.matmul_shapes import allows_tensor_cores, precision_as_written
from zyxf.lower.analysis.splitting import power_of_two
from zyxf.lower.choices import Knobs
from zyxf.lower.rewrite.packing import line_width
from zyxf.lower.target import WGMMA, Target

PORTABLE, STAGED, TMA = "flash_attention_portable", "flash_attention", "flash_attention_tma"
OUTPUT, ALL_GRADIENTS = ("output",), ("queries", "keys", "values")
# Every tile of a gradient's queries divides this.
STATISTICS_ROWS = 128
# Without tensor cores, a group of 256 keeps as many tokens as it streams.
PORTABLE_GROUP = 256
_PORTABLE_LOCAL_BYTES = 27 * 1024
_MOST_HEAD_BYTES, _WIDEST_PORTABLE_HEAD = 512, 128
# The features of the gradients that a work-item has registers for.
_MOST_SUMMED_FEATURES = 256
_FEWEST_TOKENS, _FEWEST_TMA_TOKENS = 16, 128
_LONG_TOKENS = 2048
_ALIGNMENT, _BARRIER_BYTES = 1024, 256
# The heads that run together are as many as keep their streamed tokens within this much of the L2 cache.
_CACHED_BYTES = 2**25


class Tiling(NamedTuple):
    """A group keeps `own` tokens of one side, and streams those of the other past them, a tile at a time."""

    template: str
    own: int
    streamed: int = 64
    # The rest is for tensor cores. The features of keys and of values are rounded up to whole lines.
    key_width: int = 0
    value_width: int = 0
    itemsize: int = 0
    stages: int = 0
    # The groups that CUDA is asked to leave registers for.
    resident_groups: int | None = None
    # Only the TMA's template has these.
    band_heads: int = 1
    takes_turns: bool = False
    adders: int = 0

    def regions(self, makes: tuple[str, ...]) -> dict[str, int]:
        """The bytes of each part of local memory, in order."""
        widths = self.key_width + self.value_width
        keeps_both = "queries" in makes or "keys" in makes
        regions = {
            "own": self.own * (widths if keeps_both else self.key_width) * self.itemsize,
            "ring": self.stages * self.streamed * widths * self.itemsize,
        }
        if self.template != TMA:
            return regions
        if makes == ALL_GRADIENTS:
            regions["slope_tiles"] = 2 * self.own * self.streamed * self.itemsize
            regions["terms"] = 4 * self.streamed * self.key_width
        regions["staging"] = self.own * 128
        if owns_keys(makes):
            regions["statistics_tiles"] = self.stages * self.streamed * 16
        return regions | {"barriers": _BARRIER_BYTES}

    def local_bytes(self, makes: tuple[str, ...]) -> int:
        return sum(self.regions(makes).values()) + _ALIGNMENT


def owns_keys(makes: tuple[str, ...]) -> bool:
    return "keys" in makes or "values" in makes


def choose_passes(
    node: Node, q: ArrayType, v: ArrayType, target: Target, knobs: Knobs
) -> dict[tuple[str, ...], Tiling]:
    """What each pass makes, with its tiling. Empty if plain matmuls must serve, or would be faster."""
    score, is_forward = ATTENTION.params(node)["score"], node.primitive is ATTENTION
    if not (
        target.is_gpu
        and all(dims.is_fixed_within(x.shape[-1], _MOST_HEAD_BYTES // v.dtype.itemsize) for x in (q, v))
        and all(type.dtype.itemsize <= 4 for type in (score.input_types[0], *score.output_types))
        and (is_forward or node.operands[-1].type.dtype == v.dtype)
        and min(estimate(q.shape[-2]), estimate(v.shape[-2])) >= _FEWEST_TOKENS
    ):
        return {}
    widths = [max(power_of_two(dims.fixed(x.shape[-1])), line_width(v.dtype)) for x in (q, v)]
    streams = [("keys", "values")] if sum(widths) <= _MOST_SUMMED_FEATURES else [("keys",), ("values",)]
    passes: list[tuple[str, ...]] = [OUTPUT] if is_forward else [("queries",), *streams]
    products = (n for n in all_nodes(body_of(node)) if n.primitive is array_ops.MATMUL)
    precisions = set(map(precision_as_written, products))
    if all(allows_tensor_cores(v.dtype, v.dtype, precision, target) for precision in precisions):
        if _suits_tma(node, q, v, target) and knobs.choose("persistent", True, [False]):
            can_join = not is_forward and widths[1] <= widths[0] <= 128
            passes = [ALL_GRADIENTS] if can_join and knobs.choose("one_pass", True, [False]) else passes
            return {makes: _tma_tiling(makes, q, v, target, knobs) for makes in passes}
        blank = Tiling(STAGED, 64, 64, widths[0], widths[1], v.dtype.itemsize)
        if all(_with_stages(blank, makes, target) for makes in passes):
            return {makes: _staged_tiling(makes, blank, target, knobs) for makes in passes}
        # Separate matmuls on the tensor cores beat fused ones without, while their scores fit in memory.
        if 32 * estimate(dims.product(q.shape[:-1]) * v.shape[-2]) < target.largest_allocation:
            return {}
    has_room = target.max_group_size >= PORTABLE_GROUP and target.local_memory_bytes >= _PORTABLE_LOCAL_BYTES
    is_narrow = max(widths) <= _WIDEST_PORTABLE_HEAD
    return dict.fromkeys(passes, Tiling(PORTABLE, 64)) if has_room and is_narrow else {}


def _with_stages(tiling: Tiling, makes: tuple[str, ...], target: Target) -> list[Tiling]:
    """With each number of stages that fits, the fewest first."""
    deeper = (tiling._replace(stages=stages) for stages in (1, 2, 3, 4))
    return [each for each in deeper if each.local_bytes(makes) <= target.dynamic_local_bytes]


def _choose_stages(tiling: Tiling, makes: tuple[str, ...], most: int, target: Target, knobs: Knobs) -> Tiling:
    fitting = [each.stages for each in _with_stages(tiling, makes, target)]
    return tiling._replace(stages=knobs.choose(f"{makes[0]}_stages", min(fitting[-1], most), fitting[1:]))


def _staged_tiling(makes: tuple[str, ...], blank: Tiling, target: Target, knobs: Knobs) -> Tiling:
    is_narrow = (blank.key_width + blank.value_width) * blank.itemsize <= 256
    fitting = [own for own in (64, 128) if _with_stages(blank._replace(own=own), makes, target)]
    # A gradient takes so many registers that only small groups can share a compute unit. With wgmma, those
    # overlap better anyway, as long as several fit.
    is_small = makes != OUTPUT or (is_narrow and target.matrix_unit == WGMMA)
    own = knobs.choose(f"{makes[0]}_tokens", 64 if is_small else fitting[-1], fitting)
    tiling = _choose_stages(blank._replace(own=own), makes, 3 if is_narrow else 2, target, knobs)
    resident = min(3 if makes == ("queries",) else 2, 256 // own) if tiling.stages == 3 else None
    others = range(1, 256 // own + 1) if target.dialect == "cuda" else ()
    return tiling._replace(resident_groups=knobs.choose(f"{makes[0]}_groups", resident, others))


def _suits_tma(node: Node, q: ArrayType, v: ArrayType, target: Target) -> bool:
    return (
        target.matrix_unit == WGMMA
        and v.dtype in (dtypes.BFLOAT16, dtypes.FLOAT16)
        and node.results[0].type.dtype == v.dtype
        and all(isinstance(dim, int) for dim in (*q.shape, *v.shape))
        and min(estimate(q.shape[-2]), estimate(v.shape[-2])) >= _FEWEST_TMA_TOKENS
    )


def _tma_tiling(makes: tuple[str, ...], q: ArrayType, v: ArrayType, target: Target, knobs: Knobs) -> Tiling:
    keys, values = (dims.fixed(dims.round_up(x.shape[-1], 64)) for x in (q, v))
    name, widest, own = "all" if makes == ALL_GRADIENTS else makes[0], max(keys, values), 128
    if makes == ALL_GRADIENTS:
        # Each warpgroup computes 64 x 64 of a tile's terms for the queries.
        lengths = [2 * 64 * 64 // keys]
    elif makes == OUTPUT:
        # A narrow head's softmax takes as long as its matmuls, and a third warpgroup hides more of it.
        is_long = widest == 64 and estimate(q.shape[-2]) >= _LONG_TOKENS
        own = knobs.choose("output_tokens", 192 if is_long else 128, [128, 192] if widest == 64 else [])
        lengths = [128, 64] if widest <= 128 else [64]
    elif makes == ("values",) or widest <= 192:
        lengths = [128, 64] if widest == 64 else [64]
    else:
        lengths = [32, 64]
    streamed = knobs.choose(f"{name}_streamed", lengths[0], lengths)
    token_bytes = 2 * (keys + values) + 4 * keys * (makes == ALL_GRADIENTS)
    heads = _CACHED_BYTES // (estimate((q if owns_keys(makes) else v).shape[-2]) * token_bytes)
    tiling = Tiling(
        TMA,
        *(own, streamed, keys, values, 2),
        resident_groups=1,
        band_heads=knobs.choose(f"{name}_band", max(heads, 1), [max(heads // 2, 1), 2 * heads + 1]),
        takes_turns=knobs.choose(f"{name}_turns", makes == OUTPUT, [False, True]),
        adders=knobs.choose("adders", 2, [1, 3]) if makes == ALL_GRADIENTS else 0,
    )
    return _choose_stages(tiling, makes, 2 if widest > 64 else 3, target, knobs)

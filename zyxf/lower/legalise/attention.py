"""Lowers attention to flash attention on a GPU: kernels with an online softmax, which store no scores."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.attention import ATTENTION, ATTENTION_GRADIENTS
from zyxf.graph.calls import body_of
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Node, Value, all_nodes
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.matmul_shapes import allows_tensor_cores, precision_as_written
from zyxf.lower.analysis.primitives import ATTENTION_PASS, AttentionPassParams
from zyxf.lower.analysis.splitting import power_of_two
from zyxf.lower.legalise.attention_masks import live_scores, tile_ranges
from zyxf.lower.rewrite.inlining import Inliner, TargetedInliner
from zyxf.lower.rewrite.packing import copy_width, line_width, packed
from zyxf.lower.target import WGMMA, Target

# A group keeps some tokens of one side, and streams those of the other past them, this many at a time.
STREAMED_TOKENS = 64
# A gradient takes so many registers that only small groups can share a compute unit.
OWN_TOKENS = {"output": 128, "queries": 64, "keys": 64}
# With narrow heads, CUDA is asked to leave registers for this many groups.
_RESIDENT_GROUPS = {"output": 2, "queries": 3, "keys": 2}
# Without tensor cores, a group of 256 keeps as many tokens as it streams.
PORTABLE_GROUP = 256
_PORTABLE_LOCAL_BYTES = 27 * 1024
_WIDEST_HEAD = 128
_FEWEST_TOKENS = 16


class Staging(NamedTuple):
    """The features of keys and of values, rounded up to 1, 2 or 4 lines, and the stages of the stream."""

    key_width: int
    value_width: int
    itemsize: int
    own_bytes: int
    stages: int

    @staticmethod
    def of(k: ArrayType, v: ArrayType, role: str, own_tokens: int, target: Target) -> "Staging | None":
        keys, values = (max(power_of_two(dims.fixed(x.shape[-1])), line_width(v.dtype)) for x in (k, v))
        itemsize = v.dtype.itemsize
        own = own_tokens * (keys if role == "output" else keys + values) * itemsize
        most = 3 if (keys + values) * itemsize <= 256 else 2
        options = (Staging(keys, values, itemsize, own, stages) for stages in range(most, 0, -1))
        return next((option for option in options if option.local_bytes <= target.dynamic_local_bytes), None)

    @property
    def stage_bytes(self) -> int:
        return STREAMED_TOKENS * (self.key_width + self.value_width) * self.itemsize

    @property
    def local_bytes(self) -> int:
        return self.own_bytes + self.stages * self.stage_bytes + 1024


def lower_attention(graph: TargetedInliner, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    is_forward, target = node.primitive is ATTENTION, graph.target
    q, k, v, *extras = operands if is_forward else operands[3:-1]
    template = (
        _template(q.type, v.type, node, target)
        if is_forward or node.primitive is ATTENTION_GRADIENTS
        else None
    )
    if template is None:
        return graph.inline(body_of(node), operands)
    composite = ATTENTION.params(node)
    score = Inliner().rebuild(composite["score"])
    graphs = {"score": score} | ({} if is_forward else {"slope": Inliner().rebuild(composite["slope"])})
    live = live_scores(graph, score, extras)

    def whole_vectors(x: Value) -> Value:
        return packed(graph, x, x.type.ndim - 1)

    def run(
        role: str, matrices: Sequence[Value], statistics: Sequence[Value], *leading: Value
    ) -> list[Value]:
        """Features are padded with zeros for the kernel, and its `matrices` of results cut back."""
        widths = [matrix.type.shape[-1] for matrix in matrices]
        types = [
            x.type.with_shape((*x.type.shape[:-1], dims.round_up(w, copy_width(v.type.dtype))))
            for x, w in zip(matrices, widths)
        ]
        shape = (
            _shape(graph, k.type, v.type, role) if template == "flash_attention" else {"own": STREAMED_TOKENS}
        )
        inputs = [
            tile_ranges(graph, live, q.type, k.type, (shape["own"], STREAMED_TOKENS), role == "keys"),
            *leading,
            *map(whole_vectors, (q, k, v)),
            *extras,
        ]
        params = {
            **graphs,
            "condition": live and live.condition,
            "template": template,
            **shape,
            "role": role,
            "types": (*types, *(x.type for x in statistics)),
        }
        results = graph.add(ATTENTION_PASS, inputs, cast(AttentionPassParams, params))
        return [graph.sliced(x, x.type.ndim - 1, 0, w) for x, w in zip(results, widths)] + [
            *results[len(widths) :]
        ]

    if is_forward:
        return run("output", node.results[:1], node.results[1:])
    (output, peak, total), cotangent = operands[:3], operands[-1]
    leading = _statistics(graph, output, peak, total, cotangent), whole_vectors(cotangent)
    return run("queries", node.results[:1], (), *leading) + run("keys", node.results[1:], (), *leading)


def _shape(graph: TargetedInliner, k: ArrayType, v: ArrayType, role: str) -> dict[str, Any]:
    """The tokens that a group keeps, its stages, and the groups that CUDA is asked to leave registers for."""
    choose, target = graph.knobs.choose, graph.target
    fitting = [own for own in (64, 128) if Staging.of(k, v, role, own, target)]
    # With wgmma, small groups overlap better, as long as several fit on a compute unit.
    is_narrow = (
        target.matrix_unit == WGMMA and v.dtype.itemsize == 2 and estimate(k.shape[-1] + v.shape[-1]) <= 128
    )
    own = choose(f"{role}_tokens", 64 if is_narrow else OWN_TOKENS[role], fitting)
    staging = Staging.of(k, v, role, own, target)
    assert staging is not None
    others = [n for n in (2, 3, 4) if staging._replace(stages=n).local_bytes <= target.dynamic_local_bytes]
    resident = min(_RESIDENT_GROUPS[role], 256 // own) if staging.stages == 3 else None
    return {
        "own": own,
        "staging": staging._replace(stages=choose(f"{role}_stages", staging.stages, others)),
        "resident_groups": choose(
            f"{role}_groups", resident, range(1, 256 // own + 1) if target.dialect == "cuda" else ()
        ),
    }


def _template(q: ArrayType, v: ArrayType, node: Node, target: Target) -> str | None:
    """None if the plain matmuls and softmax must serve, or would be faster."""
    score, is_forward = ATTENTION.params(node)["score"], node.primitive is ATTENTION
    if not (
        target.is_gpu
        and all(dims.is_fixed_within(x.shape[-1], _WIDEST_HEAD) for x in (q, v))
        and all(type.dtype.itemsize <= 4 for type in (score.input_types[0], *score.output_types))
        and (is_forward or node.operands[-1].type.dtype == v.dtype)
        and min(estimate(q.shape[-2]), estimate(v.shape[-2])) >= _FEWEST_TOKENS
    ):
        return None
    products = (n for n in all_nodes(body_of(node)) if n.primitive is array_ops.MATMUL)
    precisions = set(map(precision_as_written, products))
    if all(allows_tensor_cores(v.dtype, v.dtype, precision, target) for precision in precisions):
        role = "output" if is_forward else "keys"
        if Staging.of(q, v, role, OWN_TOKENS[role], target):
            return "flash_attention"
        # Separate matmuls on the tensor cores beat fused ones without, while their scores fit in memory.
        if 32 * estimate(dims.product(q.shape[:-1]) * v.shape[-2]) < target.largest_allocation:
            return None
    has_room = target.max_group_size >= PORTABLE_GROUP and target.local_memory_bytes >= _PORTABLE_LOCAL_BYTES
    return "flash_attention_portable" if has_room else None


def _statistics(graph: Inliner, output: Value, peak: Value, total: Value, cotangent: Value) -> Value:
    """For each query, in whole tiles: its peak, -log2 of its total, and its weights' mean cotangent."""
    last = peak.type.ndim
    products = graph.emit(
        scalar.MUL, graph.cast(output, dtypes.FLOAT32), graph.cast(cotangent, dtypes.FLOAT32)
    )
    mean = graph.emit(array_ops.REDUCE, products, op=scalar.ADD, axes=(last,))
    shrinking = graph.emit(
        scalar.MUL, graph.emit(scalar.LOG, total), graph.full(-1 / math.log(2), dtypes.FLOAT32)
    )
    columns = peak, shrinking, mean, mean
    table = graph.emit(
        prim.CONCATENATE, *(graph.reshape(x, (*peak.type.shape, 1)) for x in columns), axis=last
    )
    return graph.padded(table, last - 1, 0, dims.round_up(peak.type.shape[-1], STREAMED_TOKENS), 0)

"""How transforms pass through a jitted function, so that it stays compiled."""

from collections.abc import Sequence
from typing import Any

from zyxf.core.array import Array
from zyxf.core.tracing import Closed
from zyxf.graph.calls import JIT, JitParams
from zyxf.graph.collectives import Collective
from zyxf.graph.dims import Dim, named
from zyxf.graph.lists import presence, present, selected, spread
from zyxf.graph.nodes import Graph, Node, all_nodes
from zyxf.transforms.interpreters.batching import MaybeBatched, batch_graph
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, jvp_graph, pair_up
from zyxf.transforms.interpreters.partial_eval import (
    LinearTrace,
    merge,
    partial_eval_graph,
)
from zyxf.transforms.interpreters.transpose import transpose_graph
from zyxf.transforms.staging.jit import call_closed


def _call_like(params: JitParams, closed: Closed, arguments: Sequence[Array]) -> list[Array]:
    """Call another graph with the same sizes and options."""
    return call_closed(closed, arguments, params.get("sizes", ()), params.get("autotune"))


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    closed, nonzero = jvp_graph(JIT.params(node)["body"], presence(tangents))
    return pair_up(_call_like(JIT.params(node), closed, primals + present(tangents)), nonzero)


def _partial_eval(trace: LinearTrace, operands: Sequence[Array], params: JitParams) -> list[Array]:
    unknown = tuple(map(trace.owns, operands))
    parts = partial_eval_graph(params["body"], unknown)
    known = [operand for operand in operands if not trace.owns(operand)]
    results = _call_like(params, parts.known, known)
    count = parts.unknown_outputs.count(False)
    residuals = parts.residuals([*parts.known.captures, *known], results[count:])
    linear = trace.record_whole(
        JIT, residuals + selected(operands, unknown), {**params, "body": parts.linear}
    )
    return merge(parts.unknown_outputs, results[:count], linear)


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    linear = tuple(operand is None for operand in operands)
    closed, nonzero = transpose_graph(JIT.params(node)["body"], linear, presence(cotangents))
    arguments = present(operands) + present(cotangents)
    return spread(_call_like(JIT.params(node), closed, arguments), nonzero)


def _has_collective(body: Graph) -> bool:
    return any(isinstance(node.primitive, Collective) for node in all_nodes(body))


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    sizes = JIT.params(node).get("sizes", ())
    # The batch size is one more dynamic size, unless a collective may have been traced with it.
    if sizes and isinstance(size, int) and not _has_collective(JIT.params(node)["body"]):
        name = f"mapped{len(sizes)}"
        while name in dict(sizes):
            name += "_"
        sizes, size = (*sizes, (name, size)), named(name, None)
    closed, batched = batch_graph(JIT.params(node)["body"], tuple(x.batched for x in operands), size)
    return list(
        map(
            MaybeBatched,
            call_closed(closed, [x.array for x in operands], sizes, JIT.params(node).get("autotune")),
            batched,
        )
    )


define_rules(JIT, jvp=_jvp, partial_eval=_partial_eval, transpose=_transpose, batch=_batch)

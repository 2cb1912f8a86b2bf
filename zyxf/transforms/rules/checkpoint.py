"""How transforms pass through a checkpoint, and how reverse mode recomputes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zyxf.core.array import Array
from zyxf.core.tracing import Closed, replay
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.calls import CHECKPOINT, NAMED, CheckpointParams, Policy
from zyxf.graph.dims import Dim
from zyxf.graph.lists import presence, present, selected, spread
from zyxf.graph.nodes import Graph, Node, Value, remove_dead_nodes, subgraphs, used_values
from zyxf.transforms.autodiff.checkpoint import call_checkpoint, named
from zyxf.transforms.effects.barrier import barrier
from zyxf.transforms.effects.callbacks import is_io_callback
from zyxf.transforms.interpreters.batching import MaybeBatched, batch_graph
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, jvp_graph, pair_up
from zyxf.transforms.interpreters.partial_eval import (
    LinearTrace,
    PartialEval,
    merge,
    partial_eval_graph,
)
from zyxf.transforms.interpreters.transpose import transpose_graph


def _call_like(node: Node, closed: Closed, arguments: Sequence[Array]) -> list[Array]:
    return call_checkpoint(
        closed, arguments, CHECKPOINT.params(node)["policy"], CHECKPOINT.params(node)["prevent_cse"]
    )


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    closed, nonzero = jvp_graph(CHECKPOINT.params(node)["body"], presence(tangents))
    return pair_up(_call_like(node, closed, primals + present(tangents)), nonzero)


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    closed, batched = batch_graph(CHECKPOINT.params(node)["body"], tuple(x.batched for x in operands), size)
    return list(map(MaybeBatched, _call_like(node, closed, [x.array for x in operands]), batched))


class _Passes(NamedTuple):
    # From the known inputs to the known outputs, then the values that are kept.
    forward: Graph
    # From the kept values and the unknown inputs to the unknown outputs, by way of the residuals.
    linear: Graph


def _passes(parts: PartialEval, policy: Policy) -> _Passes:
    """Rematerialisation: move the work that makes the residuals from the known part to the linear part."""
    known, count = parts.known.graph, parts.unknown_outputs.count(False)
    residuals = parts.residuals(known.inputs, known.outputs[count:])
    saveable = [*known.inputs, *(v for node in known.nodes if policy.saves(node) for v in node.results)]
    repeatable = tuple(node for node in known.nodes if not policy.saves(node))
    again = remove_dead_nodes(Graph((), repeatable, tuple(residuals)))
    _refuse_io(again)
    needed = used_values(again)
    kept = tuple(value for value in saveable if value in needed)

    builder = GraphBuilder()
    saved = [Value(value.type) for value in kept]
    tangents = [Value(type) for type in parts.linear.input_types[len(residuals) :]]
    recomputed = builder.inline(Graph(kept, again.nodes, again.outputs), saved)
    linear = builder.finish(saved + tangents, builder.inline(parts.linear, recomputed + tangents))
    return _Passes(remove_dead_nodes(Graph(known.inputs, known.nodes, known.outputs[:count] + kept)), linear)


def _refuse_io(graph: Graph) -> None:
    pending = [graph]
    while pending:
        for node in pending.pop().nodes:
            if is_io_callback(node):
                raise NotImplementedError(
                    f"Reverse mode runs a checkpoint twice, which would repeat the io_callback at "
                    f"{node.source}. Move it out of the checkpoint, or use debug.callback."
                )
            pending += [body for body in subgraphs(node.params) if body.has_effect]


def _partial_eval(trace: LinearTrace, operands: Sequence[Array], params: CheckpointParams) -> list[Array]:
    unknown = tuple(map(trace.owns, operands))
    parts = partial_eval_graph(params["body"], unknown)
    forward, linear = _passes(parts, params["policy"])
    results = replay(forward, [*parts.known.captures, *(x for x in operands if not trace.owns(x))])
    count = parts.unknown_outputs.count(False)
    linear_operands = results[count:] + selected(operands, unknown)
    changes = trace.record_whole(CHECKPOINT, linear_operands, {**params, "body": linear})
    return merge(parts.unknown_outputs, results[:count], changes)


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    linear = tuple(operand is None for operand in operands)
    closed, nonzero = transpose_graph(CHECKPOINT.params(node)["body"], linear, presence(cotangents))
    arguments = present(operands) + present(cotangents)
    if CHECKPOINT.params(node)["prevent_cse"]:
        # It keeps the second run from being merged with the first, or from starting too early.
        arguments = barrier(arguments)
    return spread(_call_like(node, closed, arguments), nonzero)


define_rules(CHECKPOINT, jvp=_jvp, partial_eval=_partial_eval, transpose=_transpose, batch=_batch)


def _named_like(node: Node, array: Array) -> Array:
    return named(array, NAMED.params(node)["name"])


define_rules(
    NAMED,
    # The name stays with the primal.
    jvp=lambda node, primals, tangents: [Dual(_named_like(node, primals[0]), tangents[0])],
    partial_eval=lambda trace, operands, params: list(operands),
    batch=lambda node, operands, size: [MaybeBatched(_named_like(node, operands[0].array), True)],
)

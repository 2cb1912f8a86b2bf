"""Forward-mode differentiation of graphs and of functions on flat lists of arrays."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import Closed, FlatFunction, Tracer, interpret, reapply, trace_body
from zyxf.core.uses import NotConcrete
from zyxf.graph import dtypes
from zyxf.graph.lists import presence, present, selected, spread
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.patterns import registry
from zyxf.graph.patterns.attention import is_zero, recognise_attention
from zyxf.graph.patterns.matching import recognise_patterns
from zyxf.graph.types import ArrayType
from zyxf.transforms.arguments import memoised
from zyxf.transforms.interpreters.enclosing import recognise_within
from zyxf.transforms.interpreters.recording import RecordingTrace
from zyxf.transforms.interpreters.rule_table import RuleTable

# None is a tangent, or a cotangent, that is known to be zero.
Tangent = Array | None


class Dual(NamedTuple):
    primal: Array
    tangent: Tangent = None


# A rule takes a node, its primal operands and their tangents, at least one of which is not None.
JvpRule = Callable[[Node, list[Array], list[Tangent]], Sequence[Dual]]
JVP_RULES: RuleTable[JvpRule] = RuleTable("jvp")


def tangent_type(type: ArrayType) -> ArrayType:
    return type if dtypes.is_inexact(type.dtype) else ArrayType(type.shape, dtypes.FLOAT0)


def or_zeros(tangent: Tangent, type: ArrayType) -> Array:
    return ops.zeros(tangent_type(type)) if tangent is None else tangent


def add_tangents(*tangents: Tangent) -> Tangent:
    total = None
    for tangent in present(tangents):
        total = tangent if total is None else ops.add(total, tangent)
    return total


def _step(node: Node, operands: list[Dual]) -> Sequence[Dual]:
    primals, tangents = [dual.primal for dual in operands], [dual.tangent for dual in operands]
    if not present(tangents) or not any(dtypes.is_inexact(result.type.dtype) for result in node.results):
        return [Dual(result) for result in reapply(node, primals)]
    return JVP_RULES[node.primitive](node, primals, tangents)


class JvpTrace(RecordingTrace[Dual]):
    def array_for(self, meaning: Dual) -> Array:
        return meaning.primal if meaning.tangent is None else self.argument(meaning.primal._type, meaning)

    def prepare(self, graph: Graph) -> Graph:
        if self.body is None:
            return graph
        graph, outer_tracers = recognise_within(self.body, graph, self.captures)
        self._meanings.update({tracer._value: Dual(tracer) for tracer in outer_tracers})
        outer = {
            v: x._value for v, x in self.captures.items() if isinstance(x, Tracer) and x._trace is self.body
        }
        zeros = {value for value, there in outer.items() if is_zero(there, self.body.builder.producers)}
        return recognise_attention(graph, zeros=zeros)

    def lower_value(self, value: Value, loses_derivative: bool) -> Array:
        primal, tangent = self.meaning(value)
        if tangent is not None and loses_derivative:
            raise NotConcrete(
                f"it is being differentiated by {self.name}, and its derivative would be lost. "
                "Compute with zyxf.numpy, or apply zyxf.lax.stop_gradient to it first."
            )
        return primal


def jvp_flat(function: FlatFunction, arguments: Sequence[Dual], name: str) -> list[Dual]:
    with JvpTrace(name, Dual, _step) as trace:
        return trace.finish(function(*map(trace.array_for, arguments)))


def jvp_replay(graph: Graph, arguments: Sequence[Dual]) -> list[Dual]:
    graph = recognise_patterns(graph, registry.active(), for_derivatives=True)
    return jvp_nodes(recognise_attention(graph), arguments)


def jvp_nodes(graph: Graph, arguments: Sequence[Dual]) -> list[Dual]:
    """Differentiate each node as it is written."""
    return interpret(graph, dict(zip(graph.inputs, arguments, strict=True)), _step)


class JvpGraph(NamedTuple):
    """Takes every primal, then the tangents that are not zero, and returns the same of the outputs."""

    closed: Closed
    nonzero_outputs: tuple[bool, ...]


def jvp_graph(graph: Graph, nonzero: tuple[bool, ...], forced: tuple[bool, ...] | None = None) -> JvpGraph:
    """The derivative of `graph`. Outputs that are `forced` get a tangent even if it is zero."""

    def derive() -> JvpGraph:
        nonzero_outputs: list[bool] = []

        def joint(*arguments: Array) -> list[Array]:
            primals, tangents = arguments[: len(nonzero)], spread(arguments[len(nonzero) :], nonzero)
            duals = jvp_replay(graph, list(map(Dual, primals, tangents)))
            flags = forced or [False] * len(duals)
            results = [or_zeros(t, p._type) if flag else t for (p, t), flag in zip(duals, flags)]
            nonzero_outputs.extend(presence(results))
            return [dual.primal for dual in duals] + present(results)

        closed = trace_body(joint, graph.input_types + selected(graph.input_types, nonzero), "jvp")
        return JvpGraph(closed, tuple(nonzero_outputs))

    return memoised(graph, ("jvp", nonzero, forced), derive)


def pair_up(results: Sequence[Array], nonzero: Sequence[bool]) -> list[Dual]:
    """Duals from every primal followed by the tangents that are not zero."""
    return list(map(Dual, results[: len(nonzero)], spread(results[len(nonzero) :], nonzero)))


def called_through(
    call: Callable[..., Sequence[Array]],
    rule: Callable[[Sequence[Array], Sequence[Tangent]], Sequence[Dual]],
    primals: Sequence[Array],
    tangents: Sequence[Tangent],
) -> list[Dual]:
    """`rule(primals, tangents)`, by way of `call(function, *arrays)`, which takes only arrays."""
    count, nonzero = len(primals), list[bool]()

    def flat(*arrays: Array) -> list[Array]:
        duals = rule(arrays[:count], spread(arrays[count:], presence(tangents)))
        nonzero.extend(dual.tangent is not None for dual in duals)
        return [dual.primal for dual in duals] + present([dual.tangent for dual in duals])

    return pair_up(call(flat, *primals, *present(tangents)), nonzero)

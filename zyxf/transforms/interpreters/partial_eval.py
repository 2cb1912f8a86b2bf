"""Partial evaluation, the first half of reverse mode: separates a computation's linear part from the rest."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from zyxf.core.array import Array
from zyxf.core.manual import each_devices_own
from zyxf.core.tracing import (
    BodyTrace,
    Closed,
    FlatFunction,
    Trace,
    Tracer,
    replay,
)
from zyxf.core.uses import NotConcrete
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.calls import CallParams
from zyxf.graph.lists import selected
from zyxf.graph.nodes import Graph, Primitive, Value
from zyxf.graph.splits import MeshType
from zyxf.transforms.arguments import memoised
from zyxf.transforms.interpreters.jvp import Dual, jvp_flat, or_zeros, tangent_type

# A rule runs the known part of a node with a nested graph, and records the rest in the trace.
PartialEvalRule = Callable[["LinearTrace", Sequence[Array], Any], list[Array]]
PARTIAL_EVAL_RULES: dict[Primitive, PartialEvalRule] = {}

_FREE_TO_REDO = frozenset({prim.CONSTANT, prim.IOTA, prim.BROADCAST, prim.RESHAPE, prim.TRANSPOSE})
_REDO_DEPTH = 4


class LinearTrace(Trace):
    """Records only what depends on its inputs, the tangents. What it captures are the residuals."""

    def record(
        self, primitive: Primitive, operands: Sequence[Array], params: Mapping[str, Any]
    ) -> list[Array]:
        if primitive in PARTIAL_EVAL_RULES:
            return PARTIAL_EVAL_RULES[primitive](self, operands, params)
        return self.record_whole(primitive, operands, params)

    def record_whole(
        self, primitive: Primitive, operands: Sequence[Array], params: Mapping[str, Any]
    ) -> list[Array]:
        return super().record(primitive, operands, params)

    def value_of(self, array: Array, depth: int = 0) -> Value:
        """Repeats cheap nodes such as broadcasts in the linear part, so that residuals stay small."""
        if isinstance(array, Tracer) and isinstance(array._trace, BodyTrace) and depth < _REDO_DEPTH:
            node = array._trace.builder.producers.get(array._value)
            if node is not None and node.primitive in _FREE_TO_REDO:
                operands = [self.value_of(Tracer(array._trace, v), depth + 1) for v in node.operands]
                return self.builder.emit(node.primitive, *operands, **node.params)
        return super().value_of(array)

    def lower_value(self, value: Value, loses_derivative: bool) -> Array:
        raise NotConcrete(
            f"it is a tangent under {self.name}, which is traced once for all values. "
            "A derivative rule must be linear in its tangents, so it cannot branch on them."
        )


def inline_body(trace: LinearTrace, operands: Sequence[Array], params: CallParams) -> list[Array]:
    """The partial-evaluation rule of a call whose `body` is differentiated as it is written."""
    return replay(params["body"], operands)


def linearize_flat(function: FlatFunction, primals: Sequence[Array], name: str) -> tuple[list[Array], Closed]:
    """The function's results, and the linear map from its arguments' tangents to theirs."""
    primals = each_devices_own(primals) if MeshType.is_in_use else primals
    with LinearTrace(name) as trace:
        tangents = [trace.new_input(tangent_type(primal._type)) for primal in primals]
        arguments = [Dual(x, t if dtypes.is_inexact(x.dtype) else None) for x, t in zip(primals, tangents)]
        duals = jvp_flat(function, arguments, name)
        linear = trace.close([or_zeros(tangent, primal._type) for primal, tangent in duals])
    return [dual.primal for dual in duals], linear


class PartialEval(NamedTuple):
    """A graph in two parts: one that needs only the known inputs, and one that needs the others too."""

    # From the known inputs to the known outputs, then the residuals that it computes.
    known: Closed
    # From all the residuals and the unknown inputs to the unknown outputs.
    linear: Graph
    unknown_outputs: tuple[bool, ...]
    # For each residual, the operand of `known` (captures first) that it is, or None if it is computed.
    forwarded: tuple[int | None, ...]

    def residuals(self, operands: Sequence[Any], computed: Sequence[Any]) -> list[Any]:
        remaining = iter(computed)
        return [next(remaining) if position is None else operands[position] for position in self.forwarded]


def partial_eval_graph(
    graph: Graph, unknown: tuple[bool, ...], forced: tuple[bool, ...] | None = None
) -> PartialEval:
    """Partially evaluate `graph`. Outputs that are `forced` come from the linear part even if known."""

    def derive() -> PartialEval:
        with BodyTrace("linearize") as body:
            with LinearTrace("linearize") as trace:
                inputs = [(trace if u else body).new_input(t) for t, u in zip(graph.input_types, unknown)]
                outputs = replay(graph, inputs)
                flags = tuple(trace.owns(x) or f for x, f in zip(outputs, forced or [False] * len(outputs)))
                linear = trace.close(selected(outputs, flags))
            known_outputs = selected(outputs, [not flag for flag in flags])
            whole, captures = body.close([*known_outputs, *linear.captures])
        positions = {value: position for position, value in enumerate(whole.inputs)}
        residuals = whole.outputs[len(known_outputs) :]
        computed = [value for value in residuals if value not in positions]
        known = Graph(whole.inputs, whole.nodes, (*whole.outputs[: len(known_outputs)], *computed))
        return PartialEval(Closed(known, captures), linear.graph, flags, tuple(map(positions.get, residuals)))

    return memoised(graph, ("partial eval", unknown, forced), derive)


def merge(flags: Sequence[bool], where_unset: Sequence[Any], where_set: Sequence[Any]) -> list[Any]:
    sources = iter(where_unset), iter(where_set)
    return [next(sources[flag]) for flag in flags]

"""How transforms pass through a match. Reverse mode keeps both alternatives, and others the written one.

Each alternative's backward pass starts again from the match's inputs. In one graph with the forward pass, the
repeated nodes are shared. Elsewhere, as in a scan, no residuals are stored for an alternative that may lose.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from zyxf.core.array import Array
from zyxf.core.tracing import Closed, FlatFunction, apply, reapply, replay, trace_body
from zyxf.graph.calls import CUSTOM_JVP, CUSTOM_LINEAR, ROUTINE, TransposableParams, body_of
from zyxf.graph.control import WHILE
from zyxf.graph.lists import presence, present, selected, spread
from zyxf.graph.nodes import Graph, Node, dependents, subgraphs
from zyxf.graph.opaque import BARRIER
from zyxf.graph.patterns.matching import MATCH, MATCH_TANGENT, MatchParams
from zyxf.graph.patterns.registry import Pattern, suspended
from zyxf.transforms.arguments import memoised
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, or_zeros
from zyxf.transforms.interpreters.partial_eval import (
    LinearTrace,
    inline_body,
    linearize_flat,
    merge,
)
from zyxf.transforms.interpreters.transpose import not_linear, transpose_replay
from zyxf.transforms.rules.bodies import Flags, share_captures
from zyxf.transforms.rules.composites import batch_of_body, jvp_of_body


class Linearised(NamedTuple):
    """A graph's derivative with respect to the inputs that are `varied`."""

    # From the inputs to the outputs, then the residuals.
    known: Closed
    # From the residuals and the varied inputs' tangents to the outputs' tangents.
    linear: Graph
    varied: Flags

    def _run(self, primals: Sequence[Array]) -> list[Array]:
        return replay(self.known.graph, [*self.known.captures, *primals])

    def results(self, *primals: Array) -> list[Array]:
        return self._run(primals)[: len(self.linear.outputs)]

    def tangents(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Array]:
        return replay(self.linear, [*self._run(primals)[len(self.linear.outputs) :], *tangents])

    def cotangents(self, primals: Sequence[Array], cotangents: Sequence[Tangent]) -> list[Array]:
        residuals = self._run(primals)[len(self.linear.outputs) :]
        parts = transpose_replay(self.linear, [*residuals, *[None] * sum(self.varied)], cotangents)
        return list(map(or_zeros, parts, self.linear.input_types))[len(residuals) :]

    @property
    def nonzero_outputs(self) -> Flags:
        reached = dependents(self.linear, self.linear.inputs[-sum(self.varied) :])
        return tuple(output in reached for output in self.linear.outputs)


def _linearised(graph: Graph, varied: Flags) -> Linearised:
    def derive() -> Linearised:
        linear_graphs = []

        def known(*primals: Array) -> list[Array]:
            fixed = selected(primals, [not flag for flag in varied])
            results, (linear, residuals) = linearize_flat(
                lambda *rest: replay(graph, merge(varied, fixed, rest)), selected(primals, varied), "grad"
            )
            linear_graphs.append(linear)
            return [*results, *residuals]

        return Linearised(trace_body(known, graph.input_types, "grad"), linear_graphs[0], varied)

    with suspended():
        return memoised(graph, ("linearised", varied), derive)


def _is_reversible(graph: Graph) -> bool:
    """Whether it is free of while loops, and of kernels and callbacks that no custom rule covers."""
    for node in graph.nodes:
        if (node.primitive.has_subgraphs or node.primitive.is_step) and node.primitive not in _HAVE_RULES:
            bodies = [body_of(node)] if node.primitive.is_call else list(subgraphs(node.params))
            if node.primitive is WHILE or not bodies or not all(map(_is_reversible, bodies)):
                return False
    return True


_HAVE_RULES = frozenset({CUSTOM_JVP, CUSTOM_LINEAR, ROUTINE, BARRIER})


def derivatives_of(alternatives: Sequence[Graph], varied: Flags) -> list[Linearised] | None:
    """The derivative of each alternative, or None unless all have a reverse derivative."""
    if not all(map(_is_reversible, alternatives)):
        return None
    derivatives = [_linearised(alternative, varied) for alternative in alternatives]
    return derivatives if all(_is_reversible(derivative.linear) for derivative in derivatives) else None


def _match(pattern: Pattern, alternatives: Sequence[FlatFunction], arguments: Sequence[Array]) -> list[Array]:
    types = [argument._type for argument in arguments]
    with suspended():
        (body, alternative), captures = share_captures(
            [trace_body(alternative, types, "grad") for alternative in alternatives]
        )
    params: MatchParams = {"body": body, "alternative": alternative, "pattern": pattern, "derived": True}
    return apply(MATCH, [*captures, *arguments], params)


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    match = MATCH.params(node)
    pattern, alternatives = match["pattern"], (match["body"], match["alternative"])
    derivatives = None if match["derived"] else derivatives_of(alternatives, presence(tangents))
    if derivatives is None:
        changes = [dual.tangent for dual in jvp_of_body(node, primals, tangents)]
        return list(map(Dual, reapply(node, primals), changes))

    results = _match(pattern, [derivative.results for derivative in derivatives], primals)
    count, nonzero = len(primals), derivatives[0].nonzero_outputs

    def forward(*operands: Array) -> list[Array]:
        return selected(derivatives[0].tangents(operands[:count], operands[count:]), nonzero)

    def backward(residuals: Sequence[Array], cotangents: Sequence[Tangent]) -> list[Array]:
        def pull_back(derivative: Linearised, *operands: Array) -> list[Array]:
            incoming: list[Any] = spread(spread(operands[count:], presence(cotangents)), nonzero)
            return derivative.cotangents(operands[:count], incoming)

        pullbacks = [functools.partial(pull_back, derivative) for derivative in derivatives]
        return _match(pattern, pullbacks, [*residuals[-count:], *present(cotangents)])

    operands = primals + present(tangents)
    body, captures = trace_body(forward, [operand._type for operand in operands], "jvp")
    params: TransposableParams = {"body": body, "backward": backward, "residuals": len(captures) + count}
    return list(map(Dual, results, spread(apply(MATCH_TANGENT, [*captures, *operands], params), nonzero)))


def _partial_eval_tangent(
    trace: LinearTrace, operands: Sequence[Array], params: TransposableParams
) -> list[Array]:
    if any(map(trace.owns, operands[: params["residuals"]])):
        return replay(params["body"], operands)
    return trace.record_whole(MATCH_TANGENT, operands, params)


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    residuals = operands[: MATCH_TANGENT.params(node)["residuals"]]
    if not all(presence(residuals)):
        raise not_linear(node)
    return [*[None] * len(residuals), *MATCH_TANGENT.params(node)["backward"](residuals, cotangents)]


define_rules(MATCH, jvp=_jvp, partial_eval=inline_body, batch=batch_of_body)
define_rules(
    MATCH_TANGENT,
    jvp=jvp_of_body,
    partial_eval=_partial_eval_tangent,
    transpose=_transpose,
    batch=batch_of_body,
)

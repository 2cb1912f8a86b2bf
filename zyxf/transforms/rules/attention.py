"""Attention's derivative is a composite, and so is its transpose. All else goes through their bodies."""

from collections.abc import Sequence
from typing import Any

from zyxf.core.array import Array
from zyxf.core.tracing import apply, reapply, replay, trace_body
from zyxf.graph.attention import ATTENTION, ATTENTION_GRADIENTS, ATTENTION_TANGENT, AttentionParams
from zyxf.graph.calls import body_of
from zyxf.graph.lists import present
from zyxf.graph.nodes import Graph, Node
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, or_zeros
from zyxf.transforms.interpreters.partial_eval import inline_body, linearize_flat
from zyxf.transforms.interpreters.transpose import transpose_replay
from zyxf.transforms.rules.composites import batch_of_body, jvp_of_body

_RESULTS = _DIFFERENTIATED = 3


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    if present(tangents[_DIFFERENTIATED:]):
        return jvp_of_body(node, primals, tangents)
    results = reapply(node, primals)

    def derivative(*operands: Array) -> list[Array]:
        changes = [*operands[-_DIFFERENTIATED:], *tangents[_DIFFERENTIATED:]]
        output = jvp_of_body(node, list(operands[_RESULTS:-_DIFFERENTIATED]), changes)[0]
        return [or_zeros(output.tangent, output.primal._type)]

    operands = [
        *results,
        *primals,
        *(or_zeros(t, x._type) for x, t in zip(primals[:_DIFFERENTIATED], tangents)),
    ]
    body = trace_body(derivative, [operand._type for operand in operands], "jvp").graph
    (tangent,) = apply(
        ATTENTION_TANGENT, operands, AttentionParams(body=body, score=ATTENTION.params(node)["score"])
    )
    return [Dual(results[0], tangent), *map(Dual, results[1:])]


def _slope(score: Graph) -> Graph:
    """From an element of q @ k.T, the extras and the score's cotangent, to that element's cotangent."""

    def slope(raw: Array, *others: Array) -> list[Array]:
        _, (linear, residuals) = linearize_flat(lambda x: replay(score, [x, *others[:-1]]), [raw], "grad")
        return [or_zeros(transpose_replay(linear, [*residuals, None], others[-1:])[-1], raw._type)]

    return trace_body(slope, score.input_types + score.output_types, "grad").graph


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    known, linear, score = operands[:-_DIFFERENTIATED], body_of(node), ATTENTION.params(node)["score"]

    def gradients(*arguments: Array) -> Sequence[Array]:
        parts = transpose_replay(linear, [*arguments[:-1], *[None] * _DIFFERENTIATED], arguments[-1:])
        return list(map(or_zeros, parts[-_DIFFERENTIATED:], linear.input_types[-_DIFFERENTIATED:]))

    arguments = known + present(cotangents)
    body = trace_body(gradients, [argument._type for argument in arguments], "transpose").graph
    return [
        *[None] * len(known),
        *apply(ATTENTION_GRADIENTS, arguments, AttentionParams(body=body, score=score, slope=_slope(score))),
    ]


define_rules(ATTENTION, jvp=_jvp, partial_eval=inline_body, batch=batch_of_body)
define_rules(ATTENTION_TANGENT, jvp=jvp_of_body, transpose=_transpose, batch=batch_of_body)
define_rules(ATTENTION_GRADIENTS, jvp=jvp_of_body, partial_eval=inline_body, batch=batch_of_body)

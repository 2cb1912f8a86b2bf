"""Attention's derivative is a composite, and so is its transpose. All else goes through their bodies."""

from collections.abc import Sequence
from typing import Any

from zyxf.core.array import Array
from zyxf.core.tracing import apply, reapply, replay, trace_body
from zyxf.graph.attention import (
    ATTENTION,
    ATTENTION_GRADIENTS,
    ATTENTION_TANGENT,
    AttentionParams,
    used_extras,
)
from zyxf.graph.calls import body_of
from zyxf.graph.lists import present
from zyxf.graph.nodes import Graph, Node
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, or_zeros
from zyxf.transforms.interpreters.partial_eval import inline_body, linearize_flat
from zyxf.transforms.interpreters.transpose import transpose_replay
from zyxf.transforms.rules.composites import batch_of_body, jvp_of_body

_RESULTS = _MATRICES = 3


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    params = ATTENTION.params(node)
    learned = tuple(number for number, tangent in enumerate(tangents[_MATRICES:]) if tangent is not None)
    if not used_extras(params["dropout"]).isdisjoint(learned):
        return jvp_of_body(node, primals, tangents)
    results, moving = reapply(node, primals), [*range(_MATRICES), *(_MATRICES + number for number in learned)]

    def derivative(*operands: Array) -> list[Array]:
        changes = dict(zip(moving, operands[-len(moving) :]))
        known = list(operands[_RESULTS : -len(moving)])
        output = jvp_of_body(node, known, [changes.get(place) for place in range(len(known))])[0]
        return [or_zeros(output.tangent, output.primal._type)]

    operands = [*results, *primals, *(or_zeros(tangents[place], primals[place]._type) for place in moving)]
    body = trace_body(derivative, [operand._type for operand in operands], "jvp").graph
    linear: AttentionParams = {**params, "body": body, "learned": learned}
    (tangent,) = apply(ATTENTION_TANGENT, operands, linear)
    return [Dual(results[0], tangent), *map(Dual, results[1:])]


def _slope(score: Graph, learned: Sequence[int]) -> Graph:
    """From an element of q @ k.T, the extras and the score's cotangent, to the cotangents of that element
    and of the `learned` extras."""
    moving = [0, *(1 + number for number in learned)]

    def slope(*operands: Array) -> list[Array]:
        def moved(*changed: Array) -> Sequence[Array]:
            given = dict(zip(moving, changed))
            return replay(score, [given.get(place, x) for place, x in enumerate(operands[:-1])])

        _, (linear, residuals) = linearize_flat(moved, [operands[place] for place in moving], "grad")
        return _cotangents(linear, residuals, operands[-1])

    return trace_body(slope, score.input_types + score.output_types, "grad").graph


def _cotangents(linear: Graph, known: Sequence[Array], cotangent: Array) -> list[Array]:
    """Those of the inputs that follow the `known` ones."""
    types = linear.input_types[len(known) :]
    parts = transpose_replay(linear, [*known, *[None] * len(types)], [cotangent])
    return list(map(or_zeros, parts[-len(types) :], types))


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    params = ATTENTION.params(node)
    known = operands[: -_MATRICES - len(params["learned"])]

    def gradients(*arguments: Array) -> Sequence[Array]:
        return _cotangents(body_of(node), arguments[:-1], arguments[-1])

    arguments = known + present(cotangents)
    body = trace_body(gradients, [argument._type for argument in arguments], "transpose").graph
    transposed: AttentionParams = {
        **params,
        "body": body,
        "slope": _slope(params["score"], params["learned"]),
    }
    return [*[None] * len(known), *apply(ATTENTION_GRADIENTS, arguments, transposed)]


define_rules(ATTENTION, jvp=_jvp, partial_eval=inline_body, batch=batch_of_body)
define_rules(ATTENTION_TANGENT, jvp=jvp_of_body, transpose=_transpose, batch=batch_of_body)
define_rules(ATTENTION_GRADIENTS, jvp=jvp_of_body, partial_eval=inline_body, batch=batch_of_body)

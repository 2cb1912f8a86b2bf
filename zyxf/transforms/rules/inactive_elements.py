"""Keeps checks quiet for inactive batch elements.

Under vmap, a branch or a loop's body also runs for the elements that do not take it, on whatever they hold.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import has_checks, is_check
from zyxf.core.tracing import Closed, apply, interpret, reapply, replay, trace_body
from zyxf.graph import dtypes
from zyxf.graph.calls import CHECKPOINT, CUSTOM_JVP, CUSTOM_LINEAR, JIT, ROUTINE
from zyxf.graph.control import COND, SCAN, WHILE, loop_params
from zyxf.graph.lists import presence, present, spread
from zyxf.graph.nodes import Graph, Node, all_nodes, map_subgraphs, subgraphs
from zyxf.graph.types import ArrayType
from zyxf.settings import config
from zyxf.transforms.arguments import memoised
from zyxf.transforms.interpreters.jvp import Dual, Tangent, called_through
from zyxf.transforms.rules.routines import routine_of

_FLAG = ArrayType((), dtypes.BOOL)
_WITH_RULES = (CUSTOM_JVP, CUSTOM_LINEAR)


def may_check(graph: Graph) -> bool:
    """Whether it has checks, or custom rules that are yet to be traced and may have some."""
    return has_checks(graph) or (
        _is_checking() and any(node.primitive in _WITH_RULES for node in all_nodes(graph))
    )


def _is_checking() -> bool:
    return config.read("debug_bounds") or config.read("debug_checks")


def guarded(graph: Graph) -> Graph:
    """`graph` with a bool as its first input. Its checks pass unless that is true."""

    def derive() -> tuple[Closed]:
        def run(active: Array, *arguments: Array) -> list[Array]:
            known = dict(zip(graph.inputs, arguments))
            return interpret(graph, known, lambda node, operands: _step(node, operands, active))

        return (trace_body(run, [_FLAG, *graph.input_types], "vmap"),)

    return memoised(graph, ("guarded", _is_checking()), derive)[0].graph


def _step(node: Node, operands: list[Array], active: Array) -> Sequence[Array]:
    primitive = node.primitive
    if is_check(node):
        return reapply(node, [ops.select(active, operands[0], 0), *operands[1:]])
    if primitive not in _WITH_RULES and not any(map(may_check, subgraphs(node.params))):
        return reapply(node, operands)
    if primitive is ROUTINE and has_checks(ROUTINE.params(node)["body"]):
        routine = routine_of(node).with_maps(lambda function: functools.partial(_call_guarded, function))
        return routine(active, *operands[ROUTINE.params(node)["captures"] :])
    if primitive not in (SCAN, WHILE, COND, JIT, CHECKPOINT, *_WITH_RULES):
        # The other calls are the library's, and their bodies have no checks.
        return reapply(node, operands)
    params = {**map_subgraphs(node.params, guarded)}
    if primitive in (SCAN, WHILE):
        params["constants"] = loop_params(node)["constants"] + 1
    elif primitive is CUSTOM_JVP:
        params = {"body": params["body"], "rule": _guarded_rule(CUSTOM_JVP.params(node)["rule"])}
    elif primitive is CUSTOM_LINEAR:
        linear = CUSTOM_LINEAR.params(node)
        params |= {"backward": _guarded_backward(linear["backward"]), "residuals": linear["residuals"] + 1}
    place = int(primitive is COND)
    return apply(node.primitive, [*operands[:place], active, *operands[place:]], params)


def _call_guarded(function: Callable[..., list[Array]], active: Array, *arguments: Array) -> list[Array]:
    graph, captures = trace_body(function, [argument._type for argument in arguments], "vmap")
    return replay(guarded(graph), [active, *captures, *arguments])


def _guarded_rule(rule: Callable[..., Any]) -> Callable[..., list[Dual]]:
    def guarded_rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        def call(flat: Callable[..., list[Array]], *arrays: Array) -> list[Array]:
            return _call_guarded(flat, primals[0], *arrays)

        return called_through(call, rule, primals[1:], tangents[1:])

    return guarded_rule


def _guarded_backward(backward: Callable[..., Any]) -> Callable[..., list[Tangent]]:
    def guarded_backward(residuals: Sequence[Array], cotangents: Sequence[Tangent]) -> list[Tangent]:
        count, nonzero = len(residuals) - 1, list[bool]()

        def flat(*arrays: Array) -> list[Array]:
            parts = backward(arrays[:count], spread(arrays[count:], presence(cotangents)))
            nonzero.extend(presence(parts))
            return present(parts)

        return spread(_call_guarded(flat, *residuals, *present(cotangents)), nonzero)

    return guarded_backward

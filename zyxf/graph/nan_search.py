"""Runs a graph with the evaluator, to find the node that made the NaN in its outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.nodes import Graph, Node, Primitive, Value, map_subgraphs, subgraphs
from zyxf.graph.opaque import EFFECT_CALLBACK


def has_nan(contents: np.ndarray) -> bool:
    return dtypes.is_inexact(contents.dtype) and bool(np.isnan(contents).any())


def maker_of_nan(graph: Graph, arguments: Sequence[np.ndarray]) -> Node | Value | None:
    """The node or the input that an output's NaN came from. One that `where` dropped is passed over."""
    return _follow(graph, arguments)[1]


def _follow(graph: Graph, arguments: Sequence[np.ndarray]) -> tuple[list[np.ndarray], Node | Value | None]:
    arrays = dict(zip(graph.inputs, arguments, strict=True))
    makers: dict[Value, Node | Value] = {value: value for value in graph.inputs if has_nan(arrays[value])}
    for node in graph.nodes:
        if node.primitive is EFFECT_CALLBACK and not node.results:
            continue  # It has printed once already.
        inner: list[Node] = []
        params = node.params
        if any(subgraphs(params)):
            params = map_subgraphs(params, lambda body: _watched(body, inner))  # noqa: B023
        results = evaluate_primitive(node.primitive, [arrays[v] for v in node.operands], params)
        arrays.update(zip(node.results, results))
        inherited = [makers[operand] for operand in node.operands if operand in makers]
        maker = (inherited or inner or [node])[0]
        makers.update((value, maker) for value, result in zip(node.results, results) if has_nan(result))
        for value in graph.last_uses[node]:
            del arrays[value]
    return [arrays[v] for v in graph.outputs], next((makers[v] for v in graph.outputs if v in makers), None)


class _Watched(Primitive):
    """Runs a body, and notes the first of its nodes whose NaN gets out."""

    several_results = True

    def evaluate(self, *operands: np.ndarray, body: Graph, makers: list[Node]) -> Any:
        outputs, maker = _follow(body, operands)
        if isinstance(maker, Node) and not makers:
            makers.append(maker)
        return outputs


_WATCHED = _Watched("watched", internal=True)


def _watched(body: Graph, makers: list[Node]) -> Graph:
    results = tuple(map(Value, body.output_types))
    return Graph(
        body.inputs, (Node(_WATCHED, body.inputs, {"body": body, "makers": makers}, results, None),), results
    )

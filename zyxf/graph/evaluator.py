"""Runs a graph with NumPy. This is the reference that kernels are tested against."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.graph.nodes import Graph, Primitive


def evaluate_primitive(
    primitive: Primitive, operands: Sequence[np.ndarray], params: Mapping[str, Any]
) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        results = primitive.evaluate(*operands, **params)
    return [np.asarray(result) for result in (results if primitive.several_results else (results,))]


def evaluate(graph: Graph, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The outputs of a graph with no symbolic sizes. Arrays are in their storage formats."""
    arrays = dict(zip(graph.inputs, arguments, strict=True))
    for node in graph.nodes:
        operands = [arrays[operand] for operand in node.operands]
        arrays.update(zip(node.results, evaluate_primitive(node.primitive, operands, node.params)))
        for value in graph.last_uses[node]:
            del arrays[value]
    return [arrays[output] for output in graph.outputs]

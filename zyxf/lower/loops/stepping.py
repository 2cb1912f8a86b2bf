"""Prepares the graphs of a loop that a plan runs step by step."""

import dataclasses

from zyxf.graph import array_ops
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import WhileParams
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.rewrite.inlining import Inliner


def with_one_condition(params: WhileParams) -> WhileParams:
    """A batched while loop as one that goes on while any instance does, and leaves the others unchanged."""
    condition, body = params["condition"], params["body"]
    axes = tuple(range(condition.output_types[0].ndim))
    if not axes:
        return params
    test, step = Inliner(), Inliner()
    any_going = test.emit(
        array_ops.REDUCE, *test.inline(condition, condition.inputs), op=scalar.OR, axes=axes
    )
    (going,) = step.inline(condition, body.inputs)
    carries = [
        step.emit(scalar.SELECT, step.emit(prim.BROADCAST, going, shape=new.type.shape, axes=axes), new, old)
        for new, old in zip(step.inline(body, body.inputs), body.inputs[params["constants"] :])
    ]
    return {
        **params,
        "condition": test.finish(condition.inputs, [any_going]),
        "body": step.finish(body.inputs, carries),
    }


def with_distinct_outputs(body: Graph, carries: int) -> Graph:
    """Each row of a scan as a value of its own, so that the kernel which computes it stores it twice.

    Otherwise a row that is also a carry, or an input, would take a copy at every step.
    """
    reshaped = {node.result: node.operands[0] for node in body.nodes if node.primitive is prim.RESHAPE}
    taken = {*body.inputs, *(reshaped.get(value, value) for value in body.outputs[:carries])}
    outputs = list(body.outputs[:carries])
    first: list[Node] = []
    last: list[Node] = []
    for row in body.outputs[len(outputs) :]:
        if reshaped.get(row, row) in taken:
            copy = Node(COPY, (row,), {}, (Value(row.type),), None)
            # An input is copied before anything else, so that it can then be overwritten.
            (first if row in body.inputs else last).append(copy)
            row = copy.result
        taken.add(reshaped.get(row, row))
        outputs.append(row)
    return dataclasses.replace(body, nodes=(*first, *body.nodes, *last), outputs=tuple(outputs))

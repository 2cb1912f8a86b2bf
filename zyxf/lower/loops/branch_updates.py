"""Moves a small update of a large array out of the branch that makes it.

A branch's results have memory of their own, so each run would copy the array. Instead the branches give the
new values and their indices, which are out of range where there is no update, and one scatter follows.
"""

from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph import dtypes
from zyxf.graph.array_ops import SCATTER
from zyxf.graph.dims import provably_le
from zyxf.graph.nodes import Graph, Node, Value, producers_of
from zyxf.graph.simplify import Simplifier


class Update(NamedTuple):
    # The array outside, and its position among the branches' outputs.
    array: Value
    result: int
    # Each branch's scatter, or None if it passes the array on. They differ only in their operands.
    scatters: tuple[Node | None, ...]

    @property
    def model(self) -> Node:
        return next(scatter for scatter in self.scatters if scatter is not None)


def find_updates(branches: Sequence[Graph], operands: Sequence[Value]) -> list[Update]:
    makers = [producers_of(node for node in branch.nodes if node.primitive is SCATTER) for branch in branches]
    outside = [dict(zip(branch.inputs, operands)) for branch in branches]
    found = []
    for result, outputs in enumerate(zip(*(branch.outputs for branch in branches))):
        scatters = tuple(own.get(value) for own, value in zip(makers, outputs))
        sources = (value if node is None else node.operands[0] for node, value in zip(scatters, outputs))
        array, *others = {own.get(source) for own, source in zip(outside, sources)}
        if array is not None and not others and any(scatters):
            update = Update(array, result, scatters)
            if all(node is None or _can_move(node, update.model) for node in scatters):
                found.append(update)
    return found


def _can_move(scatter: Node, model: Node) -> bool:
    array, values, *indices = (value.type for value in scatter.operands)
    return (
        scatter.params == model.params
        and all(own.type.matches(other.type) for own, other in zip(scatter.operands, model.operands))
        and all(dtypes.kind(index.dtype) == "i" for index in indices)
        and provably_le(4 * values.size, array.size)
    )


def without_updates(branches: Sequence[Graph], updates: Sequence[Update]) -> tuple[Graph, ...]:
    """Branches whose outputs are those that are not updated, and then each update's values and indices."""
    moved = {update.result for update in updates}

    def rebuilt(number: int, branch: Graph) -> Graph:
        kept = [value for result, value in enumerate(branch.outputs) if result not in moved]
        scatters = [update.scatters[number] for update in updates]
        parts = [value for scatter in scatters if scatter is not None for value in scatter.operands[1:]]
        builder, inputs = Simplifier(), [Value(type) for type in branch.input_types]
        computed = iter(builder.inline(Graph(branch.inputs, branch.nodes, (*kept, *parts)), inputs))
        outputs = [next(computed) for _ in kept]
        for update, scatter in zip(updates, scatters):
            for place, like in enumerate(update.model.operands[1:]):
                fill = -1 if place else 0
                outputs.append(
                    next(computed) if scatter else builder.full(fill, like.type.dtype, like.type.shape)
                )
        return builder.finish(inputs, outputs)

    return tuple(rebuilt(number, branch) for number, branch in enumerate(branches))

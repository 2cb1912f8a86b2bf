"""A diagram: operations, the arrows between them, and nested boxes. It has no coordinates."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from zyxf.debug.drawing.outline import Entry
from zyxf.graph import primitives as prim
from zyxf.graph.calls import NAMED
from zyxf.graph.control import COND, SCAN, WHILE, carry_count, loop_params
from zyxf.graph.nodes import Graph, Node, SourceLine, Value, subgraphs
from zyxf.lower.analysis.primitives import unfused
from zyxf.lower.explain.listings import op_name, step_name

# Where a value comes from: the number of an op, or the text of a constant, which is written where it is used.
Origin: TypeAlias = int | str
Origins: TypeAlias = MutableMapping[Value, Origin]
_LONGEST_PARAMETER = 200


@dataclass
class Box:
    label: str
    parent: int | None
    kind: Literal["kernel", "body"]
    # The numbers of the outline's entries that it stands for. A sort is several launches.
    steps: list[int] = field(default_factory=list)


@dataclass
class Op:
    kind: Literal["input", "op", "output"]
    label: str
    types: list[str]
    box: int | None
    operands: list[int]
    parameters: str = ""
    line: SourceLine | None = None
    # Why its results are in memory, or None if they are not, or if that is not yet decided.
    stored: str | None = None


class Diagram:
    def __init__(self, name: str) -> None:
        self.name = name
        # A box comes after its parent.
        self.boxes: list[Box] = []
        self.ops: list[Op] = []

    def add_box(self, label: str, parent: int | None, steps: Sequence[int] = ()) -> int:
        self.boxes.append(Box(label, parent, "body", list(steps)))
        return len(self.boxes) - 1

    def add_kernel_box(self, entry: Entry, parent: int | None) -> int:
        self.boxes.append(Box(step_name(entry.work.step), parent, "kernel", [entry.number]))
        return len(self.boxes) - 1

    def add_end(
        self,
        kind: Literal["input", "output"],
        name: str,
        value: Value,
        origin: Origin | None,
        box: int | None,
    ) -> int:
        """An input or a result, of the program or of a body."""
        label = f"{name} = {origin}" if isinstance(origin, str) else name
        self.ops.append(Op(kind, label, [str(value.type)], box, [origin] if isinstance(origin, int) else []))
        return len(self.ops) - 1

    def add_node(
        self, node: Node, operands: Sequence[Origin | None], box: int | None, stored: str | None
    ) -> int:
        label = op_name(node)
        if node.primitive is prim.CONSTANT:
            label += f" {prim.CONSTANT.params(node)['literal']}"
        elif any(isinstance(operand, str) for operand in operands) and len(operands) <= 4:
            label += f"({', '.join(each if isinstance(each, str) else '·' for each in operands)})"
        types = [str(result.type) for result in node.results]
        arrows = list(dict.fromkeys(operand for operand in operands if isinstance(operand, int)))
        line = SourceLine(*node.source) if node.source else None
        self.ops.append(Op("op", label, types, box, arrows, _parameters(node), line, stored))
        return len(self.ops) - 1

    def add_bodies(
        self,
        node: Node,
        operands: Sequence[Origin | None],
        box: int,
        stored: str | None,
        draw: Callable[[int, Graph, Origins, int], Sequence[Origin | None]],
    ) -> int:
        """Fills the `box` of a node with its bodies, and ends it with the op that gives the node's results.

        `draw` takes a body's number, its graph, its inputs and its box, and returns its outputs.
        """
        bodies = list(_bodies(node))
        own = int(node.primitive is COND)
        is_passed_on = all(len(body.inputs) == len(operands) - own for _, body in bodies)
        ends = list(operands[:own] if is_passed_on else operands)
        for number, (name, body) in enumerate(bodies):
            inner = box if len(bodies) == 1 else self.add_box(name, box)
            passed = operands[own:] if is_passed_on else [None] * len(body.inputs)
            inputs: Origins = {
                value: self.add_end("input", role, value, origin, inner)
                for value, role, origin in zip(body.inputs, _roles(node, body), passed)
            }
            ends += draw(number, body, inputs, inner)
        end = self.add_node(node, [origin for origin in ends if isinstance(origin, int)], box, stored)
        self.ops[end].label = f"end of {op_name(node)}"
        return end

    def add_graph(self, graph: Graph, origins: Origins, box: int | None, stored: str | None) -> list[Origin]:
        """All of it in one box. It returns the outputs."""
        for node in graph.nodes:
            self.add(node, origins, box, stored)
        return [origins[output] for output in graph.outputs]

    def add(self, node: Node, origins: Origins, box: int | None, stored: str | None) -> None:
        """A node with all its bodies."""
        operands = [origins[operand] for operand in node.operands]
        origins.update(dict.fromkeys(node.results, self.origin_of(node, operands, box, stored, stored)))

    def origin_of(
        self,
        node: Node,
        operands: Sequence[Origin | None],
        box: int | None,
        stored: str | None,
        stored_within: str | None = None,
    ) -> Origin:
        if stored == stored_within and (text := constant_text(node, operands)):
            return text
        if not has_bodies(node):
            return self.add_node(node, operands, box, stored)

        def draw(number: int, body: Graph, inputs: Origins, inner: int) -> list[Origin]:
            return self.add_graph(body, inputs, inner, stored_within)

        return self.add_bodies(node, operands, self.add_box(body_label(node), box), stored, draw)


def has_bodies(node: Node) -> bool:
    return any(subgraphs(node.params))


def constant_text(node: Node, operands: Sequence[Origin | None]) -> str | None:
    if node.primitive is prim.CONSTANT:
        return str(prim.CONSTANT.params(node)["literal"])
    return operands[0] if node.primitive is prim.BROADCAST and isinstance(operands[0], str) else None


def body_label(node: Node) -> str:
    if node.primitive is NAMED:
        return f"{op_name(node)} {NAMED.params(node)['name']}"
    loop = unfused(node)
    return op_name(node) + (f" of length {SCAN.params(loop)['length']}" if loop.primitive is SCAN else "")


def _bodies(node: Node) -> Iterator[tuple[str, Graph]]:
    """In the order of a plan's."""
    for name in sorted(node.params, key=lambda name: name != "condition"):
        graphs = list(subgraphs({name: node.params[name]}))
        for number, graph in enumerate(graphs):
            yield (
                name if len(graphs) == 1 else f"{'branch' if node.primitive is COND else name} {number}",
                graph,
            )


def _roles(node: Node, body: Graph) -> list[str]:
    if node.primitive not in (SCAN, WHILE):
        return [f"operand {number}" for number in range(len(body.inputs))]
    constants, carries = loop_params(node)["constants"], carry_count(node)
    counts = {"invariant": constants, "carry": carries, "row": len(body.inputs) - constants - carries}
    return [f"{role} {number}" for role, count in counts.items() for number in range(count)]


def _parameters(node: Node) -> str:
    """Without those that the label, the types or the bodies tell."""
    return ", ".join(
        f"{name}={str(param)[:_LONGEST_PARAMETER]}"
        for name, param in node.params.items()
        if name not in ("shape", "dtype", "weak", "op", "literal")
        and not callable(param)
        and not any(subgraphs({name: param}))
    )

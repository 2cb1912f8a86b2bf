"""Transposition, the second half of reverse mode: runs a linear graph backwards."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from zyxf.core.array import Array
from zyxf.core.source import attributed_to, backward_pass
from zyxf.core.tracing import (
    Closed,
    reapply,
    trace_body,
)
from zyxf.graph.calls import CUSTOM_LINEAR
from zyxf.graph.lists import presence, present, selected, spread
from zyxf.graph.nodes import Graph, Node, Primitive, Value
from zyxf.graph.splits import MeshType
from zyxf.graph.types import ArrayType
from zyxf.transforms.arguments import memoised
from zyxf.transforms.interpreters.jvp import Tangent, add_tangents, or_zeros


class Sparse(NamedTuple):
    """A cotangent that is zero in most places. It is added into the total last, where that lies."""

    add_to: Callable[[Array], Array]


# A rule takes a node, its operands (None for the linear ones) and its results' cotangents.
TransposeRule = Callable[[Node, list[Any], list[Any]], Sequence[Tangent | Sparse]]
TRANSPOSE_RULES: dict[Primitive, TransposeRule] = {}


@backward_pass()
def transpose_replay(
    graph: Graph, arguments: Sequence[Array | None], cotangents: Sequence[Tangent]
) -> list[Tangent]:
    """The cotangents of a graph's inputs. It must be linear in those whose argument is None."""
    known = {value: array for value, array in zip(graph.inputs, arguments, strict=True) if array is not None}
    linear_nodes = []
    for node in graph.nodes:
        if all(operand in known for operand in node.operands):
            with attributed_to(node.source):
                known.update(zip(node.results, reapply(node, [known[v] for v in node.operands])))
        else:
            linear_nodes.append(node)

    totals: dict[Value, Tangent] = {}
    sparse_parts: dict[Value, list[Sparse]] = defaultdict(list)

    def accumulate(values: Sequence[Value], parts: Sequence[Tangent | Sparse]) -> None:
        for value, part in zip(values, parts):
            if isinstance(part, Sparse):
                sparse_parts[value].append(part)
            elif part is not None and value not in known:
                if type(part._type) is MeshType:
                    from zyxf.core.mesh_dispatch import as_cotangent

                    part = as_cotangent(part, value.type)
                totals[value] = add_tangents(totals.get(value), part)

    def total(value: Value) -> Tangent:
        dense = totals.pop(value, None)
        for part in sparse_parts.pop(value, ()):
            dense = part.add_to(or_zeros(dense, value.type))
        return dense

    accumulate(graph.outputs, cotangents)
    # Where a user's backward rule gave None, those before it still run, as some return state as a cotangent.
    given_zeros: set[Value] = set()
    for node in reversed(linear_nodes):
        incoming = [total(result) for result in node.results]
        is_due = not given_zeros.isdisjoint(node.results)
        if present(incoming) or (is_due and node.primitive is CUSTOM_LINEAR):
            if node.primitive not in TRANSPOSE_RULES:
                raise not_linear(node, "it is not linear there, as it has no transpose rule")
            with attributed_to(node.source):
                operands = [known.get(operand) for operand in node.operands]
                accumulate(node.operands, parts := TRANSPOSE_RULES[node.primitive](node, operands, incoming))
            if node.primitive is CUSTOM_LINEAR:
                given_zeros.update(value for value, part in zip(node.operands, parts) if part is None)
        elif is_due:
            given_zeros.update(node.operands)
    results = [total(value) for value in graph.inputs]
    if MeshType.is_in_use:
        from zyxf.core.mesh_dispatch import like

        # On explicit axes, a gradient is split as its argument is.
        return [None if x is None else like(x, value.type) for x, value in zip(results, graph.inputs)]
    return results


def not_linear(node: Node, reason: str = "it is not linear there") -> TypeError:
    return TypeError(
        f"Reverse mode must transpose `{node.primitive}` at {node.source}, but {reason}. "
        "A derivative rule must be linear in its tangents."
    )


class TransposedGraph(NamedTuple):
    """From the inputs that are not linear, then the cotangents that are not zero, to those of the inputs."""

    closed: Closed
    nonzero_inputs: tuple[bool, ...]


def transpose_graph(
    graph: Graph, linear: tuple[bool, ...], nonzero: tuple[bool, ...], force: bool = False
) -> TransposedGraph:
    """With `force`, every linear input gets a cotangent even if it is zero."""

    def derive() -> TransposedGraph:
        is_known = [not flag for flag in linear]
        nonzero_inputs: list[bool] = []

        def transposed(*arguments: Array) -> list[Array]:
            known, cotangents = arguments[: sum(is_known)], arguments[sum(is_known) :]
            results = transpose_replay(graph, spread(known, is_known), spread(cotangents, nonzero))
            if force:
                results = [
                    or_zeros(r, t) if f else None for r, t, f in zip(results, graph.input_types, linear)
                ]
            nonzero_inputs.extend(presence(results))
            return present(results)

        types: list[ArrayType] = selected(graph.input_types, is_known) + selected(graph.output_types, nonzero)
        return TransposedGraph(trace_body(transposed, types, "transpose"), tuple(nonzero_inputs))

    return memoised(graph, ("transpose", linear, nonzero, force), derive)

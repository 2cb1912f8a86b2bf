"""What the rules of loops and branches share: rewiring their graphs, and applying them."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from zyxf.core.array import Array
from zyxf.core.tracing import Closed, Tracer, apply
from zyxf.graph.control import COND, SCAN, WHILE, CondParams, ScanParams, WhileParams
from zyxf.graph.dims import Dim
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Value, remove_dead_nodes

T = TypeVar("T")
Flags = tuple[bool, ...]


def joined(*runs: Iterable[T]) -> tuple[T, ...]:
    return tuple(itertools.chain(*runs))


def either(*flags: Sequence[bool]) -> Flags:
    return tuple(map(any, zip(*flags, strict=True)))


def fixed_point(start: Sequence[bool], spread: Callable[[Flags], Sequence[bool]]) -> Flags:
    """The least set of flagged carries, from `start`, that one more step of the loop does not add to."""
    flags = tuple(start)
    while (grown := either(flags, spread(flags))) != flags:
        flags = grown
    return flags


def arguments_of(closed: Closed) -> tuple[Value, ...]:
    return closed.graph.inputs[len(closed.captures) :]


def rewired(closed: Closed, arguments: Iterable[Value], outputs: Iterable[Value]) -> Closed:
    """The same nodes, with other arguments, or the same in another order, and other outputs."""
    inputs = joined(closed.graph.inputs[: len(closed.captures)], arguments)
    return Closed(remove_dead_nodes(Graph(inputs, closed.graph.nodes, tuple(outputs))), closed.captures)


def share_captures(functions: Sequence[Closed]) -> tuple[list[Graph], list[Array]]:
    """Graphs that each take the captures of them all, and those captures."""

    def identity(capture: Array) -> Any:
        return capture._value if isinstance(capture, Tracer) else id(capture)

    captures = {identity(capture): capture for closed in functions for capture in closed.captures}
    graphs = []
    for closed in functions:
        own = dict(zip(map(identity, closed.captures), closed.graph.inputs))
        inputs = joined(
            (own.get(key) or Value(array._type) for key, array in captures.items()), arguments_of(closed)
        )
        same = inputs == closed.graph.inputs
        graphs.append(closed.graph if same else Graph(inputs, closed.graph.nodes, closed.graph.outputs))
    return graphs, list(captures.values())


def apply_scan(
    body: Closed,
    constants: Sequence[Array],
    carries: Sequence[Array],
    sequences: Sequence[Array],
    length: Dim,
    reverse: bool,
) -> list[list[Array]]:
    """The final carries, and the stacked rows."""
    fixed = [*body.captures, *constants]
    params: ScanParams = {
        "body": body.graph,
        "length": length,
        "reverse": reverse,
        "constants": len(fixed),
        "carries": len(carries),
    }
    return sections(apply(SCAN, [*fixed, *carries, *sequences], params), len(carries))


def apply_while(
    condition: Closed,
    body: Closed,
    constants: Sequence[Array],
    carries: Sequence[Array],
    names: Iterable[str],
) -> list[Array]:
    (test, step), captures = share_captures([condition, body])
    params: WhileParams = {
        "condition": test,
        "body": step,
        "constants": len(captures) + len(constants),
        "names": tuple(names),
    }
    return apply(WHILE, [*captures, *constants, *carries], params)


def apply_cond(index: Array, branches: Sequence[Closed], operands: Sequence[Array]) -> list[Array]:
    graphs, captures = share_captures(branches)
    return apply(COND, [index, *captures, *operands], CondParams(branches=tuple(graphs)))

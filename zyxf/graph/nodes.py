"""Primitives, and the immutable values, nodes and graphs that are made of them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from zyxf.graph.dims import Dim
from zyxf.graph.types import ArrayType

PRIMITIVES: dict[str, Primitive] = {}


# A node's parameters, by name. Each primitive that has any declares them in a TypedDict.
Params: TypeAlias = Mapping[str, object]
P = TypeVar("P", bound=Params)


class Primitive(Generic[P]):
    """An operation: `infer` is its type rule, and `evaluate` defines what it means.

    Both take the operands by position and the parameters by keyword, and return one result,
    or a sequence of them if `several_results` is set. `P` is the record of the parameters, so mypy checks
    them where a node is made and where `params` reads them.
    """

    # Whether `infer` and `evaluate` return a sequence, of any length. It says nothing else.
    several_results = False
    # Whether its parameters hold graphs.
    has_subgraphs = False
    # Whether it must run even if no result is used, and in order with other effects.
    has_effect = False
    # Whether fusion leaves it as a step of the plan, whose operands and results are all in memory.
    is_step = False
    # Whether it only runs its `body` once, as far as its results go.
    is_call = False
    # The parameters that decide a call's results. Rules and policies matter only to transforms.
    computing: tuple[str, ...] = ("body",)
    # Whether it combines the members of a named axis.
    is_collective = False
    infer: Any
    evaluate: Any

    def __init__(self, name: str, internal: bool = False) -> None:
        """An `internal` primitive is made by lowering alone, or only for a mesh, so no table lists it."""
        self.name = name
        if not internal:
            PRIMITIVES[name] = self

    @classmethod
    def params(cls, node: Node) -> P:
        """The parameters of a node of this class of primitive, with their types: `SCAN.params(node)`."""
        assert isinstance(node.primitive, cls), f"A {node.primitive} node is not a {cls.__name__}."
        return node.params  # type: ignore[return-value]

    def result_types(self, operands: list[ArrayType], params: Params) -> tuple[ArrayType, ...]:
        inferred = self.infer(*operands, **params)
        return tuple(inferred) if self.several_results else (inferred,)

    def label(self, **params: Any) -> str:
        """The name that messages use, which is the one that users know."""
        return self.name

    def is_shareable(self, params: Params) -> bool:
        """Whether equal nodes may be one. Collectives that are equal in one process may not be in another."""
        return not (self.is_collective or has_effect(self, params))

    def require(self, holds: bool, complaint: str, *operands: ArrayType) -> None:
        if not holds:
            raise TypeError(f"[{self.name}] {complaint}; got {', '.join(map(str, operands))}.")

    def __repr__(self) -> str:
        return self.name


class SourceLine(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def scope(self) -> str:
        """The names of the `named_scope`s around it within its graph, joined by slashes."""
        return ""

    @property
    def is_backward(self) -> bool:
        """Whether the node is in the backward pass of that line's gradient."""
        return False

    def within(self, scope: str, is_backward: bool = False) -> ScopedLine:
        """An equal line, with `scope` around its own."""
        line = ScopedLine(*self)
        vars(line).update(getattr(self, "__dict__", ()))
        line.scope = f"{scope}/{self.scope}" if scope and self.scope else scope or self.scope
        line.is_backward = is_backward or self.is_backward
        return line


class ScopedLine(SourceLine):
    scope: str = ""
    is_backward: bool = False


class Value:
    """A typed name for an input of a graph or a result of a node. Values compare by identity."""

    __slots__ = ("type",)

    def __init__(self, type: ArrayType) -> None:
        self.type = type

    def __repr__(self) -> str:
        return f"Value({self.type})"


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    primitive: Primitive
    operands: tuple[Value, ...]
    # For code that treats all primitives alike. Read one by name through its primitive's `params`.
    params: Params
    results: tuple[Value, ...]
    source: SourceLine | None

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def has_effect(self) -> bool:
        return has_effect(self.primitive, self.params)


@dataclass(frozen=True, eq=False)
class Graph:
    """A closed function. Each node comes after those that it uses, and effects happen in node order."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    # Dimensions that tracing took not to be negative. They count only on the graph of a whole program.
    assumptions: tuple[Dim, ...] = ()
    # What logs and profiles call a whole program.
    name: str = "a graph"
    # In a legal graph, the values that a tuner wants "stored" or "recomputed".
    placements: Mapping[Value, str] = field(default_factory=dict)

    @property
    def input_types(self) -> list[ArrayType]:
        return [value.type for value in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        return [value.type for value in self.outputs]

    @functools.cached_property
    def has_effect(self) -> bool:
        return any(node.has_effect for node in self.nodes)

    @functools.cached_property
    def last_uses(self) -> dict[Node, list[Value]]:
        """For each node, the values that nothing after it needs."""
        seen = set(self.outputs)
        dying: dict[Node, list[Value]] = {}
        for node in reversed(self.nodes):
            dying[node] = [v for v in dict.fromkeys(node.operands + node.results) if v not in seen]
            seen.update(dying[node])
        return dying

    @functools.cached_property
    def derived(self) -> dict[Any, Any]:
        """A memo for what is computed from this graph. It dies with the graph."""
        return {}


def producers_of(nodes: Iterable[Node]) -> dict[Value, Node]:
    """The node that makes each result."""
    return {result: node for node in nodes for result in node.results}


class KnowsProducers:
    """A base for passes that look up the node that made a value."""

    producers: dict[Value, Node]

    def made_by(self, value: Value, primitive: Primitive) -> Node | None:
        node = self.producers.get(value)
        return node if node is not None and node.primitive is primitive else None


def subgraphs(params: Params) -> Iterator[Graph]:
    for param in params.values():
        for item in param if type(param) is tuple else (param,):
            if isinstance(item, Graph):
                yield item


def map_subgraphs(params: P, change: Callable[[Graph], Any]) -> P:
    def visit(param: Any) -> Any:
        if type(param) is tuple:
            return tuple(map(visit, param))
        return change(param) if isinstance(param, Graph) else param

    return {name: visit(param) for name, param in params.items()}  # type: ignore[return-value]


def has_effect(primitive: Primitive, params: Params) -> bool:
    if primitive.has_subgraphs:
        return any(graph.has_effect for graph in subgraphs(params))
    return primitive.has_effect


def remove_dead_nodes(graph: Graph, effects: bool = True) -> Graph:
    """`graph` without the nodes that neither an output nor, with `effects`, an effect needs."""
    live = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.results) or (effects and node.has_effect):
            kept.append(node)
            live.update(node.operands)
    return Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)


def used_values(graph: Graph) -> set[Value]:
    return set(graph.outputs).union(*(node.operands for node in graph.nodes))


def dependents(graph: Graph, sources: Iterable[Value], effects: bool = True) -> set[Value]:
    """`sources`, and what is computed from them or, with `effects`, from the result of an effect."""
    reached = set(sources)
    for node in graph.nodes:
        if not reached.isdisjoint(node.operands) or (effects and node.has_effect):
            reached.update(node.results)
    return reached


def computing_params(node: Node) -> Params:
    """The parameters that decide the node's results."""
    primitive = node.primitive
    return {name: node.params[name] for name in primitive.computing} if primitive.is_call else node.params


def structure_key(params: Params) -> tuple[Any, ...]:
    """Equal for parameters that make a primitive compute the same, even if their graphs were traced apart."""

    def graph_key(graph: Graph) -> tuple[Any, ...]:
        numbers = {value: number for number, value in enumerate(graph.inputs)}
        nodes = []
        for node in graph.nodes:
            params = computing_params(node)
            nodes.append((node.primitive, structure_key(params), *(numbers[v] for v in node.operands)))
            numbers.update(zip(node.results, itertools.count(len(numbers))))
        return tuple(graph.input_types), tuple(nodes), tuple(numbers[output] for output in graph.outputs)

    return tuple(map_subgraphs(params, graph_key).items())


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The nodes at every depth."""
    for node in graph.nodes:
        yield node
        for body in subgraphs(node.params) if node.primitive.has_subgraphs else ():
            yield from all_nodes(body)

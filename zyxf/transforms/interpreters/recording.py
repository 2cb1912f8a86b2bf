"""What `jvp` and `vmap` share: they record a function's graph, then reinterpret it node by node."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from zyxf.core.array import Array
from zyxf.core.tracing import Trace, Tracer, interpret, running_under
from zyxf.graph.nodes import Graph, Node, Primitive, Value, has_effect, remove_dead_nodes
from zyxf.graph.types import ArrayType

T = TypeVar("T")


class RecordingTrace(Trace, Generic[T]):
    """A trace whose values mean something else outside it, such as a primal and its tangent.

    Nodes wait until the function returns, so that the transform sees them together. An effect, or a
    request for a value, advances over those that are waiting, so that none runs twice or out of order.
    """

    def __init__(self, name: str, lift: Callable[[Array], T], step: Callable[[Node, list[T]], Sequence[T]]):
        super().__init__(name)
        self._lift = lift
        self._step = step
        self._meanings: dict[Value, T] = {}
        self._advanced = 0

    def argument(self, type: ArrayType, meaning: T) -> Tracer:
        tracer = self.new_input(type)
        self._meanings[tracer._value] = meaning
        return tracer

    def value_of(self, array: Array) -> Value:
        value = super().value_of(array)
        if value in self.captures and value not in self._meanings:
            self._meanings[value] = self._lift(self.captures[value])
        return value

    def record(
        self, primitive: Primitive, operands: Sequence[Array], params: Mapping[str, Any]
    ) -> list[Array]:
        results = super().record(primitive, operands, params)
        if has_effect(primitive, params):
            self._advance((), last=False)
        return results

    def meaning(self, value: Value) -> T:
        return self._meanings[value] if value in self._meanings else self._advance((value,), last=False)[0]

    def finish(self, outputs: Sequence[Array]) -> list[T]:
        meanings = self._advance(tuple(map(self.value_of, outputs)), last=True)
        self._meanings.clear()
        return meanings

    def prepare(self, graph: Graph) -> Graph:
        """The last of the nodes, rewritten as a whole before they are interpreted."""
        return graph

    def _advance(self, wanted: tuple[Value, ...], last: bool) -> list[T]:
        waiting = Graph((), tuple(self.builder.nodes[self._advanced :]), wanted)
        self._advanced = len(self.builder.nodes)
        with running_under(self.outer):
            return interpret(
                self.prepare(remove_dead_nodes(waiting)) if last else waiting,
                self._meanings,
                self._step,
                last,
            )

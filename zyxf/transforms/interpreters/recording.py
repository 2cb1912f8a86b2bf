"""What `jvp` and `vmap` share: they record a function's graph, then reinterpret it node by node."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from zyxf.core.array import Array
from zyxf.core.tracing import Trace, Tracer, interpret, running_under
from zyxf.graph.nodes import Graph, Node, Primitive, Value, has_effect
from zyxf.graph.types import ArrayType

T = TypeVar("T")


class RecordingTrace(Trace, Generic[T]):
    """A trace whose values mean something else outside it, such as a primal and its tangent.

    Nodes wait until the function returns, so that the transform sees them together. An effect, or a
    request for a value, interprets at once the nodes that it needs, so that effects run in order.
    """

    def __init__(self, name: str, lift: Callable[[Array], T], step: Callable[[Node, list[T]], Sequence[T]]):
        super().__init__(name)
        self._lift = lift
        self._step = step
        self._meanings: dict[Value, T] = {}
        self._positions: dict[Node, int] = {}
        self._is_running = True

    def argument(self, type: ArrayType, meaning: T) -> Tracer:
        tracer = self.new_input(type)
        self._meanings[tracer._value] = meaning
        return tracer

    def array_for(self, meaning: T) -> Array:
        """What the traced function sees of `meaning`. It is a tracer only if the transform affects it."""
        raise NotImplementedError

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
            node = self.builder.nodes[-1]
            self._advance(node.results, effects=[node])
        return results

    def meaning(self, value: Value) -> T:
        return self._meanings[value] if value in self._meanings else self._advance((value,))[0]

    def meanings(self, arrays: Sequence[Array]) -> list[T]:
        """What `arrays` mean outside. The nodes that they wait for are interpreted now."""
        own = iter(self._advance(tuple(self.value_of(array) for array in arrays if self.owns(array))))
        return [next(own) if self.owns(array) else self._lift(array) for array in arrays]

    def interpret_now(self, rule: Callable[[list[T]], Sequence[T]], operands: Sequence[Array]) -> list[Array]:
        """Apply a rule of this transform in place of recording a node."""
        meanings = self.meanings(operands)
        with running_under(self.outer):
            results = rule(meanings)
        return list(map(self.array_for, results))

    def stand_in(self, value: Value) -> Array | None:
        """A rule that runs while the function does may use a value that the transform does not affect."""
        if not self._is_running:
            return None
        array = self.array_for(self.meaning(value))
        return None if self.owns(array) else array

    def __exit__(self, *exception: object) -> None:
        self._is_running = False
        super().__exit__(*exception)

    def finish(self, outputs: Sequence[Array]) -> list[T]:
        self._is_running = False
        meanings = self._advance(tuple(map(self.value_of, outputs)), forget=True)
        self._meanings.clear()
        return meanings

    def prepare(self, graph: Graph) -> Graph:
        """Waiting nodes, rewritten as a whole before they are interpreted."""
        return graph

    def _advance(
        self, wanted: Sequence[Value], effects: Sequence[Node] = (), forget: bool = False
    ) -> list[T]:
        waiting = Graph((), self._ancestors(wanted, effects), tuple(wanted))
        with running_under(self.outer):
            meanings = interpret(self.prepare(waiting), self._meanings, self._step, forget)
        # `prepare` may have put other values in their place.
        self._meanings.update(zip(wanted, meanings))
        return meanings

    def _ancestors(self, wanted: Sequence[Value], effects: Sequence[Node]) -> tuple[Node, ...]:
        """`effects`, and the waiting nodes that they and `wanted` depend on, in order."""
        nodes, positions, producers = self.builder.nodes, self._positions, self.builder.producers
        positions.update({nodes[position]: position for position in range(len(positions), len(nodes))})
        found, pending = set(effects), [*wanted, *(value for node in effects for value in node.operands)]
        while pending:
            value = pending.pop()
            if value not in self._meanings and (node := producers[value]) not in found:
                found.add(node)
                pending += node.operands
        return tuple(sorted(found, key=positions.__getitem__))

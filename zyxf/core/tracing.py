"""Traces record the primitives that a function applies; `apply` sends each to the trace that owns it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from zyxf import errors
from zyxf.core import eager, uses
from zyxf.core.array import Array, ConcreteArray, from_numpy, not_an_array, python_scalar_type, scalar
from zyxf.core.nan_checks import (
    as_one_operation,
    checks_values,
    fault_error,
    fault_of_run,
    routine_name,
    unchecked,
)
from zyxf.core.source import attributed_to, user_line
from zyxf.core.uses import NotConcrete, Use, Varies
from zyxf.graph import calls, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.collectives import ProcessAxis
from zyxf.graph.dims import REMEDY, Dim, SymbolicDim, provably_le, provably_lt
from zyxf.graph.nodes import Graph, Node, P, Primitive, Value, used_values
from zyxf.graph.primitives import Literal
from zyxf.graph.sizing import graph_sizes, memoised_specialisation
from zyxf.graph.splits import MeshType
from zyxf.graph.types import ArrayType

T = TypeVar("T")
FlatFunction = Callable[..., Sequence[Array]]
ONLY_CONCRETE = frozenset([ConcreteArray])


class _State(threading.local):
    # The live traces, outermost first.
    stack: tuple[Trace, ...] = ()
    # What stands for values of finished traces, while a custom rule that closed over them runs.
    stand_ins: Mapping[Value, Array] = {}


state = _State()


class Tracer(Array):
    """Stands for an array while a transform traces a function. It has a shape and a dtype, but no data."""

    __slots__ = ("_trace", "_value")

    def __init__(self, trace: Trace, value: Value) -> None:
        self._type = value.type
        self._trace = trace
        self._value = value

    def _contents(self, use: Use) -> np.ndarray:
        array: Array = self
        try:
            while isinstance(array := live(array), Tracer):
                array = array._trace.lower_value(array._value, use.loses_derivative)
        except NotConcrete as reason:
            raise use.refusal(self._type, reason) from None
        return array._contents(use)

    def __deepcopy__(self, memo: object) -> Tracer:
        return self

    def __repr__(self) -> str:
        return f"Traced<{self._type}>"


class Closed(NamedTuple):
    """A graph, and the arrays from outside it that are its first inputs."""

    graph: Graph
    captures: tuple[Array, ...]

    @property
    def captures_tracers(self) -> bool:
        return any(isinstance(capture, Tracer) for capture in self.captures)


class NamedAxis(NamedTuple):
    """An axis that collectives can name, and each member's position along it."""

    name: Hashable
    size: Dim
    position: Array


def named_axes() -> list[NamedAxis]:
    """The named axes that the live traces bind, outermost first."""
    return [trace.axis for trace in state.stack if trace.axis is not None]


def is_within_body() -> bool:
    return bool(state.stack) and state.stack[-1].body is not None


class Trace:
    """Records nodes while it is entered as a context."""

    axis: NamedAxis | None = None
    # Whether it has inlined a function that was jitted with `autotune=True`.
    wants_tuning = False
    # In the outermost trace: how many collectives across processes it and those within it have recorded.
    collectives = 0
    # While `check_tracer_leaks` watches it, those of its tracers that may outlive the traced function.
    exempt: list[Tracer] | None = None
    # The `named_scope`s that were entered while this was the innermost trace.
    scopes: tuple[str, ...] = ()
    # In a body within `make_jaxpr`, the serial at its start. Libraries compare the consts of two jaxprs, so
    # there each array that is closed over is a capture of its own, even if it is a scalar or equals another.
    closure_serial: int | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.began_at = user_line()
        self.outer = state.stack
        self.depth = len(self.outer)
        # The innermost body. It owns every node that uses no value of a trace inside it.
        self.body: Trace | None = self.outer[-1].body if self.outer else None
        self.builder = GraphBuilder()
        self.inputs: list[Value] = []
        self.captures: dict[Value, Array] = {}
        self.assumptions: dict[Dim, None] = {}
        self._captured: dict[Value | int, Value] = {}

    def __enter__(self) -> Self:
        state.stack = (*self.outer, self)
        return self

    def __exit__(self, *exception: object) -> None:
        state.stack = self.outer
        # In a cycle, it would keep the arrays that it captured until the collector ran.
        self.exempt = None
        if self.body is self:
            self.body = None

    @property
    def main(self) -> Trace:
        """Libraries compare this to tell which transform a tracer belongs to."""
        return self

    def new_input(self, type: ArrayType) -> Tracer:
        self.inputs.append(Value(type))
        return Tracer(self, self.inputs[-1])

    def owns(self, array: object) -> bool:
        return isinstance(array, Tracer) and array._trace is self

    def value_of(self, array: Array) -> Value:
        """The value that stands for `array` here. One from outside becomes a literal or a capture."""
        array, since = live(array), self.closure_serial
        if isinstance(array, Tracer):
            if array._trace is self:
                return array._value
        elif (
            isinstance(array, ConcreteArray)
            and array._host is not None
            and not array.shape
            and (since is None or array._serial > since)
        ):
            literal = Literal(array._host.tobytes(), array.dtype)
            return self.builder.emit(prim.CONSTANT, literal=literal, weak=array.weak_type)
        identity = array._value if isinstance(array, Tracer) and since is None else id(array)
        if identity not in self._captured:
            value = self._captured[identity] = Value(array._type)
            self.captures[value] = array
        return self._captured[identity]

    def record(
        self, primitive: Primitive, operands: Sequence[Array], params: Mapping[str, Any]
    ) -> list[Array]:
        line = self.builder.source = user_line()
        for trace in reversed(state.stack[self.depth :]):
            if trace.scopes and line is not None:
                line = self.builder.source = line.within("/".join(trace.scopes))
        if primitive.is_collective and isinstance(axis := params["axis_name"], ProcessAxis):
            outermost = self.outer[0] if self.outer else self
            params = {**params, "axis_name": axis._replace(place=(outermost.collectives, *axis.place))}
            outermost.collectives += 1
        results = self.builder.add(primitive, [self.value_of(operand) for operand in operands], params)
        return [Tracer(self, result) for result in results]

    def close(self, outputs: Sequence[Array]) -> Closed:
        values = [self.value_of(output) for output in outputs]
        graph = self.builder.finish(self.inputs, values)
        used = used_values(graph)
        captured = [value for value in self.captures if value in used]
        closed = Graph((*captured, *graph.inputs), graph.nodes, graph.outputs, tuple(self.assumptions))
        return Closed(closed, tuple(self.captures[value] for value in captured))

    def stand_in(self, value: Value) -> Array | None:
        """What may be used in place of `value` while this trace is not live."""
        return None

    def lower_value(self, value: Value, loses_derivative: bool) -> Array:
        """An array from outside this trace with the same contents, or else raises `NotConcrete`."""
        raise NotImplementedError


class BodyTrace(Trace):
    """The body of a jit, a loop or a branch. Everything that runs inside it is recorded."""

    def __init__(self, name: str, has_static_argnums: bool = False) -> None:
        super().__init__(name)
        self.closure_serial = self.body.closure_serial if self.body else None
        self.body = self
        self._has_static_argnums = has_static_argnums
        self.input_names: dict[Value, str] = {}
        # Inputs whose contents can be had after all, because this body will run only on them.
        self.input_sources: dict[Value, Callable[[], Array]] = {}
        self._lowered: dict[Value, Array] = {}

    def lower_value(self, value: Value, loses_derivative: bool) -> Array:
        known = self._lowered
        pending = [value]
        with running_under(self.outer):
            while pending:
                wanted = pending[-1]
                node = self.builder.producers.get(wanted)
                if wanted in known:
                    pending.pop()
                elif wanted in self.captures:
                    known[wanted] = self.captures[wanted]
                elif wanted in self.input_sources:
                    known[wanted] = self.input_sources[wanted]()
                elif node is None or node.has_effect:
                    raise self._varying(wanted)
                elif names := _size_names(node):
                    raise NotConcrete(
                        f"they depend on the size {min(names)}, which is known only at run time. {REMEDY}"
                    )
                elif missing := [operand for operand in node.operands if operand not in known]:
                    pending += missing
                else:
                    known.update(zip(node.results, reapply(node, [known[v] for v in node.operands])))
        return known[value]

    def _varying(self, unknown: Value) -> Varies:
        cause = self.input_names.get(unknown, "an input" if unknown in self.inputs else "an effect")
        reason = f"they depend on {cause} of {self.name}, which is traced once for all values."
        if unknown not in self.inputs:
            return Varies(reason)
        if self._has_static_argnums:
            return Varies(reason, "If it is a setting, pass it as a Python value, listed in static_argnums.")
        return Varies(reason, "If it is a setting, close over it as a Python value.")


def _size_names(node: Node) -> set[str]:
    return {size.name for size in graph_sizes(Graph((), (node,), ()))}


@contextlib.contextmanager
def running_under(stack: tuple[Trace, ...]) -> Iterator[None]:
    before, state.stack = state.stack, stack
    try:
        yield
    finally:
        state.stack = before


@contextlib.contextmanager
def standing_in(stand_ins: Mapping[Value, Array]) -> Iterator[None]:
    before, state.stand_ins = state.stand_ins, {**state.stand_ins, **stand_ins}
    try:
        yield
    finally:
        state.stand_ins = before


def is_live(array: Array) -> bool:
    if not isinstance(array, Tracer):
        return True
    stack, trace = state.stack, array._trace
    return trace.depth < len(stack) and stack[trace.depth] is trace


def live(array: Array) -> Array:
    """`array`, or what stands in for it. Raises if it escaped from a trace that has finished."""
    while isinstance(array, Tracer) and not is_live(array):
        trace = array._trace
        stand_in = state.stand_ins.get(array._value)
        if stand_in is None and (stand_in := trace.stand_in(array._value)) is None:
            maker = trace.builder.producers.get(array._value)
            origin = f"made at {maker.source}" if maker else "an argument"
            raise errors.UnexpectedTracerError(
                f"A traced {array._type} was used at {user_line()}, after it escaped from {trace.name} "
                f"(called at {trace.began_at}), where it was {origin}. Return the value from the "
                "function instead of storing it in a global, a list or an attribute."
            )
        array = stand_in
    return array


def is_concrete(array: Array) -> bool:
    """Whether Python could branch on `array`."""
    try:
        array._contents(uses.TEST)
    except errors.ConcretizationTypeError:
        return False
    return True


def owner(operands: Sequence[Array]) -> Trace | None:
    """The trace that a node on these live operands belongs to. None means that it runs now."""
    stack = state.stack
    trace = stack[-1].body if stack else None
    for operand in operands:
        if isinstance(operand, Tracer) and (trace is None or operand._trace.depth > trace.depth):
            trace = operand._trace
    return trace


def apply(primitive: Primitive[P], operands: Sequence[Array], params: P) -> list[Array]:
    """Record the primitive, or run it now if no trace owns it."""
    if MeshType.is_in_use:
        # Imported late, since most programs have no mesh.
        from zyxf.core.mesh_dispatch import dispatch

        if (results := dispatch(primitive, operands, params)) is not None:
            return results
    if state.stack or not ONLY_CONCRETE.issuperset(map(type, operands)):
        operands = [live(operand) for operand in operands]
        if (trace := owner(operands)) is not None:
            if primitive is calls.JIT and trace.body is not None and params.get("sizes"):
                # The names mean nothing to the program that this call becomes a part of.
                return trace.record(primitive, operands, {"body": _sized_body(cast(calls.JitParams, params))})
            return trace.record(primitive, operands, params)
    if isinstance(primitive, calls.Call):
        return _run_call(primitive, operands, params)
    return eager.run_primitive(primitive, operands, params)  # type: ignore[arg-type]


def _run_call(primitive: calls.Call, operands: Sequence[Any], params: Any) -> list[Array]:
    if primitive is calls.ROUTINE:
        name = routine_name(params["routine"])
        body = params["body"]
        if params["runs_whole"]:
            return as_one_operation(
                name, lambda *xs: apply(calls.JIT, xs, calls.JitParams(body=body)), *operands
            )
        return as_one_operation(name, lambda *xs: replay(body, xs), *operands)
    if primitive is calls.EXTERNAL:
        return params["binding"](*operands[params["captures"] :])
    if primitive is not calls.JIT:
        return replay(params["body"], operands)
    if checks_values():
        return _run_checking_nans(operands, params)
    return eager.run_primitive(primitive, operands, params)


def _sized_body(params: calls.JitParams) -> Graph:
    """A jitted function's body, with the sizes of this call in place of their names."""
    sizes = params.get("sizes")
    return memoised_specialisation(params["body"], sizes) if sizes else params["body"]


def _run_checking_nans(operands: Sequence[Any], params: calls.JitParams) -> list[Array]:
    """A jitted function under a transform. Unlike an operation, it may not pass on an operand's NaN."""
    with unchecked():
        results = eager.run_primitive(calls.JIT, operands, params)
    if fault := fault_of_run(params["body"], results):
        raise fault_error(fault, _sized_body(params), operands, "a jitted function under a transform")
    return results


def reapply(node: Node, operands: Sequence[Array]) -> list[Array]:
    return apply(node.primitive, operands, node.params)


def interpret(
    graph: Graph, known: dict[Value, T], step: Callable[[Node, list[T]], Sequence[T]], forget: bool = True
) -> list[T]:
    """Run `step` on each node in turn, adding the results to `known`, and return the outputs."""
    for node in graph.nodes:
        with attributed_to(node.source):
            known.update(zip(node.results, step(node, [known[v] for v in node.operands]), strict=True))
        if forget:
            for value in graph.last_uses[node]:
                del known[value]
    return [known[output] for output in graph.outputs]


def replay(graph: Graph, arguments: Sequence[Array]) -> list[Array]:
    """Apply the nodes of `graph` as if its function were called here."""
    for dim in graph.assumptions:
        assume_le(0, dim)
    return interpret(graph, dict(zip(graph.inputs, arguments, strict=True)), reapply)


def assume_le(left: Dim, right: Dim) -> bool:
    """Whether `left <= right`. If that is open it is taken to hold, and `jit` traces again where it fails."""
    if provably_le(left, right):
        return True
    if provably_lt(right, left):
        return False
    for trace in state.stack:
        trace.assumptions[right - left] = None
    return True


def trace_body(
    function: FlatFunction, types: Sequence[ArrayType], name: str, has_static_argnums: bool = False
) -> Closed:
    with BodyTrace(name, has_static_argnums) as trace:
        return trace.close(function(*map(trace.new_input, types)))


def to_array(x: Any) -> Array:
    """An array, a NumPy array or a number as an `Array`. Lists are refused, as they hide copies."""
    if isinstance(x, Array):
        return x
    if isinstance(x, np.ndarray | np.generic):
        return from_numpy(x)
    if isinstance(x, int | float | complex):
        dtype, weak = python_scalar_type(x)[1:]
        if weak and isinstance(x, int) and not dtypes.extremes(dtype)[0] <= x <= dtypes.extremes(dtype)[1]:
            raise OverflowError(
                f"The Python integer {x} does not fit in {dtype}. Give it a dtype that it fits."
            )
        return scalar(x, dtype, weak)
    if isinstance(x, SymbolicDim):
        return apply(prim.DIMENSION, (), prim.DimensionParams(dim=x, dtype=python_scalar_type(0).dtype))[0]
    raise not_an_array(x)

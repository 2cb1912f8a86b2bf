"""Traces a function once for each signature, and finds the graph that serves a call."""

from __future__ import annotations

import dataclasses
import functools
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from zyxf.core import eager, pytree
from zyxf.core.array import ConcreteArray, given_sharding, is_array_like
from zyxf.core.pytree import PyTreeDef
from zyxf.core.refs import Ref
from zyxf.core.tracing import (
    ONLY_CONCRETE,
    BodyTrace,
    is_within_body,
    named_axes,
    state,
)
from zyxf.graph.dims import resolve_within, strict_comparisons
from zyxf.graph.patterns.registry import active as active_patterns
from zyxf.graph.sizing import conditions, first_unmet
from zyxf.graph.types import ArrayType
from zyxf.runtime.process.gc_pause import rare_collections
from zyxf.runtime.reporting import timeline
from zyxf.settings import call_options, config, tracing_options
from zyxf.transforms.arguments import FlatFunction, name_of
from zyxf.transforms.staging.boundary_shardings import NO_SHARDINGS, BoundaryShardings
from zyxf.transforms.staging.dynamic_axes import DynamicAxes
from zyxf.transforms.staging.retracing import TraceKey, explain, is_remade
from zyxf.transforms.staging.selections import Selection, parameters_of
from zyxf.transforms.staging.stages import ShapeDtypeStruct, Traced, abstract_type, explicit_only

T = TypeVar("T")

# Kept by function, so that calling `jit(f)` again does not trace again.
_traces: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()
# By the identity of a function, since a callable object may be unhashable.
_bodies: dict[int, dict[Any, Any]] = {}
# Not a WeakSet, which cannot be copied while another thread adds to it.
_caches: set[weakref.ref[TraceCache]] = set()
_MOST_SIGNATURES = 1024


class Sized(NamedTuple):
    """A graph, the values of its named sizes in one call, and the types of that call's results."""

    traced: Traced
    sizes: dict[str, int]
    result_types: Sequence[ArrayType]


class TraceCache:
    """A function's graphs. Unless it `compiles` them, it shares none with another cache."""

    def __init__(
        self,
        function: Callable[..., Any],
        static: Selection,
        dynamic: DynamicAxes | None,
        compiles: bool,
        shardings: BoundaryShardings = NO_SHARDINGS,
    ) -> None:
        self.function = function
        self._static = static
        self._dynamic = dynamic
        self._compiles = compiles
        self._shardings = shardings
        # Holds a `Traced` for each key of `trace`.
        self._traces: dict[Any, Any] = {}
        if compiles and shardings is NO_SHARDINGS and isinstance(function, types.FunctionType):
            self._traces = _traces.setdefault(function, self._traces)
        # What each signature of a call came to, with `Jitted`'s shortcuts.
        # With dynamic axes there is a signature for each size, so those are kept apart, and only so many.
        self.calls = self._traces if dynamic is None else {}
        _caches.add(weakref.ref(self, _caches.discard))

    def __repr__(self) -> str:
        return f"jit({name_of(self.function)})"

    def count(self) -> int:
        return sum(isinstance(entry, Traced) for entry in self._traces.values())

    def clear(self) -> None:
        self._traces.clear()
        self.calls.clear()

    def general_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        """The graph for arguments like these, with a name for each dynamic size."""
        leaves, structure, statics = self.flatten(args, kwargs)
        types = tuple(self.convert(leaves, structure, statics, abstract_type))
        return self.trace(structure, statics, self._generalise(structure, statics, types)[0])

    def sized_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sized:
        """The graph that would serve a call with arguments like these."""
        leaves, structure, statics = self.flatten(args, kwargs)
        return self.sized(structure, statics, tuple(self.convert(leaves, structure, statics, abstract_type)))

    def eval_shape(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        traced, _, result_types = self.sized_for(args, kwargs)
        shardings = traced.result_shardings
        if self._shardings.results is None:
            shardings = list(map(explicit_only, shardings, result_types))
        return traced.describe_results(result_types, shardings)

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], PyTreeDef, tuple]:
        """The leaves and structure of the traced arguments, and the static ones with their places."""
        if self._static.is_empty:
            if not kwargs and ONLY_CONCRETE.issuperset(map(type, args)):
                return list(args), _plain_structure(len(args)), ()
            return *pytree.flatten((args, kwargs)), ()
        statics: dict[int | str, Any] = {
            position: arg
            for position, arg in enumerate(args)
            if self._static.has_position(position, len(args))
        }
        statics.update({name: kwargs[name] for name in sorted(kwargs) if name in self._static.names})
        for place, value in statics.items():
            try:
                hash(value)
            except TypeError:
                raise ValueError(
                    f"Static argument {place!r} of {self} must be hashable, but is {type(value).__name__}. "
                    "Pass a tuple or another hashable value, or let the argument be traced."
                ) from None
        args = tuple(arg for position, arg in enumerate(args) if position not in statics)
        kwargs = {name: arg for name, arg in kwargs.items() if name not in statics}
        # 1, 1.0 and True are equal, but trace differently.
        return *pytree.flatten((args, kwargs)), tuple((p, value, type(value)) for p, value in statics.items())

    def convert(
        self, leaves: list[Any], structure: PyTreeDef, statics: tuple, convert: Callable[[Any], Any]
    ) -> list[Any]:
        for position, leaf in enumerate(leaves):
            if type(leaf) is Ref:
                raise TypeError(f"{self} cannot be traced or lowered for a Ref. Call the function instead.")
            described = convert is abstract_type and hasattr(leaf, "shape") and hasattr(leaf, "dtype")
            if not (is_array_like(leaf) or described):
                remedy = "Only lower and eval_shape take one" if isinstance(leaf, ShapeDtypeStruct) else None
                name = self.leaf_names(structure, statics)[position]
                raise TypeError(
                    f"The traced {name} of {self} must be an array or a number, but is "
                    f"{type(leaf).__name__}. {remedy or 'List it in static_argnums or static_argnames'}."
                )
        return [convert(leaf) for leaf in leaves]

    def leaf_names(self, structure: PyTreeDef, statics: tuple) -> list[str]:
        arguments = self._argument_names(_leaf_places(structure, statics))
        return [
            name + "".join(map(str, path[2:])) for name, path in zip(arguments, pytree.leaf_paths(structure))
        ]

    def sized(self, structure: PyTreeDef, statics: tuple, types: tuple[ArrayType, ...]) -> Sized:
        """The graph that serves a call with arguments of these types."""
        if self._dynamic is None:
            traced = self.trace(structure, statics, types)
            return Sized(traced, {}, traced.result_types)
        key = (structure.spec, statics, types, tracing_options(), active_patterns())
        is_lasting = not (is_within_body() or named_axes())
        if is_lasting and (sized := self.calls.get(key)) is not None:
            return sized
        general, sizes = self._generalise(structure, statics, types)
        # Within a body this function is inlined, at the shapes that it has there. Sizes at which an array is
        # empty or a slice does not fit get a graph of their own too, or the error that those shapes deserve.
        is_general = (
            not is_within_body() and all(isinstance(t.size, int) for t in types) and all(sizes.values())
        )
        if is_general:
            traced = self.trace(structure, statics, general)
            is_general = first_unmet(conditions(traced.closed.graph), sizes) is None
        if not is_general:
            traced, sizes = self.trace(structure, statics, types), {}
        result_types = resolve_within(tuple(traced.result_types), sizes) if sizes else traced.result_types
        sized = Sized(traced, sizes, result_types)
        if is_lasting and not traced.closed.captures_tracers:
            if len(self.calls) >= _MOST_SIGNATURES:
                self.calls.clear()
            self.calls[key] = sized
        return sized

    def trace(self, structure: PyTreeDef, statics: tuple, input_types: tuple[ArrayType, ...]) -> Traced:
        axes = tuple((axis.name, axis.size) for axis in named_axes())
        key = (structure.spec, statics, input_types, tracing_options(), axes, active_patterns())
        traced = self._traces.get(key)
        if traced is not None:
            return traced
        remade = self._compiles and is_remade(self.function)
        if self._compiles and config.read("no_tracing"):
            reason = self._why_traced(TraceKey(*key), remade)
            raise RuntimeError(f"{self} must be traced, but 'no_tracing' is set: {reason}.")
        if config.read("log_compiles"):
            eager.logger.warning("Tracing %s: %s.", self, self._why_traced(TraceKey(*key), remade))

        def with_statics(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            arguments = list(args)
            for place, value, _ in statics:
                if isinstance(place, int):
                    arguments.insert(place, value)
                else:
                    kwargs[place] = value
            return self.function(*arguments, **kwargs)

        flat = FlatFunction(with_statics, structure, name_of(self.function))
        places = _leaf_places(structure, statics)
        with (
            rare_collections(),
            timeline.compile_phase("tracing", repr(self)),
            BodyTrace(repr(self), has_static_argnums=True) as trace,
        ):
            tracers = self._shardings.on_arguments([trace.new_input(type) for type in input_types], structure)
            trace.input_names.update(zip(trace.inputs, self._argument_names(places)))
            with strict_comparisons():
                results = self._shardings.on_results(flat(*tracers), flat.result_structure)
                closed = trace.close(results)
        closed = closed._replace(graph=dataclasses.replace(closed.graph, name=repr(self)))
        count = len(structure.children()[0].children()) + sum(isinstance(p, int) for p, _, _ in statics)
        given = ([*map(given_sharding, arrays)] for arrays in (tracers, results))
        traced = Traced(closed, structure, flat.result_structure, places, count, *given)
        traced.wants_tuning = trace.wants_tuning
        # A graph that closed over another trace's values is good for this call alone.
        if all(isinstance(capture, ConcreteArray) for capture in trace.captures.values()):
            self._traces[key] = traced
        return traced

    def _generalise(
        self, structure: PyTreeDef, statics: tuple, types: tuple[ArrayType, ...]
    ) -> tuple[tuple[ArrayType, ...], dict[str, Any]]:
        if self._dynamic is None:
            return types, {}
        places = [place for place, _, _ in statics]
        return self._dynamic.generalise(structure, places, types, lambda: self.leaf_names(structure, statics))

    def _why_traced(self, key: TraceKey, remade: bool) -> str:
        earlier = [TraceKey(*other) for other, known in list(self._traces.items()) if type(known) is Traced]
        return explain(key, earlier, lambda place: self._argument_names([place])[0], remade)

    def _argument_names(self, places: Iterable[int | str]) -> list[str]:
        parameters = parameters_of(self.function) or []
        names = dict(enumerate(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD))
        return [
            f"argument {names.get(place, place) if isinstance(place, int) else place!r}" for place in places
        ]


@functools.cache
def _plain_structure(count: int) -> PyTreeDef:
    """The structure of a call that passes only arrays, by position."""
    return pytree.flatten(((0,) * count, {}))[1]


def _leaf_places(structure: PyTreeDef, statics: tuple) -> list[int | str]:
    """For each traced leaf, the position or the keyword of the argument that holds it."""
    static_positions = [place for place, _, _ in statics if isinstance(place, int)]
    places = []
    for group, entry, *_ in structure.spec.paths():
        for static in static_positions if group == 0 else ():
            entry += static <= entry
        places.append(entry)
    return places


def eager_body(function: Callable[..., Any], signature: Hashable, trace: Callable[[], T]) -> T:
    """`trace()`, kept as long as `function` lives. Not within a transform, whose values it may close over."""
    if state.stack:
        return trace()
    key = signature, call_options(), active_patterns()
    try:
        if id(function) not in _bodies:
            weakref.finalize(function, _bodies.pop, id(function), None).atexit = False
        known = _bodies.setdefault(id(function), {})
        if key in known:
            return known[key]
    except (TypeError, ValueError):
        # It has no weak references, or a container's static data cannot be compared.
        known = {}
    known[key] = traced = trace()
    return traced


def clear_traces() -> None:
    _traces.clear()
    for bodies in list(_bodies.values()):
        bodies.clear()
    for reference in _caches.copy():
        if (cache := reference()) is not None:
            cache.clear()

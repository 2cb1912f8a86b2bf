"""`jit`: trace a function once per signature, and run it as compiled kernels."""

from __future__ import annotations

import copy
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from zyxf.core import eager, pytree
from zyxf.core.array import Array, ConcreteArray, is_array_like
from zyxf.core.bounds import has_checks
from zyxf.core.nan_checks import made_nan, nan_error
from zyxf.core.packed import PackedArray, formats_of
from zyxf.core.pytree import PyTreeDef
from zyxf.core.tracing import (
    ONLY_CONCRETE,
    BodyTrace,
    Closed,
    apply,
    live,
    named_axes,
    owner,
    replay,
    state,
    to_array,
)
from zyxf.graph import calls
from zyxf.graph.builder import specialise
from zyxf.graph.dims import resolve_within, strict_comparisons
from zyxf.graph.nodes import NAME
from zyxf.graph.patterns.offers import with_offers
from zyxf.graph.patterns.registry import active as active_patterns
from zyxf.graph.sizing import conditions, first_unmet, memoised_specialisation
from zyxf.graph.types import ArrayType
from zyxf.runtime import timeline
from zyxf.runtime.collector import rare_collections
from zyxf.runtime.device import Device, Executable
from zyxf.runtime.discovery import default_device, devices
from zyxf.settings import call_options, config, tracing_options
from zyxf.transforms.arguments import FlatFunction, as_tuple, name_of, require_callable
from zyxf.transforms.dynamic_axes import DynamicAxes
from zyxf.transforms.retracing import Build, TraceKey, explain, explain_build, is_remade
from zyxf.transforms.stages import Building, Lowered, ShapeDtypeStruct, Traced, abstract_type

# Kept by function, so that calling `jit(f)` again does not trace again.
_traces: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()
_jitted: weakref.WeakSet[Jitted] = weakref.WeakSet()
_READY = frozenset([ConcreteArray, PackedArray])
_MOST_SIGNATURES = 1024


def call_closed(
    closed: Closed, arguments: Sequence[Array], sizes: calls.Sizes = (), autotune: bool | None = None
) -> list[Array]:
    """Run a graph as one compiled program, or as part of the body that is being traced.

    `sizes` are the values of the named sizes that are the graph's own.
    """
    operands = [*closed.captures, *arguments]
    if _is_within_body():
        for trace in state.stack if autotune else ():
            trace.wants_tuning = True
        return replay(memoised_specialisation(closed.graph, sizes) if sizes else closed.graph, operands)
    options = ({"sizes": sizes} if sizes else {}) | ({} if autotune is None else {"autotune": autotune})
    return apply(calls.JIT, operands, {"body": closed.graph, **options})


def _is_within_body() -> bool:
    return bool(state.stack) and state.stack[-1].body is not None


class _Selection:
    """Some of a function's arguments, however a call passes them."""

    def __init__(self, function: Callable[..., Any], numbers: Any, names: Any, option: str) -> None:
        self.numbers, self.names = frozenset(as_tuple(numbers)), frozenset(as_tuple(names))
        self.option = option
        self.is_empty = not (self.numbers or self.names)
        if not self.is_empty:
            self._complete_from_signature(function)

    def _complete_from_signature(self, function: Callable[..., Any]) -> None:
        parameters = _parameters(function)
        if parameters is None:
            return
        kinds = {parameter.kind for parameter in parameters}
        positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        unknown: list[Any] = []
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown += [n for n in self.numbers if not -len(positional) <= n < len(positional)]
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            unknown += self.names - {parameter.name for parameter in parameters}
        if unknown:
            raise ValueError(
                f"{self.option} names {unknown}, but {name_of(function)} takes "
                f"{[parameter.name for parameter in parameters]}."
            )
        self.names |= {name for number, name in enumerate(positional) if number in self.numbers}
        self.numbers |= {number for number, name in enumerate(positional) if name in self.names}

    def has_position(self, position: int, count: int) -> bool:
        return position in self.numbers or position - count in self.numbers


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None


class _Shortcut(NamedTuple):
    """What a call that passes only concrete arrays, by position, came to."""

    executable: Executable
    captures: tuple[Array, ...]
    result_types: Sequence[ArrayType]
    committed: Device | None
    unflatten: Callable[[Sequence[Array]], Any]
    sizes: dict[str, int]


class _Sized(NamedTuple):
    """A graph, the values of its named sizes in one call, and the types of that call's results."""

    traced: Traced
    sizes: dict[str, int]
    result_types: Sequence[ArrayType]


class Jitted:
    """A function that runs as compiled kernels. `jit` makes one."""

    # Not if it is only there to be traced, as by `eval_shape`.
    _compiles = True

    def __init__(
        self,
        function: Callable[..., Any],
        static: _Selection,
        donated: _Selection,
        device: Device | None,
        dynamic: DynamicAxes | None,
        autotune: bool | None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._static = static
        self._donated = donated
        self._device = device
        self._dynamic = dynamic
        self._autotune = autotune
        self._donations: weakref.WeakKeyDictionary[Traced, frozenset[int]] = weakref.WeakKeyDictionary()
        # All that tells this function's executables from those of another `jit` of the same function.
        self._placement = device, donated.numbers, donated.names, autotune
        # Holds a `Traced` for each key of `_trace`, and a `_Shortcut` for each signature of `__call__`.
        self._traces: dict[Any, Any] = {}
        if isinstance(function, types.FunctionType):
            self._traces = _traces.setdefault(function, self._traces)
        # With dynamic axes there is a signature for each size, so those are kept apart, and only so many.
        self._calls = self._traces if dynamic is None else {}
        _jitted.add(self)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({name_of(self._function)})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs or state.stack) and self._static.is_empty:
            key: list[Any] = [self._placement, call_options(), active_patterns()]
            for arg in args:
                if type(arg) is not ConcreteArray:
                    break
                key += arg.type, arg.committed
            else:
                shortcut = self._calls.get(signature := tuple(key))
                if shortcut is None:
                    return self._call(args, kwargs, signature)
                executable, captures, result_types, committed, unflatten, sizes = shortcut
                return unflatten(
                    eager.run_executable(executable, captures + args, result_types, committed, sizes)
                )
        return self._call(args, kwargs, None)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], signature: tuple | None) -> Any:
        """With a `signature`, it leaves a shortcut for the next call that has the same one."""
        if config.read("disable_jit"):
            return self._function(*args, **kwargs)
        leaves, structure, statics = self._flatten(args, kwargs)
        tracing = state.stack
        if tracing or not _READY.issuperset(map(type, leaves)):
            leaves = [live(leaf) for leaf in self._convert(leaves, structure, statics, to_array)]
        traced, sizes, result_types = self._sized(structure, statics, tuple([leaf.type for leaf in leaves]))
        graph, captures = traced.closed
        operands: list[Any] = [*captures, *leaves]
        if tracing and owner(operands) is not None:
            autotune = self._autotune_of(traced)
            return traced.unflatten_results(
                call_closed(traced.closed, leaves, tuple(sizes.items()), autotune)
            )
        committed = self._device or eager.committed_device(operands)
        # The search for a NaN needs the arguments again.
        checks_nans = config.read("debug_nans")
        donated = frozenset() if checks_nans else self._donated_operands(traced)
        formats = formats_of(operands)
        device, autotune = committed or default_device(), self._autotune_of(traced)
        is_tuned = config.read("autotune") if autotune is None else autotune
        build = device, donated, formats, config.read("autotune_seconds") if is_tuned else None
        if build not in traced.builds:
            self._note_build(traced, Build(*build))
        executable = eager.compiled(graph, device, donated, formats, autotune)
        results = eager.run_executable(executable, operands, result_types, committed, sizes)
        if checks_nans:
            if made_nan(graph, results):
                names = self._leaf_names(structure, statics)
                raise nan_error(specialise(graph, sizes) if sizes else graph, operands, repr(self), names)
        elif signature is not None:
            self._calls[signature] = _Shortcut(
                executable,
                captures,
                result_types,
                committed,
                traced.unflatten_results,
                sizes,
            )
        return traced.unflatten_results(results)

    def trace(self, *args: Any, **kwargs: Any) -> Traced:
        """The graph for arguments like these. Each may be a `ShapeDtypeStruct`."""
        leaves, structure, statics = self._flatten(args, kwargs)
        types = tuple(self._convert(leaves, structure, statics, abstract_type))
        return self._trace(structure, statics, self._generalise(structure, statics, types)[0])

    def lower(self, *args: Any, **kwargs: Any) -> Lowered:
        """Prepare to compile for arguments like these, without running anything."""
        traced = copy.copy(self.trace(*args, **kwargs))
        traced.closed = traced.closed._replace(graph=with_offers(traced.closed.graph))
        leaves, structure, statics = self._flatten(args, kwargs)
        arrays: list[Any] = [*traced.closed.captures, *leaves]
        retrace = functools.partial(self._trace, structure, statics)
        committed = self._device or eager.committed_device([x for x in arrays if type(x) in _READY])
        formats = tuple(x.packing if type(x) is PackedArray else None for x in arrays)
        donated, autotune = self._donated_operands(traced), self._autotune_of(traced)
        return Lowered(
            traced, Building(committed, donated, formats if any(formats) else None, autotune), retrace
        )

    def eval_shape(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure, statics = self._flatten(args, kwargs)
        types = tuple(self._convert(leaves, structure, statics, abstract_type))
        traced, _, result_types = self._sized(structure, statics, types)
        return traced.unflatten_results(
            [ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in result_types]
        )

    def clear_cache(self) -> None:
        self._traces.clear()
        self._calls.clear()

    def _note_build(self, traced: Traced, build: Build) -> None:
        if traced.builds and config.read("log_compiles"):
            eager.logger.warning("Compiling %s again: %s.", self, explain_build(build, traced.builds))
        traced.builds[build] = None

    def _autotune_of(self, traced: Traced) -> bool | None:
        return True if self._autotune is None and traced.wants_tuning else self._autotune

    def _generalise(
        self, structure: PyTreeDef, statics: tuple, types: tuple[ArrayType, ...]
    ) -> tuple[tuple[ArrayType, ...], dict[str, Any]]:
        if self._dynamic is None:
            return types, {}
        places = [place for place, _, _ in statics]
        return self._dynamic.generalise(
            structure, places, types, lambda: self._leaf_names(structure, statics)
        )

    def _sized(self, structure: PyTreeDef, statics: tuple, types: tuple[ArrayType, ...]) -> _Sized:
        """The graph that serves a call with arguments of these types."""
        if self._dynamic is None:
            traced = self._trace(structure, statics, types)
            return _Sized(traced, {}, traced.result_types)
        key = (structure.spec, statics, types, tracing_options(), active_patterns())
        is_lasting = not (_is_within_body() or named_axes())
        if is_lasting and (sized := self._calls.get(key)) is not None:
            return sized
        general, sizes = self._generalise(structure, statics, types)
        # Within a body this function is inlined, at the shapes that it has there. Sizes at which an array is
        # empty or a slice does not fit get a graph of their own too, or the error that those shapes deserve.
        is_general = (
            not _is_within_body() and all(isinstance(t.size, int) for t in types) and all(sizes.values())
        )
        if is_general:
            traced = self._trace(structure, statics, general)
            is_general = first_unmet(conditions(traced.closed.graph), sizes) is None
        if not is_general:
            traced, sizes = self._trace(structure, statics, types), {}
        result_types = resolve_within(tuple(traced.result_types), sizes) if sizes else traced.result_types
        sized = _Sized(traced, sizes, result_types)
        if is_lasting and not traced.closed.captures_tracers:
            if len(self._calls) >= _MOST_SIGNATURES:
                self._calls.clear()
            self._calls[key] = sized
        return sized

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], PyTreeDef, tuple]:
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

    def _convert(
        self, leaves: list[Any], structure: PyTreeDef, statics: tuple, convert: Callable[[Any], Any]
    ) -> list[Any]:
        for position, leaf in enumerate(leaves):
            described = convert is abstract_type and hasattr(leaf, "shape") and hasattr(leaf, "dtype")
            if not (is_array_like(leaf) or described):
                remedy = "Only lower and eval_shape take one" if isinstance(leaf, ShapeDtypeStruct) else None
                name = self._leaf_names(structure, statics)[position]
                raise TypeError(
                    f"The traced {name} of {self} must be an array or a number, but is "
                    f"{type(leaf).__name__}. {remedy or 'List it in static_argnums or static_argnames'}."
                )
        return [convert(leaf) for leaf in leaves]

    def _trace(self, structure: PyTreeDef, statics: tuple, input_types: tuple[ArrayType, ...]) -> Traced:
        axes = tuple((axis.name, axis.size) for axis in named_axes())
        key = (structure.spec, statics, input_types, tracing_options(), axes, active_patterns())
        traced = self._traces.get(key)
        if traced is not None:
            return traced
        remade = self._compiles and is_remade(self._function)
        if config.read("log_compiles"):
            eager.logger.warning("Tracing %s: %s.", self, self._why_traced(TraceKey(*key), remade))

        def with_statics(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            arguments = list(args)
            for place, value, _ in statics:
                if isinstance(place, int):
                    arguments.insert(place, value)
                else:
                    kwargs[place] = value
            return self._function(*arguments, **kwargs)

        flat = FlatFunction(with_statics, structure, name_of(self._function))
        places = _leaf_places(structure, statics)
        with (
            rare_collections(),
            timeline.compile_stage("tracing", repr(self)),
            BodyTrace(repr(self)) as trace,
        ):
            tracers = [trace.new_input(type) for type in input_types]
            trace.input_names.update(zip(trace.inputs, self._argument_names(places)))
            with strict_comparisons():
                closed = trace.close(flat(*tracers))
        closed.graph.derived[NAME] = repr(self)
        count = len(structure.children()[0].children()) + sum(isinstance(p, int) for p, _, _ in statics)
        traced = Traced(closed, structure, flat.result_structure, places, count)
        traced.wants_tuning = trace.wants_tuning
        # A graph that closed over another trace's values is good for this call alone.
        if all(isinstance(capture, ConcreteArray) for capture in trace.captures.values()):
            self._traces[key] = traced
        return traced

    def _why_traced(self, key: TraceKey, remade: bool) -> str:
        earlier = [TraceKey(*other) for other, known in list(self._traces.items()) if type(known) is Traced]
        return explain(key, earlier, lambda place: self._argument_names([place])[0], remade)

    def _leaf_names(self, structure: PyTreeDef, statics: tuple) -> list[str]:
        arguments = self._argument_names(_leaf_places(structure, statics))
        return [
            name + "".join(map(str, path[2:])) for name, path in zip(arguments, pytree.leaf_paths(structure))
        ]

    def _argument_names(self, places: Iterable[int | str]) -> list[str]:
        parameters = _parameters(self._function) or []
        names = dict(enumerate(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD))
        return [
            f"argument {names.get(place, place) if isinstance(place, int) else place!r}" for place in places
        ]

    def _donated_operands(self, traced: Traced) -> frozenset[int]:
        if self._donated.is_empty:
            return frozenset()
        if traced not in self._donations:
            self._donations[traced] = self._find_donated_operands(traced)
        return self._donations[traced]

    def _find_donated_operands(self, traced: Traced) -> frozenset[int]:
        # A check that raises would leave them half overwritten.
        if has_checks(traced.closed.graph):
            return frozenset()
        return frozenset(
            operand
            for operand, place in enumerate(traced.places, len(traced.closed.captures))
            if (
                self._donated.has_position(place, traced.positional_count)
                if isinstance(place, int)
                else place in self._donated.names
            )
        )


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


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    dynamic_axes: Sequence[Any] | None = None,
    autotune: bool | None = None,
    keep_unused: bool = False,
    device: Device | None = None,
    backend: str | None = None,
    inline: bool = False,
) -> Any:
    """Compile a function of arrays. It is traced once for each combination of shapes, dtypes and statics.

    Static arguments are hashable Python values that the function may branch on. A donated argument's
    memory may be reused for a result, and the argument cannot be used again. What `keep_unused` and
    `inline` ask for always holds: a program takes all its arguments, and a jit within a jit is inlined.

    `dynamic_axes` names the axes whose size may change with no new trace or compilation. It has an entry
    for each argument: None, a dict such as `{0: "batch"}` for all its arrays, or a pytree of those.

    With `autotune`, the first call times other kernels and keeps the fastest, for about `autotune_seconds`.
    Later processes reuse the choices. If it is None, the option `autotune` decides.

    >>> @jit(static_argnames="power")
    ... def norm(x, power):
    ...     return (x**power).sum() ** (1 / power)
    """
    if device is not None and backend is not None:
        raise ValueError("jit takes a device or a backend, but not both.")
    if autotune not in (None, False, True):
        raise TypeError(
            f"autotune must be True, False or None, but is {autotune!r}. Set its time with autotune_seconds."
        )

    def decorate(function: Callable[..., Any]) -> Jitted:
        require_callable(function, "jit")
        static = _Selection(function, static_argnums, static_argnames, "static_argnums or static_argnames")
        donated = _Selection(function, donate_argnums, donate_argnames, "donate_argnums or donate_argnames")
        if both := (static.numbers & donated.numbers) | (static.names & donated.names):
            raise ValueError(f"An argument cannot be both static and donated, as {set(both)} is.")
        dynamic = None
        if dynamic_axes is not None:
            dynamic = DynamicAxes(dynamic_axes, _parameters(function), name_of(function))
        return Jitted(
            function, static, donated, devices(backend)[0] if backend else device, dynamic, autotune
        )

    return decorate if fun is None else decorate(fun)


def _traced_afresh(function: Callable[..., Any], static_argnums: Any = None) -> Jitted:
    jitted = jit(function, static_argnums=static_argnums)
    jitted._traces = jitted._calls = {}
    jitted._compiles = False
    return jitted


def eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The `ShapeDtypeStruct`s of `fun(*args, **kwargs)`, found without computing anything."""
    return _traced_afresh(fun).eval_shape(*args, **kwargs)


def make_jaxpr(
    fun: Callable[..., Any], static_argnums: int | Sequence[int] = (), *, return_shape: bool = False
) -> Callable[..., Any]:
    """A function that gives `fun`'s graph, which prints as text, for example arguments."""

    def traced_graph(*args: Any, **kwargs: Any) -> Any:
        traced = _traced_afresh(fun, static_argnums).trace(*args, **kwargs)
        return (traced, traced.out_info) if return_shape else traced

    return traced_graph


def clear_traces() -> None:
    _traces.clear()
    for jitted in _jitted:
        jitted.clear_cache()

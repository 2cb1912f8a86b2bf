"""`jit`: trace a function once per signature, and run it as compiled kernels."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zyxf.core import eager, ops, pytree
from zyxf.core.array import Array, ConcreteArray, next_serial
from zyxf.core.bounds import has_checks
from zyxf.core.nan_checks import checks_values, fault_error, fault_of_run
from zyxf.core.packed import PackedArray, formats_of
from zyxf.core.refs import ClosesOverRef, Ref, next_ref_serial
from zyxf.core.tracing import (
    ONLY_CONCRETE,
    Closed,
    apply,
    is_within_body,
    live,
    owner,
    replay,
    state,
    to_array,
)
from zyxf.graph import calls
from zyxf.graph.builder import specialise
from zyxf.graph.nodes import Graph
from zyxf.graph.patterns.offers import with_offers
from zyxf.graph.patterns.registry import active as active_patterns
from zyxf.graph.sizing import memoised_specialisation
from zyxf.graph.splits import MeshType
from zyxf.graph.types import ArrayType
from zyxf.runtime.discovery import default_device, local_devices
from zyxf.runtime.interface.device import Device, Executable
from zyxf.settings import call_options, config
from zyxf.transforms.arguments import name_of, require_callable, wraps
from zyxf.transforms.staging.boundary_shardings import NO_SHARDINGS, BoundaryShardings
from zyxf.transforms.staging.closed_refs import ClosedRefs, sharing_refs
from zyxf.transforms.staging.dynamic_axes import DynamicAxes
from zyxf.transforms.staging.ref_arguments import call_with_contents, taking_contents
from zyxf.transforms.staging.retracing import Build, explain_build
from zyxf.transforms.staging.selections import Selection, parameters_of
from zyxf.transforms.staging.stages import (
    Building,
    Lowered,
    ShapeDtypeStruct,
    Traced,
    abstract_type,
    mesh_program,
)
from zyxf.transforms.staging.trace_cache import TraceCache

_READY = frozenset([ConcreteArray, PackedArray])
# `to_array` makes a concrete array of each of these.
_PLAIN = frozenset([ConcreteArray, np.ndarray, np.float32, np.float64, np.int32, np.int64, bool, int, float])
_TYPE_AND_PLACE = operator.attrgetter("_type", "committed")
_STATIC = "static_argnums or static_argnames"


def call_closed(
    closed: Closed, arguments: Sequence[Array], sizes: calls.Sizes = (), autotune: bool | None = None
) -> list[Array]:
    """Run a graph as one compiled program, or as part of the body that is being traced.

    `sizes` are the values of the named sizes that are the graph's own.
    """
    operands = [*closed.captures, *arguments]
    if is_within_body():
        for trace in state.stack if autotune else ():
            trace.wants_tuning = True
        return replay(memoised_specialisation(closed.graph, sizes) if sizes else closed.graph, operands)
    params: calls.JitParams = {"body": closed.graph}
    if sizes:
        params["sizes"] = sizes
    if autotune is not None:
        params["autotune"] = autotune
    return apply(calls.JIT, operands, params)


class _Shortcut(NamedTuple):
    """All that is needed to repeat a call that passed only concrete arrays."""

    executable: Executable
    captures: tuple[Any, ...]
    result_types: Sequence[ArrayType]
    committed: Device | None
    unflatten: Callable[[Sequence[Array]], Any]
    sizes: dict[str, int]

    def run(self, leaves: Sequence[Any]) -> Any:
        executable, captures, result_types, committed, unflatten, sizes = self
        operands = (*captures, *leaves) if captures else leaves
        return unflatten(eager.run_executable(executable, operands, result_types, committed, sizes))


class Jitted:
    """A function that runs as compiled kernels. `jit` makes one."""

    # False for the form that takes the contents of the `Ref`s that its function closes over.
    _shares_refs = True

    def __init__(
        self,
        function: Callable[..., Any],
        static: Selection,
        donated: Selection,
        device: Device | None,
        dynamic: DynamicAxes | None,
        autotune: bool | None,
        shardings: BoundaryShardings = NO_SHARDINGS,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._cache = TraceCache(function, static, dynamic, compiles=True, shardings=shardings)
        self._static = static
        self._donated = donated
        self._device = device
        self._autotune = autotune
        self._donations: weakref.WeakKeyDictionary[Traced, frozenset[int]] = weakref.WeakKeyDictionary()
        # All that tells this function's executables from those of another `jit` of the same function.
        self._placement = device, donated.numbers, donated.names, autotune
        # Has a `_Shortcut` for each signature of `__call__`.
        self._calls = self._cache.calls
        # The `Ref`s that it was last found to close over, and what takes their contents as an argument.
        self._closing: tuple[Sequence[Ref], Jitted] | None = None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @property
    def __signature__(self) -> inspect.Signature | None:
        # Unless it may follow `__wrapped__`, `inspect` takes an object with `__get__` for a built-in.
        try:
            return inspect.signature(self._cache.function)
        except ValueError:
            return None

    def __repr__(self) -> str:
        return repr(self._cache)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs or state.stack) and self._static.is_empty:
            key: list[Any] = [self._placement, call_options(), active_patterns()]
            for arg in args:
                if type(arg) is not ConcreteArray:
                    break
                key += arg._type, arg.committed
            else:
                shortcut = self._calls.get(signature := tuple(key))
                return self._call(args, kwargs, signature) if shortcut is None else shortcut.run(args)
        return self._call(args, kwargs, None)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], signature: tuple | None) -> Any:
        """With a `signature`, it leaves a shortcut for the next call that has the same one."""
        if config.read("disable_jit"):
            return self._cache.function(*args, **kwargs)
        leaves, structure, statics = self._cache.flatten(args, kwargs)
        tracing = state.stack
        kinds = set(map(type, leaves))
        if not tracing and kinds <= _PLAIN:
            if kinds != ONLY_CONCRETE:
                leaves = list(map(to_array, leaves))
            if signature is None:
                arrays = tuple(map(_TYPE_AND_PLACE, leaves))
                signature = (
                    self._placement,
                    call_options(),
                    active_patterns(),
                    structure.spec,
                    statics,
                    arrays,
                )
                if (shortcut := self._calls.get(signature)) is not None:
                    return shortcut.run(leaves)
        elif tracing or not kinds <= _READY:
            if Ref in kinds:
                return call_with_contents(self._taking_contents, args, kwargs)
            leaves = [live(leaf) for leaf in self._cache.convert(leaves, structure, statics, to_array)]
        if self._closing and not all(ref._is_usable() for ref in self._closing[0]):
            self._closing = None
        if self._closing:
            return self._call_closing(args, kwargs, self._closing[0])
        start = next_ref_serial()
        try:
            traced, sizes, result_types = self._cache.sized(
                structure, statics, tuple([leaf._type for leaf in leaves])
            )
        except ClosesOverRef as found:
            if found.ref._serial > start or not self._shares_refs:
                raise
            return self._call_closing(args, kwargs, [found.ref])
        graph, captures = traced.closed
        operands: list[Any] = [*captures, *leaves]
        if tracing and owner(operands) is not None:
            autotune = self._autotune_of(traced)
            return traced.unflatten_results(
                call_closed(traced.closed, leaves, tuple(sizes.items()), autotune)
            )
        if MeshType.is_in_use and (program := mesh_program(graph, operands, sizes)):
            if self._device is not None:
                raise ValueError(f"{self} is to run on {self._device}, but has arrays on {program.mesh}.")
            donated = self._donated_operands(traced)
            return traced.unflatten_results(program.run(operands, donated, self._autotune_of(traced)))
        committed = self._device or eager.committed_device(operands)
        # The search for a NaN needs the arguments again.
        checks_nans = checks_values()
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
            if fault := fault_of_run(graph, results):
                names = self._cache.leaf_names(structure, statics)
                raise fault_error(
                    fault, specialise(graph, sizes) if sizes else graph, operands, repr(self), names
                )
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

    def _with_function(self, pure: Callable[..., Any]) -> Jitted:
        if self._cache._shardings is not NO_SHARDINGS or self._cache._dynamic is not None:
            raise NotImplementedError(f"{self} cannot use a Ref, since it has shardings or dynamic_axes.")
        return Jitted(pure, self._static, self._donated, self._device, None, self._autotune)

    @functools.cached_property
    def _taking_contents(self) -> Jitted:
        return self._with_function(taking_contents(self._cache.function))

    def _taking_closed(self, closed: ClosedRefs) -> Jitted:
        pure = self._with_function(closed.taking_contents(self._cache.function))
        pure._shares_refs = False
        return pure

    def _call_closing(self, args: tuple[Any, ...], kwargs: dict[str, Any], known: Sequence[Ref]) -> Any:
        def threaded(closed: ClosedRefs) -> Any:
            if not self._closing or self._closing[0] != closed.refs:
                self._closing = closed.refs, self._taking_closed(closed)
            return closed.call_with_contents(self._closing[1], args, kwargs)

        return sharing_refs(lambda: self(*args, **kwargs), threaded, known)

    def trace(self, *args: Any, **kwargs: Any) -> Traced:
        """The graph for arguments like these. Each may be a `ShapeDtypeStruct`."""
        if Ref in map(type, self._cache.flatten(args, kwargs)[0]):
            pure = self._taking_contents
            traced = call_with_contents(lambda *xs, **named: (pure.trace(*xs, **named), ()), args, kwargs)
            traced.ref_passers += (call_with_contents,)
            return traced

        def threaded(closed: ClosedRefs) -> Traced:
            traced = self._taking_closed(closed)._trace(args, closed.with_contents(kwargs))
            traced.ref_passers = (closed.call_with_contents,)
            return traced

        return sharing_refs(lambda: self._trace(args, kwargs), threaded)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        traced = copy.copy(self._cache.general_trace(args, kwargs))
        traced.donated = self._donated_operands(traced)
        traced.lowering = functools.partial(self._lowered, *self._cache.flatten(args, kwargs))
        return traced

    def lower(self, *args: Any, **kwargs: Any) -> Lowered:
        """Prepare to compile for arguments like these, without running anything."""
        return self.trace(*args, **kwargs).lower()

    def _lowered(self, leaves: Sequence[Any], structure: Any, statics: tuple, traced: Traced) -> Lowered:
        traced = copy.copy(traced)
        # It would keep the arguments alive for as long as the program.
        del traced.lowering
        traced.closed = traced.closed._replace(graph=with_offers(traced.closed.graph))
        retrace = functools.partial(self._cache.trace, structure, statics)
        return Lowered(traced, self._building(traced, leaves), retrace)

    def _building(self, traced: Traced, leaves: Sequence[Any]) -> Building:
        arrays: list[Any] = [*traced.closed.captures, *leaves]
        if program := mesh_program(traced.closed.graph, arrays):
            return Building(None, self._donated_operands(traced), None, self._autotune_of(traced), program)
        committed = self._device or eager.committed_device([x for x in arrays if type(x) in _READY])
        formats = tuple(x._packing if type(x) is PackedArray else None for x in arrays)
        donated, autotune = self._donated_operands(traced), self._autotune_of(traced)
        return Building(committed, donated, formats if any(formats) else None, autotune)

    def eval_shape(self, *args: Any, **kwargs: Any) -> Any:
        """The `ShapeDtypeStruct`s of the results for arguments like these. Nothing is computed."""
        if Ref in map(type, self._cache.flatten(args, kwargs)[0]):
            return call_with_contents(self._taking_contents.eval_shape, args, kwargs, writes=False)
        return sharing_refs(
            lambda: self._cache.eval_shape(args, kwargs),
            lambda closed: self._taking_closed(closed)._cache.eval_shape(args, closed.with_contents(kwargs))[
                0
            ],
        )

    def clear_cache(self) -> None:
        """Forget this function's traces and compiled programs, so that the next call traces it again."""
        self._cache.clear()
        vars(self).pop("_taking_contents", None)
        self._closing = None

    def _cache_size(self) -> int:
        """Libraries read this to tell whether a call traced again."""
        return self._cache.count()

    def _note_build(self, traced: Traced, build: Build) -> None:
        if traced.builds and config.read("log_compiles"):
            eager.logger.warning("Compiling %s again: %s.", self, explain_build(build, traced.builds))
        traced.builds[build] = None

    def _autotune_of(self, traced: Traced) -> bool | None:
        return True if self._autotune is None and traced.wants_tuning else self._autotune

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


class PreparedCall(NamedTuple):
    """What a call would run, for the tools that show it."""

    function: Callable[..., Any]
    traced: Traced
    executable: Executable
    # Those of the traced arguments, as they were given.
    leaves: list[Any]
    sizes: dict[str, int]
    # On a mesh, the graph of one device, whose executable this is.
    part: Graph | None = None


def prepare_call(jitted: Jitted, args: tuple[Any, ...], kwargs: dict[str, Any]) -> PreparedCall:
    """Compile, and run nothing. Unlike `lower`, it takes the graph that these very sizes would get."""
    cache = jitted._cache
    traced, sizes, _ = cache.sized_for(args, kwargs)
    leaves = cache.flatten(args, kwargs)[0]
    committed, donated, formats, autotune, program = jitted._building(traced, leaves)
    if program is not None:
        own = next(iter(program.executables(donated, autotune).values()))
        return PreparedCall(cache.function, traced, own, leaves, {}, program.graph)
    executable = eager.compiled(
        traced.closed.graph, committed or default_device(), donated, formats, autotune
    )
    return PreparedCall(cache.function, traced, executable, leaves, sizes)


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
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
    """Compile a function of arrays to fused kernels.

    The function is traced, with stand-ins for its arrays, once for each combination of shapes, dtypes and
    static arguments. Later calls run only the kernels, so Python's side effects happen only while it is
    traced, and it cannot branch on an array's contents: use `lax.cond` or `where`.

    Args:
        fun: The function. Its arguments and results may be pytrees of arrays. Leave it out to get a decorator
            with the other options.
        in_shardings: A sharding or a `PartitionSpec` for the traced arguments, or a tuple with a pytree of
            them for each. The function runs on their devices.
        out_shardings: The same for the results, which report them as their `sharding`.
        static_argnums: The positions of arguments that are hashable Python values, which the function may
            branch on or use as shapes. Each new value compiles again.
        static_argnames: The same, by name.
        donate_argnums: The positions of arguments whose memory may be reused for a result. They cannot be
            used after the call.
        donate_argnames: The same, by name.
        dynamic_axes: The axes whose size may change with no new trace or compilation. It has an entry for
            each argument: None, a dict such as `{0: "batch"}` for all its arrays, or a pytree of those.
        autotune: Whether the first call times other kernels and keeps the fastest, for about
            `autotune_seconds`. Later processes reuse the picks. If it is None, the option `autotune` decides.
        keep_unused: Has no effect, since a program always takes all its arguments.
        device: The device to run on. By default it is that of the committed arguments, or else the default
            one.
        backend: Run on the first device of this platform or back end. It cannot be given with `device`.
        inline: Has no effect, since a jit within a jit is always inlined.

    Returns:
        A function with the arguments of `fun`. It also has the methods `trace`, `lower`, `eval_shape` and
        `clear_cache`.

    Example:
        >>> @zyxf.jit(static_argnames="power")
        ... def total(x, power):
        ...     print("tracing")
        ...     return (x**power).sum()
        >>> print(total(jnp.array([3.0, 4.0]), power=2))
        tracing
        25.0
        >>> print(total(jnp.array([1.0, 2.0]), power=2))
        5.0
    """
    if device is not None and backend is not None:
        raise ValueError("jit takes a device or a backend, but not both.")
    if autotune not in (None, False, True):
        raise TypeError(
            f"autotune must be True, False or None, but is {autotune!r}. Set its time with autotune_seconds."
        )
    shardings = NO_SHARDINGS
    if pytree.flatten((in_shardings, out_shardings))[0]:
        if device is not None or backend is not None:
            raise ValueError("jit takes shardings or else a device or a backend, but not both.")
        shardings = BoundaryShardings(in_shardings, out_shardings)
        device = shardings.device()

    def decorate(function: Callable[..., Any]) -> Jitted:
        require_callable(function, "jit")
        static = Selection(function, static_argnums, static_argnames, _STATIC)
        donated = Selection(function, donate_argnums, donate_argnames, "donate_argnums or donate_argnames")
        if both := (static.numbers & donated.numbers) | (static.names & donated.names):
            raise ValueError(f"An argument cannot be both static and donated, as {set(both)} is.")
        dynamic = None
        if dynamic_axes is not None:
            dynamic = DynamicAxes(dynamic_axes, parameters_of(function), name_of(function))
        return Jitted(
            function,
            static,
            donated,
            local_devices(backend=backend)[0] if backend else device,
            dynamic,
            autotune,
            shardings,
        )

    return decorate if fun is None else decorate(fun)


def _traced_afresh(function: Callable[..., Any], static_argnums: Any = None) -> TraceCache:
    require_callable(function, "jit")
    return TraceCache(function, Selection(function, static_argnums, None, _STATIC), None, compiles=False)


def eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Find the shapes and dtypes of a function's results by tracing it, without computing anything.

    Args:
        fun: The function. It may return a `ShapeDtypeStruct` in place of an array.
        *args: Its arguments. A `ShapeDtypeStruct` can stand for any array.
        **kwargs: Its keyword arguments, likewise.

    Returns:
        The result of `fun`, with a `ShapeDtypeStruct` in place of each array.

    Example:
        >>> huge = zyxf.ShapeDtypeStruct((100_000, 50_000), jnp.float32)
        >>> zyxf.eval_shape(lambda x: x.T @ x, huge)
        ShapeDtypeStruct(shape=(50000, 50000), dtype=float32)
    """
    if Ref in map(type, pytree.flatten((args, kwargs))[0]):
        pure = functools.partial(eval_shape, taking_contents(fun))
        return call_with_contents(pure, args, kwargs, writes=False)
    require_callable(fun, "eval_shape")
    if isinstance(fun, Jitted):
        return fun.eval_shape(*args, **kwargs)

    @wraps(fun)
    def filled(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = pytree.flatten(fun(*args, **kwargs))
        return structure.unflatten(
            ops.zeros(abstract_type(x)) if isinstance(x, ShapeDtypeStruct) else x for x in leaves
        )

    def threaded(closed: ClosedRefs) -> Any:
        return _traced_afresh(closed.taking_contents(filled)).eval_shape(args, closed.with_contents(kwargs))[
            0
        ]

    return sharing_refs(lambda: _traced_afresh(filled).eval_shape(args, kwargs), threaded)


def make_jaxpr(
    fun: Callable[..., Any],
    static_argnums: int | Sequence[int] = (),
    axis_env: Sequence[tuple[Any, int]] | None = None,
    return_shape: bool = False,
) -> Callable[..., Any]:
    """Make a function that traces another and returns its graph, to be read. The text is not JAX's.

    Args:
        fun: The function.
        static_argnums: The positions of arguments that are passed as Python values, and not traced.
        axis_env: It must be empty. To bind an axis's name, trace a `vmap` that has it.
        return_shape: Whether to return the results' `ShapeDtypeStruct`s too.

    Returns:
        A function of example arguments, of which only the shapes and dtypes matter. It returns an
        `extend.core.ClosedJaxpr`, which prints as the graph, or with `return_shape` that and the shapes.

    Example:
        >>> zyxf.make_jaxpr(lambda x: jnp.sin(x) * x)(jnp.ones(3))
        graph(v0: float32[3]):
          v1: float32[3] = sin(v0)
          v2: float32[3] = mul(v1, v0)
          return v2
    """
    if axis_env:
        raise NotImplementedError("make_jaxpr cannot bind axis_env. Trace vmap(fun, axis_name=...) instead.")

    require_callable(fun, "make_jaxpr")

    @wraps(fun)
    def keeping_closure(*args: Any, **kwargs: Any) -> Any:
        state.stack[-1].closure_serial = next_serial()
        return fun(*args, **kwargs)

    def traced_graph(*args: Any, **kwargs: Any) -> Any:
        def with_refs(*_: ClosedRefs) -> Traced:
            return jit(keeping_closure, static_argnums=static_argnums).trace(*args, **kwargs)

        cache = _traced_afresh(keeping_closure, static_argnums)
        if Ref in map(type, cache.flatten(args, kwargs)[0]):
            traced = with_refs()
        else:
            traced = sharing_refs(lambda: cache.general_trace(args, kwargs), with_refs)
        return (traced.jaxpr, traced.out_info) if return_shape else traced.jaxpr

    return traced_graph

"""The stages of a jitted function: traced, lowered, compiled."""

import builtins
import dataclasses
import functools
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from zyxf import errors
from zyxf.core import eager, pytree
from zyxf.core.array import ConcreteArray, given_sharding, is_array_like, type_of
from zyxf.core.avals import ShapedArray, aval_of
from zyxf.core.layouts import Format, without_layout
from zyxf.core.meshes import Mesh
from zyxf.core.nan_checks import checks_values, fault_error, fault_of_run
from zyxf.core.packed import Formats, formats_of
from zyxf.core.placement import constrain_result
from zyxf.core.pytree import PyTreeDef
from zyxf.core.refs import Ref
from zyxf.core.sharded import ShardedArray, placement_for
from zyxf.core.shardings import (
    NamedSharding,
    Sharding,
    as_sharding,
    in_types,
    is_spread,
    sharding_in,
    split_by,
    whole_on,
)
from zyxf.core.tracing import Closed
from zyxf.graph import dtypes
from zyxf.graph.builder import specialise
from zyxf.graph.dims import Dim, SymbolicDim, resolve_within, solve_sizes
from zyxf.graph.mesh_ops import meshes_of
from zyxf.graph.nodes import Graph
from zyxf.graph.printer import format_graph
from zyxf.graph.sizing import conditions, first_unmet, memoised_specialisation
from zyxf.graph.splits import NONE, MeshType, on_mesh
from zyxf.graph.types import ArrayType
from zyxf.runtime.discovery import default_device
from zyxf.runtime.interface.device import Device, MemoryAnalysis
from zyxf.transforms.arguments import flatten_arrays, float0_as_numpy
from zyxf.transforms.external.jaxprs import ClosedJaxpr, view_of

if TYPE_CHECKING:
    from zyxf.core.mesh_programs import MeshProgram


@dataclass(frozen=True, init=False, repr=False)
class ShapeDtypeStruct:
    """A shape and a dtype with no data. It stands for an array in `eval_shape`, `lower` and callbacks.

    Args:
        shape: The size of each axis.
        dtype: The type of the elements.
        sharding: Where the array would lie: None, a sharding, or a `PartitionSpec` over the current mesh.
        weak_type: Whether it promotes as a Python number does.

    Example:
        >>> zyxf.ShapeDtypeStruct((2, 3), jnp.int8).size
        6
    """

    shape: tuple[Any, ...]
    dtype: Any
    sharding: Sharding | None
    weak_type: bool

    def __init__(
        self, shape: Sequence[Dim], dtype: Any, *, sharding: Any = None, weak_type: bool = False
    ) -> None:
        if (sharding := without_layout(sharding)) is not None:
            sharding = as_sharding("ShapeDtypeStruct", sharding)
        object.__setattr__(self, "sharding", sharding)
        if dtype is None:
            raise ValueError("ShapeDtypeStruct needs a dtype, but got None.")
        object.__setattr__(self, "shape", tuple(shape))
        object.__setattr__(self, "dtype", dtypes.as_dtype(dtype))
        object.__setattr__(self, "weak_type", weak_type)

    @classmethod
    def like(cls, x: Any) -> "ShapeDtypeStruct":
        """One that stands for the array `x`."""
        shape, dtype, weak_type = abstract_type(x)
        return cls(shape, dtype, sharding=getattr(x, "sharding", None), weak_type=weak_type)

    def update(self, **changes: Any) -> "ShapeDtypeStruct":
        """A copy with some of the constructor's arguments changed."""
        return dataclasses.replace(self, **changes)

    @property
    def format(self) -> Format:
        return Format(None, self.sharding)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return ArrayType(self.shape, self.dtype).size

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object: the shape has rank 0.")
        return self.shape[0]

    def __repr__(self) -> str:
        details = (
            f", sharding={self.sharding}" if self.sharding else ""
        ) + ", weak_type=True" * self.weak_type
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype}{details})"


def abstract_type(x: Any) -> ArrayType:
    """The type of an array, a number, or anything with a shape and a dtype."""
    if is_array_like(x) or not (hasattr(x, "shape") and hasattr(x, "dtype")):
        return type_of(x)
    shape = tuple(dim if isinstance(dim, SymbolicDim) else operator.index(dim) for dim in x.shape)
    type = ArrayType(shape, dtypes.canonical(x.dtype), getattr(x, "weak_type", False))
    if isinstance(x, ShapeDtypeStruct) and is_spread(sharding := x.sharding):
        return on_mesh(type, sharding.mesh, split_by(sharding, shape), NONE)
    return type


def mesh_program(
    graph: Graph, operands: Sequence[Any], sizes: dict[str, int] | None = None
) -> "MeshProgram | None":
    """None unless the graph or an operand, which may be a `ShapeDtypeStruct`, is on several devices."""
    if not MeshType.is_in_use:
        return None
    # Imported late, since most programs have no mesh.
    from zyxf.core.mesh_programs import placement_in, program_for

    def placement(x: Any) -> Any:
        is_described = (
            type(x) is ShapeDtypeStruct and is_spread(x.sharding) and isinstance(x.sharding.mesh, Mesh)
        )
        return placement_for(x.sharding, x.shape) if is_described else placement_in(x)

    placements = tuple(map(placement, operands))
    if not (any(placements) or meshes_of(graph)):
        return None
    return program_for(memoised_specialisation(graph, tuple(sizes.items())) if sizes else graph, placements)


def typeof(x: Any) -> ShapedArray:
    """The `shape`, `dtype`, `weak_type` and `sharding` of an array, traced or not, or of a number."""
    if type(x) is Ref:
        return x.aval
    return aval_of(abstract_type(x), x.sharding if isinstance(x, ShapeDtypeStruct) else given_sharding(x))


def explicit_only(sharding: Sharding | None, type: ArrayType) -> Sharding | None:
    """What `eval_shape` tells of a result's sharding."""
    sharding = sharding or (sharding_in(type) if isinstance(type, MeshType) else None)
    is_explicit = isinstance(sharding, NamedSharding) and sharding.mesh.explicit_axes
    return in_types(sharding, type.ndim) if is_explicit else None


def _as_result(array: Any, sharding: Sharding | None) -> Any:
    return float0_as_numpy(array if sharding is None else constrain_result(array, sharding))


@dataclasses.dataclass(frozen=True)
class ArgInfo:
    """The `shape` and `dtype` of one array among a stage's arguments, and whether it is `donated`."""

    _aval: ShapedArray
    donated: bool
    shape = property(lambda self: self._aval.shape)
    dtype = property(lambda self: self._aval.dtype)


class _Stage:
    """What every stage tells of its function. The arguments are `(args, kwargs)`, without the static ones."""

    _traced: "Traced"

    in_tree = property(lambda self: self._traced.argument_structure, doc="The structure of the arguments.")

    @property
    def out_tree(self) -> PyTreeDef:
        """The structure of the result."""
        structure = self._traced.result_structure
        for _ in self._traced.ref_passers:
            structure = structure.children()[0]
        return structure

    @property
    def donate_argnums(self) -> tuple[int, ...]:
        """The positions of the donated arrays among the arguments' leaves."""
        traced = self._traced
        return tuple(sorted(operand - len(traced.closed.captures) for operand in traced.donated))

    @property
    def in_avals(self) -> Any:
        """The arguments, with its type in place of each array."""
        graph, captures = self._traced.closed
        return self.in_tree.unflatten(map(aval_of, graph.input_types[len(captures) :]))

    @property
    def args_info(self) -> Any:
        """The arguments, with an `ArgInfo` in place of each array."""
        avals, donated = pytree.flatten(self.in_avals)[0], self.donate_argnums
        return self.in_tree.unflatten(ArgInfo(aval, n in donated) for n, aval in enumerate(avals))

    @property
    def out_info(self) -> Any:
        """The function's result, with a `ShapeDtypeStruct` in place of each array."""
        described = self._traced.describe_results(self._traced.result_types, self._traced.result_shardings)
        for _ in self._traced.ref_passers:
            described = described[0]
        return described


class Traced(_Stage):
    """The first stage of a jitted function: its graph for one signature. It prints as text.

    `jit(f).trace(*args)` returns one.
    """

    # Whether it calls a function that was jitted with `autotune=True`.
    wants_tuning = False
    # `jit`'s `trace` sets these on a copy, since they depend on more than the graph does.
    donated: frozenset[int] = frozenset()
    lowering: Callable[["Traced"], "Lowered"]
    # If it uses `Ref`s, the graph takes their contents and returns `(result, written)`. Each of these makes
    # one such call from `(pure, args, kwargs)`, innermost first.
    ref_passers: tuple[Callable[..., Any], ...] = ()
    _traced = property(lambda self: self)

    def __init__(
        self,
        closed: Closed,
        argument_structure: PyTreeDef,
        result_structure: PyTreeDef,
        places: Sequence[int | str],
        positional_count: int,
        argument_shardings: Sequence[Sharding | None] = (),
        result_shardings: Sequence[Sharding | None] = (),
    ) -> None:
        self.closed = closed
        self.argument_structure = argument_structure
        self.result_structure = result_structure
        self.result_types = closed.graph.output_types
        self.argument_shardings = argument_shardings or [None] * argument_structure.num_leaves
        self.result_shardings = shardings = result_shardings or [None] * len(self.result_types)
        self.unflatten_results = rebuild = result_structure.unflattener()
        if any(shardings) or any(type.dtype is dtypes.FLOAT0 for type in self.result_types):
            self.unflatten_results = lambda leaves: rebuild(list(map(_as_result, leaves, shardings)))
        # For each traced leaf, the position or keyword of its argument.
        self.places = places
        self.positional_count = positional_count
        # Each `Build` that calls have compiled it for, in order.
        self.builds: dict[Any, None] = {}

    @functools.cached_property
    def jaxpr(self) -> ClosedJaxpr:
        """The graph, as `make_jaxpr` gives it."""
        return view_of(self.closed)

    def lower(self) -> "Lowered":
        """The next stage, as `jit(f).lower(*args)` gives it."""
        return self.lowering(self)

    def describe_results(self, types: Sequence[ArrayType], shardings: Sequence[Sharding | None]) -> Any:
        """As `out_info`, with these types and shardings."""
        return self.result_structure.unflatten(
            [
                ShapeDtypeStruct(t.shape, t.dtype, sharding=s, weak_type=t.weak_type)
                for t, s in zip(types, shardings)
            ]
        )

    def __repr__(self) -> str:
        return format_graph(self.closed.graph)


# Traces the same function for other types of its traced leaves.
Retrace = Callable[[tuple[ArrayType, ...]], Traced]


class Building(NamedTuple):
    """How a graph is compiled."""

    committed: Device | None
    donated: frozenset[int]
    formats: Formats | None
    autotune: bool | None
    # If it runs on several devices.
    program: "MeshProgram | None" = None


class Lowered(_Stage):
    """The second stage of a jitted function: traced, with its device chosen, and not yet compiled.

    `jit(f).lower(*args)` returns one.
    """

    def __init__(self, traced: Traced, building: Building, retrace: Retrace) -> None:
        self._traced = traced
        self._building = building
        self._retrace = retrace

    def as_text(self, *, debug_info: bool = False) -> str:
        """The graph, as `make_jaxpr` prints it. It shows named scopes with or without `debug_info`."""
        return repr(self._traced)

    def cost_analysis(self) -> dict[str, float]:
        """The "flops", "transcendentals" and "bytes accessed" of the graph as it was traced, with no fusion.

        A multiply-add is two flops, and a comparison or an operation on integers is one. A `scan` counts all
        its steps, a while loop one, and a `cond` its dearest branch.
        """
        from zyxf.lower.explain import totals

        counts = totals.graph_totals(self._traced.closed.graph)
        return {name: float(counts[name]) for name in (totals.FLOPS, totals.TRANSCENDENTALS, totals.BYTES)}

    def compile(self, compiler_options: dict[str, Any] | None = None) -> "Compiled":
        """Generate and build the kernels now, without running them, and return the `Compiled` function.

        `compiler_options` are XLA's, so any raises.
        """
        if compiler_options:
            raise errors.JaxRuntimeError(
                f"zyxf does not use XLA, so it has no {', '.join(compiler_options)}."
            )
        kind = _CompiledWithRefs if self._traced.ref_passers else Compiled
        return kind(self._traced, self._building, self._retrace)


class Compiled(_Stage):
    """The last stage of a jitted function: kernels for one signature, ready to run.

    Call it with the arguments that were not static. It raises on other shapes or dtypes, and cannot be
    transformed.

    Example:
        >>> x = jnp.array([1.0, 2.0])
        >>> compiled = zyxf.jit(lambda x: 2 * x).lower(x).compile()
        >>> print(compiled(x))
        [2. 4.]
    """

    _on_mesh: "MeshProgram | None" = None

    def __init__(self, traced: Traced, building: Building, retrace: Retrace) -> None:
        self._traced = traced
        self._lowered = Lowered(traced, building, retrace)
        self._at_shapes = lambda types: Compiled(retrace(types), building, retrace)
        self._committed, donated, self._formats, self._autotune, self._on_mesh = building
        if self._on_mesh is not None:
            self._donated = donated
            self._executable = next(iter(self._on_mesh.executables(donated, self._autotune).values()))
            return
        device = self._committed or default_device()
        self._executable = eager.compiled(traced.closed.graph, device, donated, self._formats, self._autotune)

    @property
    def tuning(self) -> Any:
        """What the tuner picked, which prints as a list, or None if it was not tuned."""
        return self._executable.tuning

    @property
    def collectives(self) -> Sequence[Any]:
        """A mesh's collectives. Each has a `name`, an `operand`, `devices`, `times` and a `cause`."""
        return self._on_mesh.collectives if self._on_mesh else []

    def _shardings(self, structure: PyTreeDef, given: Sequence[Sharding | None], side: int) -> Any:
        chosen = (
            self._on_mesh.shardings[side]
            if self._on_mesh
            else [whole_on(self._executable.device, 0)] * len(given)
        )
        return structure.unflatten(
            [own or other for own, other in zip(given, chosen[len(chosen) - len(given) :])]
        )

    @property
    def input_shardings(self) -> Any:
        """The sharding of each traced argument, as `(args, kwargs)`."""
        return self._shardings(self._traced.argument_structure, self._traced.argument_shardings, 0)

    @property
    def output_shardings(self) -> Any:
        """The sharding of each result."""
        return self._shardings(self._traced.result_structure, self._traced.result_shardings, 1)

    @property
    def kernels(self) -> Sequence[Any]:
        """The kernels in launch order, each with a `name` and a `source`. The numpy device has none."""
        return self._executable.kernels

    def cost_analysis(self) -> dict[str, float]:
        """As `Lowered.cost_analysis`, but "bytes accessed" is what the fused kernels read and write."""
        costs, nbytes = self._lowered.cost_analysis(), self._executable.bytes_accessed()
        return costs if nbytes is None else costs | {"bytes accessed": float(nbytes)}

    def memory_analysis(self) -> MemoryAnalysis | None:
        """The memory that a call takes on each device, or None on the numpy device."""
        return self._executable.memory_analysis()

    def as_text(self) -> str:
        """The source of each distinct kernel."""
        return "\n".join(dict.fromkeys(kernel.source for kernel in self.kernels))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `load_compiled` can run without the function. Closed-over arrays go into it.

        Args:
            path: The file to write.
        """
        from zyxf.transforms.saved import files, program

        if self._on_mesh is not None:
            raise NotImplementedError("A program that runs on several devices cannot be saved.")
        files.write(Path(path), program.program_of(self._traced, self._executable, self._formats, Path(path)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        traced = self._traced
        arrays, structure = flatten_arrays((args, kwargs), "(args, kwargs)")
        if structure != traced.argument_structure:
            raise TypeError(
                f"This function was compiled for (args, kwargs) like {traced.argument_structure}, "
                f"but got {structure}. Leave static arguments out."
            )
        operands: list[Any] = [*traced.closed.captures, *arrays]
        if not all(isinstance(operand, ConcreteArray) for operand in operands):
            raise TypeError(
                "A compiled function cannot be transformed. Transform the jitted function instead."
            )
        expected = traced.closed.graph.input_types[len(traced.closed.captures) :]
        for position, (array, type) in enumerate(zip(arrays, expected)):
            if array.dtype != type.dtype:
                name = pytree.leaf_names(structure, "(args, kwargs)")[position]
                raise TypeError(f"This function was compiled for {type} at {name}, but got {array._type}.")
        if (formats := formats_of(operands)) != self._formats:
            ours, theirs = (list(filter(None, given or ())) for given in (self._formats, formats))
            raise TypeError(
                f"This function was compiled for quantised arrays of formats {ours}, but got {theirs}, "
                "or got them in other places."
            )
        sizes = solve_sizes((type.shape for type in expected), (array.shape for array in arrays))
        if self._on_mesh is not None:
            return traced.unflatten_results(self._on_mesh.run_as_compiled(operands, self._donated))
        if ShardedArray in map(builtins.type, operands):
            raise ValueError(
                "This function was compiled for one device, but got an array that is on several."
            )
        if sizes and first_unmet(conditions(traced.closed.graph), sizes) is not None:
            return self._at_shapes(resolve_within(tuple(expected), sizes))(*args, **kwargs)
        types = [type.with_shape(resolve_within(type.shape, sizes)) for type in traced.result_types]
        checks_nans, executable, graph = checks_values(), self._executable, traced.closed.graph
        if checks_nans and executable.donated:
            # The search for a NaN needs the arguments again.
            executable = eager.compiled(graph, executable.device, frozenset(), self._formats, self._autotune)
        results = eager.run_executable(executable, operands, types, self._committed, sizes)
        if checks_nans and (fault := fault_of_run(graph, results)):
            names = pytree.leaf_names(structure, "(args, kwargs)")
            raise fault_error(
                fault, specialise(graph, sizes) if sizes else graph, operands, "a compiled function", names
            )
        return traced.unflatten_results(results)


class _CompiledWithRefs(Compiled):
    """Gives the kernels the contents of the function's `Ref`s, and writes what they return."""

    def save(self, path: str | os.PathLike[str]) -> None:
        raise NotImplementedError("A function that uses a Ref cannot be saved. Pass arrays in and out.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def through(pure: Callable[..., Any], passer: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: passer(pure, args, kwargs)

        call: Callable[..., Any] = super().__call__
        return functools.reduce(through, self._traced.ref_passers, call)(*args, **kwargs)

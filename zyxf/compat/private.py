"""Small parts of JAX's internals that libraries read."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn, Protocol, runtime_checkable

import numpy as np

from zyxf import dtypes, jit, tree_util, typeof
from zyxf.compat.stand_ins import refuse
from zyxf.core import meshes, pytree, tracing
from zyxf.core.shardings import as_sharding
from zyxf.graph.dtypes import complex_of
from zyxf.numpy.promotion import inexact_dtype, promote_inexact
from zyxf.runtime.discovery import found_devices, process_count, process_index
from zyxf.transforms.arguments import as_tuple
from zyxf.transforms.interpreters.batching import UNMAPPABLE, BatchTrace

# TensorFlow Probability copies NumPy's entries for a class of its own. zyxf does not look here, so it
# refuses such an object as an argument, as it does any other that is not an array.
pytype_aval_mappings = {np.ndarray: typeof}
canonicalize_dtype_handlers = {np.ndarray: lambda x: np.asarray(x, dtypes.canonicalize_dtype(x.dtype))}


class _Registry:
    def flatten_one_level(self, tree: Any) -> tuple[list[Any], Any] | None:
        return None if tree_util.all_leaves([tree]) else tree_util.flatten_one_level(tree)


class _NodeRule(NamedTuple):
    to_iter: Callable[[Any], tuple[list[Any], Any]]
    from_iter: Callable[[Any, Any], Any]


class _NodeRules(Mapping[type, _NodeRule]):
    def __getitem__(self, node_type: type) -> _NodeRule:
        return _NodeRule(tree_util.flatten_one_level, pytree.node_types[node_type])

    def __contains__(self, node_type: object) -> bool:
        return node_type in pytree.node_types

    def __iter__(self) -> Iterator[type]:
        return iter(pytree.node_types)

    def __len__(self) -> int:
        return len(pytree.node_types)


default_registry = _Registry()
node_rules = _NodeRules()


def infer_argnums_and_argnames(
    signature: inspect.Signature, argnums: Any, argnames: Any
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Both ways to name some arguments. One that is None follows from the other."""
    numbers, names = as_tuple(argnums), as_tuple(argnames)
    either = [
        (n, p.name) for n, p in enumerate(signature.parameters.values()) if p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    return (
        tuple(n for n, name in either if name in names) if argnums is None else numbers,
        tuple(name for n, name in either if n in numbers) if argnames is None else names,
    )


def safe_zip(*sequences: Any) -> list[tuple[Any, ...]]:
    return list(zip(*sequences, strict=True))


def safe_map(function: Callable[..., Any], *sequences: Any) -> list[Any]:
    return [function(*items) for items in safe_zip(*sequences)]


def to_inexact_dtype(dtype: Any) -> Any:
    return inexact_dtype(np.dtype(dtype))


def to_complex_dtype(dtype: Any) -> Any:
    return complex_of(to_inexact_dtype(dtype))


def promote_dtypes_inexact(*args: Any) -> list[Any]:
    return promote_inexact("promote_dtypes_inexact", *args)


def promote_dtypes_complex(*args: Any) -> list[Any]:
    return [x.astype(complex_of(x.dtype)) for x in promote_dtypes_inexact(*args)]


def apply_primitive(primitive: Any, *args: Any, **params: Any) -> Any:
    """Runs a primitive through its lowering. Libraries make this its `impl`."""
    return jit(functools.partial(primitive.bind, **params))(*args)


class _IsStaged(type):
    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, tracing.Tracer) and isinstance(x._trace, tracing.BodyTrace)


class DynamicJaxprTracer(metaclass=_IsStaged):
    """`isinstance` tells whether a tracer belongs to a `jit`, a loop or a branch."""


class _ThreadResources:
    """`thread_resources.env.physical_mesh` is the mesh of `with mesh:`."""

    @property
    def env(self) -> "_ThreadResources":
        return self

    @property
    def physical_mesh(self) -> meshes.Mesh:
        return meshes.current().entered


thread_resources = _ThreadResources()


def is_concrete(x: Any) -> bool:
    return not isinstance(x, tracing.Tracer) or tracing.is_concrete(x)


def axis_names() -> list[Any]:
    manual = meshes.current().manual
    return [name for name, *_ in (*(manual.axes if manual else ()), *tracing.named_axes())]


def has_started() -> bool:
    return bool(found_devices())


def has_named_axes() -> bool:
    return bool(axis_names())


def is_under_vmap() -> bool:
    return any(isinstance(trace, BatchTrace) for trace in tracing.state.stack)


def register_vmappable(data_type: type, *hooks: Any) -> None:
    """MJX calls this as it loads. Mapping such a class raises."""
    UNMAPPABLE.add(data_type)


def is_vmappable(x: Any) -> bool:
    return type(x) in UNMAPPABLE


def canonicalize_sharding(sharding: Any, api_name: str) -> Any:
    """None if it is over no mesh."""
    if sharding is None or (hasattr(sharding, "mesh") and sharding.mesh.empty):
        return None
    return as_sharding(api_name, sharding)


@runtime_checkable
class SupportsDType(Protocol):
    @property
    def dtype(self) -> Any: ...


class _DistributedState:
    # Ranks talk through MPI, and have no coordination service to be a client of.
    client = None

    @property
    def process_id(self) -> int:
        return process_index()

    @property
    def num_processes(self) -> int:
        return process_count()


class _StartedPlatforms(Mapping[str, Any]):
    """The devices that have been found so far, by platform."""

    def __getitem__(self, platform: str) -> Any:
        if found := [device for device in found_devices() if device.platform == platform]:
            return found
        raise KeyError(platform)

    def __iter__(self) -> Iterator[str]:
        return iter({device.platform: None for device in found_devices()})

    def __len__(self) -> int:
        return sum(1 for _ in self)


global_state = _DistributedState()
started_platforms = _StartedPlatforms()


class ExtendedDType:
    """Flax makes instances of a subclass as it loads. No function takes one as a dtype."""

    @property
    def dtype(self) -> NoReturn:
        # NumPy asks for this when it is given an object as a dtype.
        refuse(repr(self), "user-defined dtypes")


class Effect:
    """Flax makes an instance of a subclass as it loads. Only hijax's primitives would report it."""


def prefix_errors(prefix_tree: Any, full_tree: Any, is_leaf: Any = None) -> list[Callable[[str], ValueError]]:
    """Empty if the first is a prefix of the second. Else a function from the prefix's name to an error."""
    describe = functools.partial(pytree.misfit, pytree.flatten(prefix_tree, is_leaf)[1], full_tree)
    if describe("", "") is None:
        return []
    return [lambda name: ValueError(f"The pytrees differ {describe(name, 'the values', name)}.")]

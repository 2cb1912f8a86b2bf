"""Turns the pytrees that users' functions take and return into flat lists of arrays."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from zyxf.core import pytree
from zyxf.core.array import Array, ConcreteArray, is_array_like
from zyxf.core.leaks import call_user
from zyxf.core.pytree import PyTreeDef
from zyxf.core.tracing import live, to_array
from zyxf.graph import dtypes
from zyxf.graph.nodes import Graph
from zyxf.graph.patterns import registry
from zyxf.graph.types import ArrayType

T = TypeVar("T")


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


def require_callable(function: Any, transform: str) -> None:
    if not callable(function):
        if isinstance(function, Array):
            raise TypeError(f"{transform} takes a function, but got an array. Pass `f`, and not `f(x)`.")
        raise TypeError(f"{transform} takes a function, but got {type(function).__name__}.")


def wraps(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """`functools.wraps`, for any callable: an object's `__name__`, say, need not be a string."""
    names = ("__name__", "__qualname__")
    odd = {name for name in names if not isinstance(getattr(function, name, ""), str)}
    if not isinstance(getattr(function, "__annotations__", {}), dict):
        odd.add("__annotations__")
    return functools.wraps(function, [name for name in functools.WRAPPER_ASSIGNMENTS if name not in odd])


def flatten_arrays(tree: Any, root: str) -> tuple[list[Array], PyTreeDef]:
    """The leaves of `tree` as arrays. `root` is what an error calls the tree."""
    leaves, structure = pytree.flatten(tree)
    for position, leaf in enumerate(leaves):
        if not is_array_like(leaf):
            name = pytree.leaf_names(structure, root)[position]
            raise TypeError(
                f"{name} must be an array or a number, but is {type(leaf).__name__}: {leaf!r:.80}."
            )
    return [live(to_array(leaf)) for leaf in leaves], structure


def float0_as_numpy(x: Any) -> Any:
    """As in JAX, users get a concrete array of float0 as NumPy's."""
    return np.asarray(x) if isinstance(x, ConcreteArray) and x.dtype is dtypes.FLOAT0 else x


def checked_arrays(
    tree: Any, structure: PyTreeDef, types: Sequence[ArrayType], root: str, model: str
) -> list[Array]:
    """The leaves of `tree`, which must have the structure and the types of what errors call `model`."""
    arrays, actual = flatten_arrays(tree, root)
    if actual != structure:
        raise TypeError(
            f"{root} must be like {model}, {structure.format(map(str, types))}, "
            f"but is {actual.format(str(array._type) for array in arrays)}."
        )
    for position, (array, type) in enumerate(zip(arrays, types)):
        if not array._type.matches(type):
            name = pytree.leaf_names(structure, root)[position]
            raise TypeError(f"{name} must be {type}, as in {model}, but is {array._type}.")
    return arrays


def positions_of(argnums: int | Sequence[int], count: int, option: str) -> tuple[int, ...]:
    """Argument numbers, counted from the front."""
    numbers = as_tuple(argnums)
    if not all(-count <= operator.index(number) < count for number in numbers):
        raise TypeError(
            f"{option}={argnums} does not fit a call with {count} positional arguments. "
            "It counts from 0, and not those that are passed by keyword."
        )
    positions = tuple(number % count for number in numbers)
    if len(set(positions)) != len(positions):
        raise ValueError(f"{option}={argnums} names an argument twice.")
    return positions


def as_tuple(items: Any) -> tuple[Any, ...]:
    if items is None:
        return ()
    return (items,) if isinstance(items, str) or hasattr(items, "__index__") else tuple(items)


def replacing(items: Sequence[T], positions: Sequence[int], replacements: Sequence[T]) -> list[T]:
    result = list(items)
    for position, replacement in zip(positions, replacements, strict=True):
        result[position] = replacement
    return result


class FlatFunction:
    """A function of pytrees as one of their leaves. A call sets `result_structure`."""

    result_structure: PyTreeDef

    def __init__(self, function: Callable[..., Any], argument_structure: PyTreeDef, name: str) -> None:
        self.function = function
        self.argument_structure = argument_structure
        self.name = name

    def __call__(self, *leaves: Any) -> list[Array]:
        result = call_user(self.function, *self.argument_structure.unflatten(leaves))
        arrays, self.result_structure = flatten_arrays(result, f"The result of {self.name}")
        return arrays


def memoised(graph: Graph, key: Hashable, derive: Callable[[], T]) -> T:
    """`derive()`, kept with `graph`, unless it holds values of a trace that will end."""
    entry = key, registry.active()
    if entry in graph.derived:
        return graph.derived[entry]
    derived = derive()
    if not derived[0].captures_tracers:  # type: ignore[index]
        graph.derived[entry] = derived
    return derived

"""Adapts functions of pytrees to the flat ones that `interpreters.partial_eval` takes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from zyxf.core import pytree
from zyxf.core.pytree import PyTreeDef
from zyxf.transforms.arguments import name_of, positions_of, replacing
from zyxf.transforms.external.linear_util import Store, WrappedFun, transformation_with_aux2
from zyxf.transforms.staging.stages import typeof as shaped_abstractify

__all__ = [
    "argnums_partial",
    "debug_info",
    "flatten_axes",
    "flatten_fun",
    "flatten_fun_nokwargs",
    "safe_map",
    "shaped_abstractify",
]


class DebugInfo(NamedTuple):
    traced_for: str
    func_name: str


def debug_info(traced_for: str, fun: Callable[..., Any], args: Any, kwargs: Any, **details: Any) -> DebugInfo:
    """A label for `fun` as `traced_for` traces it. zyxf's messages name lines, so it keeps nothing else."""
    return DebugInfo(traced_for, name_of(fun))


@transformation_with_aux2
def _flattened(f: Callable[..., Any], store: Store, split: Callable[[Any], Any], *leaves: Any) -> list[Any]:
    args, kwargs = split(leaves)
    results, structure = pytree.flatten(f(*args, **kwargs))
    store.store(structure)
    return results


def flatten_fun(fun: WrappedFun, in_tree: PyTreeDef) -> tuple[WrappedFun, Callable[[], PyTreeDef]]:
    """`fun` from the leaves of `(args, kwargs)` to those of its result, and a getter of that's structure."""
    return _flattened(fun, in_tree.unflatten)


def flatten_fun_nokwargs(fun: WrappedFun, in_tree: PyTreeDef) -> tuple[WrappedFun, Callable[[], PyTreeDef]]:
    """Like `flatten_fun`, where `in_tree` is the structure of the positional arguments alone."""
    return _flattened(fun, lambda leaves: (in_tree.unflatten(leaves), {}))


def flatten_axes(name: str, treedef: PyTreeDef, axis_tree: Any) -> list[Any]:
    """For each leaf of `treedef`, its entry in a prefix such as `in_axes`, which errors call `name`."""
    return list(pytree.broadcast_prefix(axis_tree, treedef.unflatten(range(treedef.num_leaves)), name))


def safe_map(f: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
    """`list(map(f, *iterables))`, which raises `ValueError` if their lengths differ."""
    return [f(*items) for items in zip(*iterables, strict=True)]


def argnums_partial(
    f: WrappedFun,
    dyn_argnums: int | Sequence[int],
    args: Sequence[Any],
    require_static_args_hashable: bool = True,
) -> tuple[WrappedFun, tuple[Any, ...]]:
    """`f` as a function of the arguments at `dyn_argnums` alone, and those arguments."""
    places = positions_of(dyn_argnums, len(args), "dyn_argnums")
    if require_static_args_hashable:
        try:
            hash(tuple(replacing(args, places, [None] * len(places))))
        except TypeError as error:
            raise ValueError(f"[argnums_partial] The other arguments must be hashable: {error}.") from None

    def partial(*dynamic: Any, **kwargs: Any) -> Any:
        return f.call_wrapped(*replacing(args, places, dynamic), **kwargs)

    return WrappedFun(partial, f.debug_info), tuple(args[place] for place in places)

"""Pytrees: tuples, lists, dicts, None and registered classes, nested to any depth around their leaves."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from zyxf.core import pytree
from zyxf.core.pytree import DictKey, FlattenedIndexKey, GetAttrKey, IsLeaf, KeyPath, PyTreeDef, SequenceKey
from zyxf.core.pytree_classes import (
    Partial,
    register_dataclass,
    register_pytree_node,
    register_pytree_node_class,
    register_pytree_with_keys,
    register_pytree_with_keys_class,
    register_static,
)

__all__ = [
    "DictKey",
    "FlattenedIndexKey",
    "GetAttrKey",
    "KeyPath",
    "Partial",
    "PyTreeDef",
    "SequenceKey",
    "all_leaves",
    "keystr",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "register_pytree_with_keys",
    "register_pytree_with_keys_class",
    "register_static",
    "tree_all",
    "tree_broadcast",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_with_path",
    "tree_reduce",
    "tree_reduce_associative",
    "tree_structure",
    "tree_transpose",
    "tree_unflatten",
    "treedef_children",
    "treedef_is_leaf",
    "treedef_tuple",
]

_MISSING: Any = object()


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves, from left to right with dicts in the order of their keys, and the structure."""
    return pytree.flatten(tree, is_leaf)


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    if not isinstance(treedef, PyTreeDef):
        raise TypeError(f"[tree_unflatten] Expected the structure first, but got {type(treedef).__name__}.")
    leaves = list(leaves)
    if len(leaves) != treedef.num_leaves:
        raise ValueError(
            f"[tree_unflatten] Expected {treedef.num_leaves} leaves for {treedef}, but got {len(leaves)}."
        )
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return pytree.flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    return pytree.flatten(tree, is_leaf)[1]


def _subtrees(name: str, structure: PyTreeDef, tree: Any) -> list[Any]:
    try:
        return structure.flatten_up_to(tree)
    except ValueError:
        if (where := pytree.misfit(structure, tree, "the first", "another")) is None:
            raise
        remedy = " To treat None as a leaf, use is_leaf." if "is None in the first" in where else ""
        raise ValueError(f"[{name}] The trees must have one structure, but {where}.{remedy}") from None


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply `f` to each leaf of `tree`, together with whatever stands in its place in `rest`."""
    if not callable(f):
        raise TypeError(f"[tree_map] Expected the function first, then trees, but got {type(f).__name__}.")
    leaves, structure = pytree.flatten(tree, is_leaf)
    others = [_subtrees("tree_map", structure, other) for other in rest]
    return structure.unflatten([f(*arguments) for arguments in zip(leaves, *others)])


def tree_reduce(
    function: Callable[[Any, Any], Any], tree: Any, initializer: Any = _MISSING, is_leaf: IsLeaf = None
) -> Any:
    """Combine the leaves from left to right."""
    start = [] if initializer is _MISSING else [initializer]
    values = start + tree_leaves(tree, is_leaf)
    if not values:
        raise TypeError("[tree_reduce] Expected an initializer for a tree with no leaves.")
    return functools.reduce(function, values)


def tree_reduce_associative(
    operation: Callable[[Any, Any], Any], tree: Any, *, identity: Any = _MISSING, is_leaf: IsLeaf = None
) -> Any:
    """Combine the leaves in order, as a balanced tree."""

    def combine(values: list[Any]) -> Any:
        half = len(values) // 2
        return operation(combine(values[:half]), combine(values[half:])) if half else values[0]

    leaves = tree_leaves(tree, is_leaf)
    if not leaves and identity is _MISSING:
        raise TypeError("[tree_reduce_associative] Expected an identity for a tree with no leaves.")
    return combine(leaves) if leaves else identity


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    return all(tree_leaves(tree, is_leaf))


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Repeat each leaf of `prefix_tree` over the subtree that stands in its place in `full_tree`."""
    leaves, structure = pytree.flatten(prefix_tree, is_leaf)
    shapes = [tree_structure(subtree) for subtree in _subtrees("tree_broadcast", structure, full_tree)]
    return structure.unflatten([s.unflatten([leaf] * s.num_leaves) for leaf, s in zip(leaves, shapes)])


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turn a tree of trees inside out, such as a list of dicts into a dict of lists."""
    leaves, structure = pytree.flatten(pytree_to_transpose)
    if inner_treedef is None:
        inner_treedef = tree_structure(_subtrees("tree_transpose", outer_treedef, pytree_to_transpose)[0])
    width = inner_treedef.num_leaves
    if len(leaves) != outer_treedef.num_leaves * width:
        expected = outer_treedef.compose(inner_treedef)
        raise TypeError(f"[tree_transpose] Expected a tree like {expected}, but got {structure}.")
    return inner_treedef.unflatten([outer_treedef.unflatten(leaves[start::width]) for start in range(width)])


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether the structure is a single node: a leaf, or an empty container."""
    return treedef.num_nodes == 1


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    children = list(treedefs)
    return tree_structure((0,) * len(children)).graft(children)


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Whether no item is a container."""
    return all(tree_structure(item, is_leaf).spec.is_leaf() for item in iterable)


def _structure_by_path(node: Any, path: KeyPath, is_leaf: Callable[..., bool]) -> PyTreeDef:
    if is_leaf(path, node) or all_leaves([node]):
        return tree_structure(0)
    children, level = pytree.flatten(node, lambda item: item is not node)
    steps = pytree.leaf_paths(level)
    return level.graft(
        _structure_by_path(child, path + step, is_leaf) for child, step in zip(children, steps)
    )


def tree_flatten_with_path(
    tree: Any, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, Any]], PyTreeDef]:
    """Like `tree_flatten`, but each leaf comes after the keys that lead to it."""
    if is_leaf is not None and is_leaf_takes_path:
        structure = _structure_by_path(tree, (), is_leaf)
        leaves = structure.flatten_up_to(tree)
    else:
        leaves, structure = pytree.flatten(tree, is_leaf)
    return list(zip(pytree.leaf_paths(structure), leaves)), structure


def tree_leaves_with_path(
    tree: Any, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, Any]]:
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def tree_map_with_path(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: Callable[..., bool] | None = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """Like `tree_map`, but `f` takes each leaf's path first."""
    pairs, structure = tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    others = [_subtrees("tree_map_with_path", structure, other) for other in rest]
    return structure.unflatten([f(*pair, *arguments) for pair, *arguments in zip(pairs, *others)])


def _bare_key(key: Any) -> Any:
    if isinstance(key, SequenceKey):
        return key.idx
    if isinstance(key, GetAttrKey):
        return key.name
    return key.key if isinstance(key, DictKey | FlattenedIndexKey) else key


def keystr(keys: KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A path as text: `['layers'][0].bias`, or `layers/0/bias` if it is simple and separated by `/`."""
    return separator.join(str(_bare_key(key) if simple else key) for key in keys)

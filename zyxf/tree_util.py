"""Pytrees: tuples, lists, dicts, None and registered classes, nested to any depth around their leaves."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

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
    "KeyEntry",
    "KeyPath",
    "Partial",
    "PyTreeDef",
    "SequenceKey",
    "all_leaves",
    "flatten_one_level",
    "flatten_one_level_with_keys",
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
    "is_tree_node",
]

KeyEntry = TypeVar("KeyEntry", bound=Hashable)
_MISSING: Any = object()


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """Take a pytree apart into its leaves and its structure.

    Leaves come from left to right, with a dict's in the sorted order of its keys. None is an empty container,
    and not a leaf.

    Args:
        tree: A pytree.
        is_leaf: Called on each node. Where it returns true, that whole subtree is one leaf.

    Returns:
        A list of the leaves, and a `PyTreeDef`, from which `tree_unflatten` rebuilds the tree.

    Example:
        >>> zyxf.tree.flatten({"b": (2, None), "a": 1})
        ([1, 2], PyTreeDef({'a': *, 'b': (*, None)}))
    """
    return pytree.flatten(tree, is_leaf)


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """Build a pytree from a structure and its leaves: the reverse of `tree_flatten`.

    Args:
        treedef: The structure.
        leaves: A value for each of its leaves, in order.

    Returns:
        A pytree with that structure and those leaves.

    Example:
        >>> leaves, structure = zyxf.tree.flatten({"a": 1, "b": (2, 3)})
        >>> zyxf.tree.unflatten(structure, [10 * leaf for leaf in leaves])
        {'a': 10, 'b': (20, 30)}
    """
    if not isinstance(treedef, PyTreeDef):
        raise TypeError(f"[tree_unflatten] Expected the structure first, but got {type(treedef).__name__}.")
    leaves = list(leaves)
    if len(leaves) != treedef.num_leaves:
        raise ValueError(
            f"[tree_unflatten] Expected {treedef.num_leaves} leaves for {treedef}, but got {len(leaves)}."
        )
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of a pytree, without its structure.

    Args:
        tree: A pytree.
        is_leaf: Called on each node. Where it returns true, that whole subtree is one leaf.

    Returns:
        A list, in the order of `tree_flatten`.

    Example:
        >>> params = {"w": jnp.ones((3, 2)), "b": jnp.ones(2)}
        >>> sum(leaf.size for leaf in zyxf.tree.leaves(params))
        8
    """
    return pytree.flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The structure of a pytree, without its leaves.

    Args:
        tree: A pytree.
        is_leaf: Called on each node. Where it returns true, that whole subtree is one leaf.

    Returns:
        A `PyTreeDef`, which can be hashed and compared.

    Example:
        >>> zyxf.tree.structure([1, (2, 3)])
        PyTreeDef([*, (*, *)])
    """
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
    """Apply a function to each leaf of a pytree, or to the matching leaves of several.

    Args:
        f: Takes a leaf of `tree`, and whatever stands in its place in each of `rest`.
        tree: A pytree.
        *rest: More pytrees of the same structure. They may have subtrees where `tree` has leaves.
        is_leaf: Called on each node of `tree`. Where it returns true, that whole subtree is one leaf.

    Returns:
        A pytree with the structure of `tree`, and the results of `f` in place of its leaves.

    Example:
        >>> params, gradients = {"b": 1.0, "w": [2.0, 3.0]}, {"b": 1.0, "w": [2.0, 2.0]}
        >>> zyxf.tree.map(lambda p, g: p - 0.5 * g, params, gradients)
        {'b': 0.5, 'w': [1.0, 2.0]}
    """
    if not callable(f):
        raise TypeError(f"[tree_map] Expected the function first, then trees, but got {type(f).__name__}.")
    leaves, structure = pytree.flatten(tree, is_leaf)
    others = [_subtrees("tree_map", structure, other) for other in rest]
    return structure.unflatten([f(*arguments) for arguments in zip(leaves, *others)])


def tree_reduce(
    function: Callable[[Any, Any], Any], tree: Any, initializer: Any = _MISSING, is_leaf: IsLeaf = None
) -> Any:
    """Combine the leaves of a pytree into one value, from left to right.

    Args:
        function: Takes the result so far and the next leaf.
        tree: A pytree.
        initializer: The value to start from. Without one, the first leaf is, and there must be a leaf.
        is_leaf: Called on each node. Where it returns true, that whole subtree is one leaf.

    Returns:
        The last result of `function`.

    Example:
        >>> zyxf.tree.reduce(max, {"a": 1, "b": (7, 3)})
        7
    """
    start = [] if initializer is _MISSING else [initializer]
    values = start + tree_leaves(tree, is_leaf)
    if not values:
        raise TypeError("[tree_reduce] Expected an initializer for a tree with no leaves.")
    return functools.reduce(function, values)


def tree_reduce_associative(
    operation: Callable[[Any, Any], Any], tree: Any, *, identity: Any = _MISSING, is_leaf: IsLeaf = None
) -> Any:
    """Combine the leaves of a pytree in order by an associative `operation`, in logarithmic depth.

    `identity` is the result for a tree with no leaves.
    """

    def combine(values: list[Any]) -> Any:
        half = len(values) // 2
        return operation(combine(values[:half]), combine(values[half:])) if half else values[0]

    leaves = tree_leaves(tree, is_leaf)
    if not leaves and identity is _MISSING:
        raise TypeError("[tree_reduce_associative] Expected an identity for a tree with no leaves.")
    return combine(leaves) if leaves else identity


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf of a pytree is true."""
    return all(tree_leaves(tree, is_leaf))


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Repeat each leaf of `prefix_tree` over the subtree that stands in its place in `full_tree`."""
    leaves, structure = pytree.flatten(prefix_tree, is_leaf)
    shapes = [tree_structure(subtree) for subtree in _subtrees("tree_broadcast", structure, full_tree)]
    return structure.unflatten([s.unflatten([leaf] * s.num_leaves) for leaf, s in zip(leaves, shapes)])


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turn a tree of trees inside out, such as a list of dicts into a dict of lists.

    Args:
        outer_treedef: The structure that is now outside.
        inner_treedef: The structure at each of its leaves. None takes it from the first of them.
        pytree_to_transpose: The tree of trees.

    Returns:
        The same leaves, with the inner structure outside.

    Example:
        >>> steps = [{"loss": 3, "lr": 1}, {"loss": 2, "lr": 1}]
        >>> zyxf.tree.transpose(zyxf.tree.structure([0, 0]), None, steps)
        {'loss': [3, 2], 'lr': [1, 1]}
    """
    leaves, structure = pytree.flatten(pytree_to_transpose)
    if inner_treedef is None:
        inner_treedef = tree_structure(_subtrees("tree_transpose", outer_treedef, pytree_to_transpose)[0])
    width = inner_treedef.num_leaves
    if len(leaves) != outer_treedef.num_leaves * width:
        expected = outer_treedef.compose(inner_treedef)
        raise TypeError(f"[tree_transpose] Expected a tree like {expected}, but got {structure}.")
    return inner_treedef.unflatten([outer_treedef.unflatten(leaves[start::width]) for start in range(width)])


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structure of each child of a structure's root."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether the structure is a single node: a leaf, or an empty container."""
    return treedef.num_nodes == 1


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple whose items have these structures."""
    children = list(treedefs)
    return tree_structure((0,) * len(children)).graft(children)


def is_tree_node(typ: type) -> bool:
    """Whether the instances of a class are containers, and not leaves."""
    return typ in pytree.node_types or (issubclass(typ, tuple) and hasattr(typ, "_fields"))


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Whether every item of `iterable` is a pytree's leaf, and not a container."""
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
    """Like `tree_flatten`, but with a `(path, leaf)` pair in place of each leaf.

    A path is the tuple of keys that lead from the root to the leaf. `keystr` turns it into text.
    """
    if is_leaf is not None and is_leaf_takes_path:
        structure = _structure_by_path(tree, (), is_leaf)
        leaves = structure.flatten_up_to(tree)
    else:
        leaves, structure = pytree.flatten(tree, is_leaf)
    return list(zip(pytree.leaf_paths(structure), leaves)), structure


def tree_leaves_with_path(
    tree: Any, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, Any]]:
    """A list of the `(path, leaf)` pairs of a pytree. `keystr` turns a path into text."""
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def tree_map_with_path(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: Callable[..., bool] | None = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """Like `tree_map`, but the function is also told where each leaf is.

    Args:
        f: Takes a leaf's path, the leaf, and whatever stands in its place in each of `rest`. A path is a
            tuple of keys, which `keystr` turns into text.
        tree: A pytree.
        *rest: More pytrees of the same structure.
        is_leaf: Called on each node of `tree`. Where it returns true, that whole subtree is one leaf.
        is_leaf_takes_path: Whether `is_leaf` takes the node's path first.

    Returns:
        A pytree with the structure of `tree`, and the results of `f` in place of its leaves.

    Example:
        >>> zyxf.tree.map_with_path(lambda path, leaf: zyxf.tree_util.keystr(path), {"layers": [1, 2]})
        {'layers': ["['layers'][0]", "['layers'][1]"]}
    """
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


def _one_level(tree: Any) -> tuple[list[Any], PyTreeDef, Any]:
    # By count and not by identity, since a container may hold itself.
    is_below_root = iter([False])
    children, structure = pytree.flatten(tree, lambda _: next(is_below_root, True))
    root = structure.node_data()
    if root is None:
        raise ValueError(f"{type(tree).__name__} is a leaf, so it has no children.")
    return children, structure, tuple(root[1]) if root[0] is dict else root[1]


def flatten_one_level(tree: Any) -> tuple[list[Any], Any]:
    """The children of a container, and its static data."""
    children, _, data = _one_level(tree)
    return children, data


def flatten_one_level_with_keys(tree: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """The `(key, child)` pairs of a container, and its static data."""
    children, structure, data = _one_level(tree)
    return [(key, child) for [key], child in zip(pytree.leaf_paths(structure), children)], data

"""Pytrees, on optree: nested containers whose leaves are arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import optree

NAMESPACE = "zyxf"
IsLeaf = Callable[[Any], bool] | None
KeyPath = tuple[Any, ...]


@dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclass(frozen=True)
class DictKey:
    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclass(frozen=True)
class FlattenedIndexKey:
    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"


def _with_sorted_keys(node: Any) -> Any:
    """optree rebuilds a dict in its first order. JAX sorts it, so equal structures build equal trees."""
    if type(node) is not dict and type(node) is not defaultdict:
        return node
    items = [(key, node[key]) for key in optree.utils.total_order_sorted(node)]
    return defaultdict(node.default_factory, items) if isinstance(node, defaultdict) else dict(items)


@dataclass(frozen=True, slots=True)
class PyTreeDef:
    """The structure of a pytree: everything but its leaves."""

    spec: optree.PyTreeSpec

    @property
    def num_leaves(self) -> int:
        return self.spec.num_leaves

    @property
    def num_nodes(self) -> int:
        return self.spec.num_nodes

    def children(self) -> list[PyTreeDef]:
        return [PyTreeDef(child) for child in self.spec.children()]

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        return self.spec.traverse(leaves, _with_sorted_keys)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The subtrees of `tree` that stand where this structure has leaves."""
        return self.spec.flatten_up_to(tree)

    def compose(self, inner: PyTreeDef) -> PyTreeDef:
        return PyTreeDef(self.spec.compose(inner.spec))

    def __repr__(self) -> str:
        return repr(self.spec).replace("PyTreeSpec", "PyTreeDef").replace(f", namespace={NAMESPACE!r}", "")


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    leaves, spec = optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)
    return leaves, PyTreeDef(spec)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.unflatten(map(function, leaves))


def register(
    node_type: type,
    split: Callable[[Any], tuple[Iterable[Any], Hashable, Iterable[Any] | None]],
    rebuild: Callable[[Any, Any], Any],
) -> None:
    """Make a class a container. `split` gives its children, its static data, and their keys or None."""
    optree.register_pytree_node(node_type, split, rebuild, namespace=NAMESPACE)


def _key(entry: optree.PyTreeEntry) -> Any:
    if entry.kind == optree.PyTreeKind.CUSTOM:
        return FlattenedIndexKey(entry.entry) if type(entry.entry) is int else entry.entry
    if isinstance(entry, optree.NamedTupleEntry):
        return GetAttrKey(entry.field)
    return DictKey(entry.entry) if isinstance(entry, optree.MappingEntry) else SequenceKey(entry.entry)


def leaf_paths(structure: PyTreeDef) -> list[KeyPath]:
    return [tuple(map(_key, accessor)) for accessor in structure.spec.accessors()]


def leaf_names(structure: PyTreeDef, root: str) -> list[str]:
    """How a message refers to each leaf, such as `params['w'][0]`."""
    return [root + "".join(map(str, path)) for path in leaf_paths(structure)]


def broadcast_prefix(prefix: Any, tree: Any, name: str) -> Sequence[Any]:
    """One leaf of `prefix` for each leaf of `tree`. None counts as a leaf of `prefix`."""
    choices, structure = flatten(prefix, lambda item: item is None)
    try:
        subtrees = structure.flatten_up_to(tree)
    except ValueError:
        raise ValueError(
            f"{name} must have the structure of its values, or stop short of it, "
            f"but {prefix!r} does not fit {flatten(tree)[1]}."
        ) from None
    return [choice for choice, subtree in zip(choices, subtrees) for _ in flatten(subtree)[0]]

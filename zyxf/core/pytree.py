"""Pytrees, on optree: nested containers whose leaves are arrays."""

from __future__ import annotations

import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import optree

from zyxf.runtime.process.daemons import stop_if_exiting

NAMESPACE = "zyxf"
IsLeaf = Callable[[Any], bool] | None
KeyPath = tuple[Any, ...]
# The classes that are containers, apart from named tuples. Each is rebuilt from its static data and children.
node_types: dict[type, Callable[[Any, Any], Any]] = {
    tuple: lambda _, children: tuple(children),
    list: lambda _, children: list(children),
    dict: lambda keys, children: dict(zip(keys, children)),
    type(None): lambda _, children: None,
    OrderedDict: lambda keys, children: OrderedDict(zip(keys, children)),
    defaultdict: lambda data, children: defaultdict(data[0], zip(data[1], children)),
}


@dataclass(frozen=True)
class SequenceKey:
    """A step of a path into a pytree: the position `idx` in a list or a tuple."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclass(frozen=True)
class DictKey:
    """A step of a path into a pytree: the `key` of a dict."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclass(frozen=True)
class GetAttrKey:
    """A step of a path into a pytree: the field `name` of a named tuple or a dataclass."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclass(frozen=True)
class FlattenedIndexKey:
    """A step of a path into a pytree: the number of a child, in a container that gives no keys."""

    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"


def _with_sorted_keys(node: Any) -> Any:
    """optree rebuilds a dict in its first order. JAX sorts it, so equal structures build equal trees."""
    if type(node) is not dict and type(node) is not defaultdict:
        return node
    items = [(key, node[key]) for key in optree.utils.total_order_sorted(node)]
    return defaultdict(node.default_factory, items) if isinstance(node, defaultdict) else dict(items)


def _with_sorted_entries(node: optree.PyTreeSpec) -> optree.PyTreeSpec:
    if node.type is not dict and node.type is not defaultdict:
        return node
    stand_in = _with_sorted_keys(node.unflatten(range(node.num_leaves)))
    return optree.tree_structure(stand_in, namespace=NAMESPACE)


def _node_data(node_type: type, data: Any) -> Any:
    """What optree keeps of a node besides its children, in JAX's form."""
    if node_type is OrderedDict:
        return tuple(data)
    if node_type is defaultdict:
        return data[0], tuple(data[1])
    return None if data is node_type else data


def _format_node(node_type: type, data: Any, children: Sequence[str]) -> str:
    listed = ", ".join(children)
    if node_type is type(None):
        return "None"
    if node_type is list:
        return f"[{listed}]"
    if node_type is tuple:
        return f"({listed}{',' * (len(children) == 1)})"
    if node_type is dict:
        return "{" + ", ".join(f"{key!r}: {child}" for key, child in zip(data, children)) + "}"
    if data is node_type:
        return f"CustomNode(namedtuple[{node_type.__name__}], [{listed}])"
    return f"CustomNode({node_type.__name__}[{_node_data(node_type, data)}], [{listed}])"


@dataclass(frozen=True, slots=True)
class PyTreeDef:
    """The structure of a pytree: everything but its leaves."""

    spec: optree.PyTreeSpec

    @property
    def num_leaves(self) -> int:
        """How many leaves the tree has."""
        return self.spec.num_leaves

    @property
    def num_nodes(self) -> int:
        """How many containers and leaves the tree has."""
        return self.spec.num_nodes

    def children(self) -> list[PyTreeDef]:
        """The structures of the root's children. A leaf has none."""
        return [PyTreeDef(child) for child in self.spec.children()]

    def node_data(self) -> tuple[type, Any] | None:
        """The type and the static data of the root, or None if the root is a leaf."""
        return self.spec.walk([None] * self.num_leaves, lambda type, data, _: (type, _node_data(type, data)))

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """Build a pytree of this structure from its leaves, in order."""
        stop_if_exiting()
        return self.spec.traverse(leaves, _with_sorted_keys)

    def unflattener(self) -> Callable[[Iterable[Any]], Any]:
        """`unflatten` for repeated use. The dicts' keys are sorted once, so it calls no Python for them."""
        return self.spec.transform(_with_sorted_entries).unflatten

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The subtrees of `tree` that stand where this structure has leaves."""
        stop_if_exiting()
        return self.spec.flatten_up_to(tree)

    def compose(self, inner: PyTreeDef) -> PyTreeDef:
        """This structure with `inner` in place of every leaf."""
        return PyTreeDef(self.spec.compose(inner.spec))

    def graft(self, subtrees: Iterable[PyTreeDef]) -> PyTreeDef:
        """This structure with one of `subtrees` in place of each leaf."""
        remaining = iter(subtrees)
        return PyTreeDef(self.spec.transform(None, lambda _: next(remaining).spec))

    def format(self, leaves: Iterable[str]) -> str:
        """The structure as text, with these strings for its leaves."""
        return self.spec.walk(leaves, _format_node)

    def __repr__(self) -> str:
        return f"PyTreeDef({self.format(['*'] * self.num_leaves)})"


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    # optree gives up the GIL at each leaf.
    stop_if_exiting()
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
    with warnings.catch_warnings():
        # Giving a namedtuple a rule of its own is deliberate.
        warnings.filterwarnings("ignore", "PyTree type .* is a subclass of `collections.namedtuple`")
        optree.register_pytree_node(node_type, split, rebuild, namespace=NAMESPACE)
    node_types[node_type] = rebuild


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
            f"{name} must have the structure of its values, or stop short of it, but "
            f"{misfit(structure, tree, 'it', 'the values')}."
        ) from None
    return [choice for choice, subtree in zip(choices, subtrees) for _ in flatten(subtree)[0]]


def misfit(structure: PyTreeDef, tree: Any, first: str, second: str, path: str = "") -> str | None:
    """Says where `tree`, called `second`, does not fit `structure`, called `first`. None if it fits."""
    if (spec := structure.spec.one_level()) is None:
        return None
    level = PyTreeDef(spec)
    try:
        subtrees = level.flatten_up_to(tree)
    except ValueError:
        where, found = f"at {path or 'the root'}", flatten(tree)[1]
        if isinstance(tree, dict) and issubclass(spec.type or object, dict):
            keys = spec.entries()
            lone = {first: [k for k in keys if k not in tree], second: [k for k in tree if k not in keys]}
            parts = [f"the keys {own!r:.300} are only in {side}" for side, own in lone.items() if own]
            return f"{where}, {' and '.join(parts)}"
        return f"{where}, there is {_root(structure)} in {first} and {_root(found)} in {second}"
    below = zip(structure.children(), subtrees, leaf_names(level, path))
    return next(filter(None, (misfit(part, sub, first, second, name) for part, sub, name in below)), None)


def _root(structure: PyTreeDef) -> str:
    if (root := structure.node_data()) is None:
        return "a leaf"
    node_type, data = root
    if node_type is type(None):
        return "None"
    static = "" if data is None else f" ({data!r:.300})"
    return f"a {node_type.__name__} of {structure.spec.num_children}{static}"


def first_difference(left: PyTreeDef, right: PyTreeDef, root: str) -> tuple[str, PyTreeDef, PyTreeDef]:
    """Where two unequal structures first part, and what each has there."""
    while (level := left.spec.one_level()) is not None and level == right.spec.one_level():
        pairs = zip(leaf_names(PyTreeDef(level), root), left.children(), right.children())
        root, left, right = next(pair for pair in pairs if pair[1] != pair[2])
    return root, left, right

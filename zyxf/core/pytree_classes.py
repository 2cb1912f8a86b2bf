"""The ways to make a class a pytree container."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self, TypeVar

from zyxf.core import pytree
from zyxf.core.pytree import GetAttrKey

Class = TypeVar("Class", bound=type)
Flatten = Callable[[Any], tuple[Iterable[Any], Hashable]]
Unflatten = Callable[[Any, Any], Any]


def register_pytree_node(
    nodetype: type,
    flatten_func: Flatten,
    unflatten_func: Unflatten,
    flatten_with_keys_func: Flatten | None = None,
) -> None:
    """Make a class a pytree container, so that transforms look inside its instances for arrays.

    Args:
        nodetype: The class.
        flatten_func: Takes an instance, and returns `(children, static)`. The children are pytrees. `static`
            is all else, and must be hashable, since `jit` traces again when it changes.
        unflatten_func: Takes `(static, children)`, and builds an instance. The children may be tracers or any
            other objects, so it should not check or convert them.
        flatten_with_keys_func: If given, it is used instead of `flatten_func`, as in
            `register_pytree_with_keys`.

    Example:
        >>> class Scaled:
        ...     def __init__(self, values, unit):
        ...         self.values, self.unit = values, unit
        >>> zyxf.tree_util.register_pytree_node(
        ...     Scaled, lambda x: ([x.values], x.unit), lambda unit, children: Scaled(*children, unit)
        ... )
        >>> vars(zyxf.tree.map(lambda x: 2 * x, Scaled(21, "m")))
        {'values': 42, 'unit': 'm'}
    """
    if flatten_with_keys_func is not None:
        return register_pytree_with_keys(nodetype, flatten_with_keys_func, unflatten_func)

    def split(node: Any) -> tuple[Iterable[Any], Hashable, None]:
        children, static = _pair(flatten_func(node), nodetype)
        return children, static, None

    pytree.register(nodetype, split, unflatten_func)


def register_pytree_with_keys(
    nodetype: type, flatten_with_keys: Flatten, unflatten_func: Unflatten, flatten_func: Flatten | None = None
) -> None:
    """Make a class a pytree container whose children have names in paths and in error messages.

    Args:
        nodetype: The class.
        flatten_with_keys: Takes an instance, and returns `(pairs, static)`. Each pair is a key, such as a
            `GetAttrKey`, and a child. `static` must be hashable.
        unflatten_func: Takes `(static, children)`, and builds an instance.
        flatten_func: Never called, since it must give the same children.
    """

    def split(node: Any) -> tuple[Iterable[Any], Hashable, Iterable[Any]]:
        keyed, static = _pair(flatten_with_keys(node), nodetype)
        pairs = list(keyed)
        return [child for _, child in pairs], static, [key for key, _ in pairs]

    pytree.register(nodetype, split, unflatten_func)


def _pair(flattened: Any, nodetype: type) -> Any:
    if not isinstance(flattened, tuple) or len(flattened) != 2:
        raise ValueError(
            f"The flatten function of {nodetype.__name__} must return (children, static data), "
            f"but returned {flattened!r:.80}."
        )
    return flattened


def register_pytree_node_class(cls: Class) -> Class:
    """Register a class that has a `tree_flatten` method and a `tree_unflatten` class method."""
    unflatten = cls.tree_unflatten  # type: ignore[attr-defined]
    register_pytree_node(cls, lambda node: node.tree_flatten(), unflatten)
    return cls


def register_pytree_with_keys_class(cls: Class) -> Class:
    """Register a class that has a `tree_flatten_with_keys` method and a `tree_unflatten` class method."""
    unflatten = cls.tree_unflatten  # type: ignore[attr-defined]
    register_pytree_with_keys(cls, lambda node: node.tree_flatten_with_keys(), unflatten)
    return cls


def register_static(cls: Class) -> Class:
    """Make instances containers with no leaves, which pass through `jit` as hashable constants."""
    pytree.register(cls, lambda node: ((), node, None), lambda node, _: node)
    return cls


def register_dataclass(
    nodetype: Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> Class:
    """Make a dataclass a pytree container. It can be used as a decorator.

    Give both lists of fields or neither. With neither, the static fields are those that are declared with
    `field(metadata={"static": True})`.

    Args:
        nodetype: The class.
        data_fields: The fields that are its children.
        meta_fields: The fields that are static data. They must be hashable.
        drop_fields: Fields to leave out. A rebuilt instance gets their defaults.

    Returns:
        The class.

    Example:
        >>> import dataclasses
        >>> @zyxf.tree_util.register_dataclass
        ... @dataclasses.dataclass
        ... class Layer:
        ...     weight: float
        ...     name: str = dataclasses.field(metadata={"static": True})
        >>> zyxf.tree.map(lambda x: 2 * x, Layer(1.5, "dense"))
        Layer(weight=3.0, name='dense')
    """
    name = f"register_dataclass({nodetype.__name__})"
    fields = (
        [f for f in dataclasses.fields(nodetype) if f.init] if dataclasses.is_dataclass(nodetype) else None
    )
    if data_fields is None or meta_fields is None:
        if fields is None or data_fields is not None or meta_fields is not None:
            raise TypeError(f"{name} needs both data_fields and meta_fields, or a dataclass and neither.")
        kept = [field for field in fields if field.name not in drop_fields]
        data_fields = [field.name for field in kept if not field.metadata.get("static")]
        meta_fields = [field.name for field in kept if field.metadata.get("static")]
    data, meta = tuple(data_fields), tuple(meta_fields)
    if both := set(data) & set(meta):
        raise ValueError(f"{name} got {sorted(both)} in both data_fields and meta_fields.")
    if fields is not None and (wrong := ({f.name for f in fields} - set(drop_fields)) ^ {*data, *meta}):
        raise ValueError(
            f"{name} must list exactly the fields that __init__ takes, but {sorted(wrong)} are missing or "
            "unknown. Put each in data_fields, meta_fields or drop_fields."
        )
    keys = tuple(map(GetAttrKey, data))
    pytree.register(
        nodetype,
        lambda node: ([getattr(node, f) for f in data], tuple(getattr(node, f) for f in meta), keys),
        lambda static, children: nodetype(**dict(zip(data + meta, (*children, *static)))),
    )
    return nodetype


class Partial(functools.partial):
    """A `functools.partial` that is a container of its arguments, so it can be passed through `jit`."""

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **kw: Any) -> Self:
        partial = super().__new__(cls, func)
        # The constructor would merge in the arguments of a `func` that is a partial, making them leaves.
        partial.__setstate__((func, args, kw, None))  # type: ignore[attr-defined]
        return partial


register_pytree_node(
    Partial,
    lambda partial: ((partial.args, partial.keywords), partial.func),
    lambda func, arguments: Partial(func, *arguments[0], **arguments[1]),
)

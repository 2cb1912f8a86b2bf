"""Which parts of a module's fields are leaves, and which are constants in its structure.

It is decided when the module is built and kept from then on. Deciding at each flattening would give a
module of flags, such as a mask or `in_axes`, another structure than the model that it was mapped from.
"""

import contextlib
import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zyxf import tree
from zyxf.core.pytree import GetAttrKey, KeyPath
from zyxf.core.pytree_classes import register_static
from zyxf.tree_util import keystr


class HasLayout:
    """What this file needs of a module. One that is inside another has sorted its own fields already."""

    _layout: "ModuleLayout"


@register_static
@dataclass(frozen=True, repr=False)
class Constant:
    value: Hashable
    # 1, 1.0 and True are equal, but trace to different programs.
    type_names: tuple[str, ...]

    @classmethod
    def of(cls, value: Hashable) -> "Constant":
        return cls(value, tuple(type(part).__name__ for part in tree.leaves(value)))

    def __repr__(self) -> str:
        return repr(self.value)


# A whole field is a constant, or it is a child with constants at these paths within it.
Role = Constant | frozenset[KeyPath]


class ModuleLayout(NamedTuple):
    """A module's static data."""

    children: tuple[str, ...]
    constants: tuple[tuple[str, Constant], ...]
    # Children with constants among their leaves, such as a list of layers and functions.
    mixed: tuple[tuple[str, frozenset[KeyPath]], ...]

    @classmethod
    def of(cls, roles: Mapping[str, Role]) -> "ModuleLayout":
        children = {name: role for name, role in roles.items() if isinstance(role, frozenset)}
        constants = tuple((name, role) for name, role in roles.items() if isinstance(role, Constant))
        return cls(tuple(children), constants, tuple(item for item in children.items() if item[1]))

    def roles(self) -> dict[str, Role]:
        return {**dict.fromkeys(self.children, frozenset()), **dict(self.constants), **dict(self.mixed)}

    def __repr__(self) -> str:
        return ", ".join([*self.children, *(f"{name}={value}" for name, value in self.constants)])


def is_module(node: Any) -> bool:
    return isinstance(node, HasLayout)


def is_array(leaf: Any) -> bool:
    """Or something that describes one. NumPy's scalars are what arithmetic on sizes gives, so are not."""
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type | np.generic)


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _held_by(function: Any) -> Iterator[Any]:
    """What a callable calls with: its instance, what it wraps, a partial's arguments, and its closure."""
    yield getattr(function, "__self__", None)
    yield getattr(function, "__wrapped__", None)
    if isinstance(function, functools.partial):
        yield function.func, function.args, function.keywords
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # The variable is not yet bound.
            yield cell.cell_contents


def _hides_module(value: Any, seen: dict[int, Any]) -> bool:
    if id(value) in seen:
        return False
    seen[id(value)] = value
    parts: Iterable[Any]
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
    else:
        parts = _held_by(value) if callable(value) and not isinstance(value, type) else ()
    return is_module(value) or any(_hides_module(part, seen) for part in parts)


def _require_constant(value: Any, where: str, is_declared: bool) -> None:
    if is_module(getattr(value, "__self__", None)):
        raise TypeError(
            f"{where} is a method of a module, whose arrays it would hide from grad and jit. "
            "Store the module, and call the method where it is needed."
        )
    if not is_declared and _hides_module(value, {}):
        raise TypeError(
            f"{where} is a function that wraps or closes over a module, whose arrays would be neither "
            "trained nor saved. Store the module, and apply jit, vmap or checkpoint where it is called. "
            "If it is meant to be a constant, declare the field with nn.field(static=True)."
        )
    if not _is_hashable(value):
        raise TypeError(
            f"{where} is not an array, so it is static and must be hashable, but it is a "
            f"{type(value).__name__}. Use a tuple, a frozenset, a frozen dataclass or a Module."
        )


def role_of(value: Any, static: bool | None, where: str) -> Role:
    """`static` is as the field was declared. None leaves it to the value."""
    if static is False:
        return frozenset()
    if static and any(map(is_array, tree.leaves(value))):
        raise TypeError(
            f"{where} is static, but holds an array. Make it an ordinary field, and keep it from "
            "training with lax.stop_gradient or optim.selective_transform."
        )
    parts = tree.leaves_with_path(value, is_module)
    constants = {path: part for path, part in parts if not (is_module(part) or is_array(part))}
    for path, part in constants.items():
        _require_constant(part, where + keystr(path), bool(static))
    if (static or 0 < len(constants) == len(parts)) and _is_hashable(value):
        return Constant.of(value)
    return frozenset(constants)


def are_flags_for(new: Any, old: Any) -> bool:
    """Whether `new` is numbers, strings or None in place of leaves, as in a mask that is being edited."""
    return bool(tree.leaves(old)) and all(
        isinstance(part, int | float | str) for part in tree.leaves(new, is_module)
    )


@functools.cache
def _keys(names: tuple[str, ...]) -> tuple[GetAttrKey, ...]:
    return tuple(map(GetAttrKey, names))


def _wrapped(child: Any, paths: frozenset[KeyPath]) -> Any:
    return tree.map_with_path(
        lambda path, part: Constant.of(part) if path in paths else part, child, is_leaf=is_module
    )


def _unwrapped(child: Any) -> Any:
    return tree.map(
        lambda part: part.value if isinstance(part, Constant) else part,
        child,
        is_leaf=lambda node: isinstance(node, Constant | HasLayout),
    )


def split(module: HasLayout) -> tuple[list[Any], ModuleLayout, tuple[GetAttrKey, ...]]:
    values = vars(module)
    if (layout := values.get("_layout")) is None:
        raise TypeError(f"This {type(module).__name__} is not a pytree until its __init__ has returned.")
    if layout.mixed:
        values = values | {name: _wrapped(values[name], paths) for name, paths in layout.mixed}
    return [values[name] for name in layout.children], layout, _keys(layout.children)


def rebuild(cls: type, layout: ModuleLayout, children: Any) -> Any:
    module: HasLayout = object.__new__(cls)
    values = vars(module)
    values.update(zip(layout.children, children), _layout=layout)
    for name, constant in layout.constants:
        values[name] = constant.value
    for name, _ in layout.mixed:
        values[name] = _unwrapped(values[name])
    return module

"""`jit`'s `dynamic_axes`: which extents of a call's arguments become named sizes."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import pytree
from zyxf.core.pytree import PyTreeDef
from zyxf.graph import dims
from zyxf.graph.dims import Dim
from zyxf.graph.types import ArrayType

_SIZE = re.compile(r"(?:([1-9][0-9]*) *\* *)?([A-Za-z_][A-Za-z0-9_]*)")
_RESERVED = re.compile(r"step[0-9]+|merged_run")
# The number of an axis, what its extent is a multiple of, and the name of the other factor.
_Axis = tuple[int, int, str]


class _Axes:
    """The dynamic axes of some arrays. Unlike the dict that gave them, this is a leaf of a pytree."""

    def __init__(self, given: Any) -> None:
        if not _is_axes(given):
            raise TypeError(
                "dynamic_axes must hold None or dicts from axes to names, such as {0: 'batch'}, "
                f"but has {given!r}."
            )
        self._given = given
        self.axes: list[_Axis] = []
        for axis, text in (given or {}).items():
            if (match := _SIZE.fullmatch(text)) is None:
                raise ValueError(
                    f"A size in dynamic_axes must be a name such as 'n', or a multiple such as '4*n', "
                    f"but got {text!r}."
                )
            if _RESERVED.fullmatch(match[2]):
                raise ValueError(
                    f"Kernels use the name {match[2]!r} themselves. Choose another in dynamic_axes."
                )
            self.axes.append((axis, int(match[1] or 1), match[2]))

    def __repr__(self) -> str:
        return repr(self._given)


def _is_axes(item: Any) -> bool:
    is_dict = isinstance(item, dict)
    return item is None or (is_dict and all(type(k) is int and type(v) is str for k, v in item.items()))


class DynamicAxes:
    def __init__(self, entries: Any, parameters: Sequence[inspect.Parameter] | None, function: str) -> None:
        if not isinstance(entries, tuple | list):
            raise TypeError(
                "dynamic_axes must be a tuple with one entry for each argument, such as "
                f"({{0: 'batch'}}, None), but got {entries!r}."
            )
        self._function = function
        self._entries = []
        for entry in entries:
            leaves, structure = pytree.flatten(entry, _is_axes)
            self._entries.append(structure.unflatten(map(_Axes, leaves)))
        named = [p for p in parameters or () if p.kind is not p.VAR_KEYWORD]
        variadic = [position for position, p in enumerate(named) if p.kind is p.VAR_POSITIONAL]
        named = named[: variadic[0]] if variadic else named
        self._positions = {p.name: position for position, p in enumerate(named)}
        self._keyword_only = {p.name for p in named if p.kind is p.KEYWORD_ONLY}
        required = [p for p in named if p.default is p.empty and p.kind is not p.KEYWORD_ONLY]
        self._is_variadic = bool(variadic) or parameters is None
        if len(entries) < len(required) or (len(entries) > len(named) and not self._is_variadic):
            raise self._miscounted(f"takes {[p.name for p in named]}")

    def _miscounted(self, fact: str) -> ValueError:
        return ValueError(
            f"dynamic_axes needs one entry for each argument, but has {len(self._entries)}, and "
            f"{self._function} {fact}. Give None for an argument with no dynamic axis."
        )

    def _entry(self, place: int | str) -> Any:
        position = place if isinstance(place, int) else self._positions.get(place)
        if position is not None and position < len(self._entries):
            return self._entries[position]
        if position is None or place in self._keyword_only:
            return _Axes(None)
        raise self._miscounted(f"was given argument {place!r}")

    def _leaf_axes(self, structure: PyTreeDef, static_places: Sequence[int | str]) -> list[_Axes]:
        for place in static_places:
            if any(leaf.axes for leaf in pytree.flatten(self._entry(place))[0]):
                raise ValueError(
                    f"Argument {place!r} of {self._function} is static, so its dynamic_axes must be None."
                )
        args, kwargs = structure.unflatten(range(structure.num_leaves))
        count = len(args) + sum(isinstance(place, int) for place in static_places)
        if self._is_variadic and len(self._entries) > max(count, len(self._positions)):
            raise self._miscounted(f"was given {count} by position")
        places = [position for position in range(count) if position not in static_places]
        found: dict[int, _Axes] = {}
        for place, argument in [*zip(places, args), *kwargs.items()]:
            axes = pytree.broadcast_prefix(
                self._entry(place), argument, f"dynamic_axes of argument {place!r}"
            )
            found.update(zip(pytree.flatten(argument)[0], axes))
        return [found[leaf] for leaf in range(structure.num_leaves)]

    def generalise(
        self,
        structure: PyTreeDef,
        static_places: Sequence[int | str],
        types: Sequence[ArrayType],
        leaf_names: Callable[[], Sequence[str]],
    ) -> tuple[tuple[ArrayType, ...], dict[str, Any]]:
        """The types of a call's traced leaves with names for their dynamic extents, and each name's value."""
        general = list(types)
        sizes: dict[str, Dim] = {}
        origins: dict[str, tuple[int, int]] = {}

        def describe(leaf: int, axis: int) -> str:
            return f"axis {axis} of {leaf_names()[leaf]} ({types[leaf]})"

        for leaf, (type, dynamic) in enumerate(zip(types, self._leaf_axes(structure, static_places))):
            for axis, multiple, name in dynamic.axes:
                if not -type.ndim <= axis < type.ndim:
                    raise ValueError(f"dynamic_axes names {describe(leaf, axis)}, which has no such axis.")
                if general[leaf].shape[axis] is not type.shape[axis]:
                    raise ValueError(f"dynamic_axes names {describe(leaf, axis)} twice.")
                size = dims.exact_quotient(type.shape[axis], multiple)
                if size is None:
                    raise ValueError(
                        f"By dynamic_axes, {describe(leaf, axis)} must be a multiple of {multiple}."
                    )
                first = origins.setdefault(name, (leaf, axis))
                if sizes.setdefault(name, size) != size:
                    raise ValueError(
                        f"The size {name!r} of {self._function} is {sizes[name]} in {describe(*first)}, "
                        f"but {size} in {describe(leaf, axis)}. Axes that may differ need different names."
                    )
                shape = list(general[leaf].shape)
                shape[axis] = multiple * dims.named(name, None)
                general[leaf] = type.with_shape(tuple(shape))
        return tuple(general), sizes

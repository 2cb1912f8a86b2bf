"""Runs a function with other types for the current mesh's axes."""

import functools
from collections.abc import Callable
from typing import Any

from zyxf.core.meshes import AxisType, get_abstract_mesh, use_abstract_mesh
from zyxf.core.placement import reshard
from zyxf.transforms.arguments import as_tuple, wraps


def _with_type(kind: AxisType, f: Any, axes: Any, option: str, default: Any) -> Callable[..., Any]:
    if f is None:
        return functools.partial(_with_type, kind, axes=axes, option=option, default=default)

    @wraps(f)
    def retyped(*args: Any, **kwargs: Any) -> Any:
        shardings = kwargs.pop(option, None) if default is None else default
        if shardings is None:
            raise TypeError(f"{kind.name.lower()}_axes needs {option}, in the decorator or in the call.")
        mesh = get_abstract_mesh()
        names = mesh.axis_names if axes is None else as_tuple(axes)
        with use_abstract_mesh(mesh.update_axis_types(dict.fromkeys(names, kind))):
            result = f(*(reshard(args, shardings) if kind is AxisType.Explicit else args), **kwargs)
        return reshard(result, shardings) if kind is AxisType.Auto else result

    return retyped


def auto_axes(f: Callable[..., Any] | None = None, /, *, axes: Any = None, out_sharding: Any = None) -> Any:
    """Wrap `f` so that the mesh's `axes`, or all, are `Auto` in it, and its results get `out_sharding`."""
    return _with_type(AxisType.Auto, f, axes, "out_sharding", out_sharding)


def explicit_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, in_sharding: Any = None
) -> Any:
    """Wrap `f` so that the mesh's `axes`, or all, are `Explicit` in it. Its arguments get `in_sharding`."""
    return _with_type(AxisType.Explicit, f, axes, "in_sharding", in_sharding)

"""`shard_map`, which on one device binds the names of the mesh's axes and calls the function."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import is_array_like, type_of
from zyxf.core.meshes import AbstractMesh, AxisType, Mesh, mesh_in_force, use_abstract_mesh
from zyxf.core.partition_specs import PartitionSpec
from zyxf.core.placement import constrain
from zyxf.core.shardings import NamedSharding, require_one_device
from zyxf.transforms.arguments import flatten_arrays, name_of, require_callable, wraps
from zyxf.transforms.interpreters.batching import vmap

_INFERRED: Any = object()


def _specs(option: str, prefix: Any, tree: Any, mesh: Mesh | AbstractMesh) -> list[NamedSharding | None]:
    """One for each leaf of `tree`, checked against it."""
    specs = pytree.broadcast_prefix(prefix, tree, f"shard_map's {option}")
    for spec, leaf in zip(specs, pytree.flatten(tree)[0]):
        if not isinstance(spec, PartitionSpec) and not (spec is None and option == "in_specs"):
            raise TypeError(f"shard_map's {option} must hold PartitionSpecs, but got {spec!r}.")
        if spec is not None and is_array_like(leaf) and len(spec) > type_of(leaf).ndim:
            raise ValueError(f"shard_map's {option} has {spec}, which is too long for {type_of(leaf)}.")
    return [None if spec is None else NamedSharding(mesh, spec) for spec in specs]


def _with_axes(names: Sequence[Hashable], function: Callable[[], Any]) -> Any:
    """Call `function` as the only member of each named axis."""
    if not names:
        return function()
    stacked = vmap(lambda: _with_axes(names[1:], function), axis_name=names[0], axis_size=1)()
    return pytree.map_leaves(lambda x: ops.reshape(x, x.shape[1:]), stacked)


def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = _INFERRED,
    mesh: Mesh | AbstractMesh | None = None,
    axis_names: Iterable[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Any:
    """Apply a function to each device's part of its arguments. The mesh must have one device.

    Args:
        f: A function of the parts. Collectives, such as `lax.psum`, can name the mesh's axes in it. Leave it
            out to get a decorator.
        out_specs: The `PartitionSpec` by which the parts of each result are joined, or a pytree of them.
        in_specs: The same for splitting the arguments. It can be left out if the mesh's axes are explicit.
        mesh: By default, the current one.
        axis_names: The axes to map over. By default, all.
        check_vma: Has no effect, since no value can differ between devices.

    Example:
        >>> @zyxf.shard_map(mesh=zyxf.make_mesh((1,), ("i",)), in_specs=zyxf.P("i"), out_specs=zyxf.P())
        ... def total(part):
        ...     return lax.psum(part.sum(), "i")
        >>> print(total(jnp.arange(4)))
        6
    """
    if f is None:
        return functools.partial(
            shard_map, out_specs=out_specs, in_specs=in_specs, mesh=mesh, axis_names=axis_names
        )
    require_callable(f, "shard_map")
    if not isinstance(mesh, Mesh | AbstractMesh | None):
        raise TypeError(f"shard_map's mesh must be a Mesh or an AbstractMesh, but got {mesh!r}.")

    @wraps(f)
    def mapped(*args: Any) -> Any:
        grid = mesh_in_force() if mesh is None else mesh
        if grid.empty:
            raise ValueError("shard_map needs a mesh. Pass one, or choose one with zyxf.set_mesh.")
        require_one_device("shard_map", grid.size)
        manual = dict.fromkeys(axis_names or grid.axis_names, AxisType.Manual)
        within = grid.abstract_mesh.update_axis_types(manual)
        parts, given = pytree.flatten(args)
        if in_specs is not _INFERRED:
            shardings = _specs("in_specs", in_specs, args, grid)
            parts = [x if s is None else constrain("shard_map", x, s) for x, s in zip(parts, shardings)]
        elif not set(manual) <= set(grid.explicit_axes):
            raise TypeError(f"shard_map needs in_specs, since the axes of {grid} are not all explicit.")
        with use_abstract_mesh(within):
            # The containers are rebuilt within the trace, since Flax's note the one that they are made in.
            result = _with_axes(list(manual), lambda: f(*given.unflatten(parts)))
        arrays, structure = flatten_arrays(result, f"The result of {name_of(f)}")
        shardings = _specs("out_specs", out_specs, result, grid)
        return structure.unflatten([constrain("shard_map", x, s) for x, s in zip(arrays, shardings)])

    return mapped

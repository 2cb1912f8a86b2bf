"""`shard_map`: takes each device's part of the arguments, calls the function, and joins the results."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from zyxf.core import pytree
from zyxf.core.array import Array, is_array_like, type_of
from zyxf.core.manual import each_devices_own, to_global, to_local, unvary
from zyxf.core.meshes import AbstractMesh, AxisType, Manual, Mesh, current, mesh_in_force, using_meshes
from zyxf.core.partition_specs import PartitionSpec, mesh_axes
from zyxf.core.placement import constrain
from zyxf.core.shardings import NamedSharding, is_spread, nearest_spec, split_by
from zyxf.core.tracing import live, named_axes, to_array
from zyxf.graph.splits import NONE, count_of, factors_of, splits_in, varying_in
from zyxf.transforms.arguments import flatten_arrays, name_of, require_callable, wraps

_INFERRED: Any = object()


class _Region:
    """One call of a `shard_map`, over the axes `names` of `mesh`."""

    def __init__(self, mesh: Mesh | AbstractMesh, names: Iterable[Hashable], checks: bool) -> None:
        self.mesh, self.names = mesh, tuple(names)
        self.checks, self.is_spread = checks, is_spread(NamedSharding(mesh, PartitionSpec()))
        around = current()
        outer = around.manual or Manual(mesh, (), NONE)
        is_within = any(factors for _, factors in outer.axes)
        abstract = around.abstract if around.abstract.shape_tuple == mesh.shape_tuple else mesh.abstract_mesh
        abstract = abstract.update_axis_types(dict.fromkeys(self.names, AxisType.Manual))
        self.factors = frozenset(mesh._factors_of(self.names))
        taken = {name for name, _ in outer.axes} | {axis.name for axis in named_axes()}
        if self.is_spread and (twice := [name for name in self.names if name in taken]):
            raise ValueError(f"shard_map cannot map the axis {twice[0]!r}, which is mapped already.")
        if self.is_spread and is_within and outer.mesh.shape_tuple != mesh.shape_tuple:
            raise ValueError(f"A shard_map or a pmap over {mesh} cannot run within one over {outer.mesh}.")
        axes = (*outer.axes, *((name, mesh._factors_of([name])) for name in self.names))
        manual = Manual(
            outer.mesh if is_within else mesh, axes, outer.unchecked | (NONE if checks else self.factors)
        )
        self.meshes = around._replace(abstract=abstract, manual=manual)

    def shardings(self, option: str, prefix: Any, tree: Any) -> list[NamedSharding | None]:
        """One for each leaf of `tree`, checked against it."""
        specs = pytree.broadcast_prefix(prefix, tree, f"shard_map's {option}")
        for spec, leaf in zip(specs, pytree.flatten(tree)[0]):
            if spec is None and option == "in_specs":
                continue
            if not isinstance(spec, PartitionSpec):
                raise TypeError(f"shard_map's {option} must hold PartitionSpecs, but got {spec!r}.")
            if is_array_like(leaf) and len(spec) > type_of(leaf).ndim:
                raise ValueError(f"shard_map's {option} has {spec}, which is too long for {type_of(leaf)}.")
            if others := [name for entry in spec for name in mesh_axes(entry) if name not in self.names]:
                raise ValueError(
                    f"shard_map's {option} has {spec}, but it maps {self.names}, and not {others[0]!r}."
                )
            if self.is_spread and (spec.unreduced or spec.reduced):
                raise NotImplementedError(
                    f"shard_map's {option} cannot be reduced or unreduced, as {spec} is."
                )
        return [None if spec is None else NamedSharding(self.mesh, spec) for spec in specs]

    def inferred(self, x: Any) -> NamedSharding:
        type = type_of(x)
        splits = frozenset(split for split in splits_in(type) if split.factor in self.factors)
        return NamedSharding(self.mesh, nearest_spec(self.mesh, splits, type.shape))

    def enter(self, x: Any, sharding: NamedSharding) -> Array:
        if not self.is_spread:
            return constrain("shard_map", x, sharding)
        array = live(to_array(x))
        if array.size == 0 and not sharding.is_fully_replicated:
            raise NotImplementedError(f"shard_map cannot split an empty array, such as {array._type}.")
        return to_local(array, self.mesh, split_by(sharding, array.shape))

    def leave(self, x: Array, sharding: NamedSharding, name: str) -> Array:
        if not self.is_spread:
            return constrain("shard_map", x, sharding)
        shape = list(x.shape)
        for axis, entry in enumerate(sharding.spec):
            shape[axis] *= count_of(self.mesh._factors_of(mesh_axes(entry)))
        splits = split_by(sharding, shape)
        unnamed = (varying_in(x._type) & self.factors) - factors_of(splits)
        if unnamed and self.checks:
            axes = [name for name in self.names if not unnamed.isdisjoint(self.mesh._factors_of([name]))]
            raise ValueError(
                f"shard_map's out_specs has {sharding.spec} for {name}, which says that the devices along "
                f"{axes} agree on it, but it may vary between them. Combine it with a collective, "
                "name the axis in out_specs, or pass check_vma=False."
            )
        whole = to_global(unvary(x, self.mesh, unnamed), self.mesh, splits)
        is_all = self.factors == frozenset(self.mesh._factors)
        return constrain("shard_map", whole, sharding) if is_all else whole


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
    """Apply a function to each device's part of its arguments.

    Args:
        f: A function of the parts. Collectives, such as `lax.psum`, can name the mesh's axes in it. Leave it
            out to get a decorator.
        out_specs: The `PartitionSpec` by which the parts of each result are joined, or a pytree of them.
        in_specs: The same for splitting the arguments. It can be left out if the mesh's axes are explicit.
        mesh: By default, the current one.
        axis_names: The axes to map over. By default, all that are not manual yet. Others are automatic.
        check_vma: Whether to track along which axes each value may vary. Then a result must not vary along an
            axis that its spec leaves out, and `grad` within `f` sums over the devices for a shared value.

    Example:
        >>> @zyxf.shard_map(mesh=zyxf.make_mesh((1,), ("i",)), in_specs=zyxf.P("i"), out_specs=zyxf.P())
        ... def total(part):
        ...     return lax.psum(part.sum(), "i")
        >>> print(total(jnp.arange(4)))
        6
    """
    if f is None:
        return functools.partial(
            shard_map,
            out_specs=out_specs,
            in_specs=in_specs,
            mesh=mesh,
            axis_names=axis_names,
            check_vma=check_vma,
        )
    require_callable(f, "shard_map")
    if not isinstance(mesh, Mesh | AbstractMesh | None):
        raise TypeError(f"shard_map's mesh must be a Mesh or an AbstractMesh, but got {mesh!r}.")

    @wraps(f)
    def mapped(*args: Any) -> Any:
        grid = mesh_in_force() if mesh is None else mesh
        if grid.empty:
            raise ValueError("shard_map needs a mesh. Pass one, or choose one with zyxf.set_mesh.")
        bound = dict(manual.axes) if (manual := current().manual) and grid.size > 1 else {}
        region = _Region(
            grid, axis_names or [name for name in grid.axis_names if name not in bound], check_vma
        )
        parts, given = pytree.flatten(args)
        if in_specs is not _INFERRED:
            shardings = region.shardings("in_specs", in_specs, args)
        elif set(region.names) <= set(grid.explicit_axes):
            shardings = [region.inferred(x) if is_array_like(x) else None for x in parts]
        else:
            raise TypeError(f"shard_map needs in_specs, since the axes of {grid} are not all explicit.")
        parts = [x if s is None else region.enter(x, s) for x, s in zip(parts, shardings)]
        with using_meshes(region.meshes):
            parts = [x if s is None else each_devices_own([x])[0] for x, s in zip(parts, shardings)]
            result = f(*given.unflatten(parts))
        root = f"the result of {name_of(f)}"
        arrays, structure = flatten_arrays(result, f"The result of {name_of(f)}")
        joined: Any = region.shardings("out_specs", out_specs, result)
        return structure.unflatten(
            list(map(region.leave, arrays, joined, pytree.leaf_names(structure, root)))
        )

    return mapped

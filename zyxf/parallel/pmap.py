"""`pmap`, which is `jit` of a `shard_map` over a mesh with one axis."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.meshes import Mesh
from zyxf.core.partition_specs import PartitionSpec
from zyxf.core.shardings import NamedSharding
from zyxf.graph.types import without_axes
from zyxf.lax.axes import normalize_axis
from zyxf.parallel.assembly import UNNAMED, from_own_share, own_share
from zyxf.parallel.shard_map import shard_map
from zyxf.runtime import discovery
from zyxf.runtime.interface.device import Device
from zyxf.runtime.process import world
from zyxf.transforms.arguments import flatten_arrays, name_of, require_callable, wraps
from zyxf.transforms.staging.jit import jit

_METHODS = ("trace", "lower", "eval_shape", "clear_cache", "_cache_size")


def _spec(name: Hashable, axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, name)


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> Any:
    """Compile a function, and map it over an axis that has a position for each device.

    Args:
        fun: A function of one device's part of the arguments.
        axis_name: A name by which collectives, such as `lax.psum`, can refer to the mapped axis.
        in_axes: The axis to map in each positional argument, as in `vmap`.
        out_axes: Where the mapped axis goes in each result, as in `vmap`.
        static_broadcasted_argnums: The positions of arguments that are hashable Python values.
        devices: Those to run on, one for each position. By default, the first of each process's.
        backend: Run on the devices of this platform or back end.
        axis_size: The size of the mapped axis.
        donate_argnums: The positions of arguments whose memory may be reused for a result.

    Example:
        >>> print(zyxf.pmap(lambda x: lax.psum(x, "i") * 2, "i")(jnp.ones((1, 3))))
        [[2. 2. 2.]]
    """
    require_callable(fun, "pmap")
    if devices is not None and not len(devices):
        raise ValueError("pmap's devices cannot be empty.")
    statics, donated = (
        (numbers,) if isinstance(numbers, int) else tuple(numbers)
        for numbers in (static_broadcasted_argnums, donate_argnums)
    )
    name, title = UNNAMED if axis_name is None else axis_name, f"pmap({name_of(fun)})"

    def mesh_for(sizes: set[int]) -> Mesh:
        if len(sizes) != 1:
            raise ValueError(
                f"{title} needs one size for its mapped axes, but got {sorted(sizes) or 'none'}."
            )
        (size,), ranks = sizes, discovery.process_indices(backend)
        if devices is None:
            chosen = [
                d for rank in ranks for d in discovery.local_devices(rank, backend)[: size // len(ranks)]
            ]
        if not size or size != len(chosen if devices is None else devices):
            raise ValueError(
                f"{title} maps an axis of size {size}, but has {len(devices or discovery.devices(backend))} "
                "device(s). Size the axis by zyxf.local_device_count(), or use vmap."
            )
        return Mesh(chosen if devices is None else devices, (name,))

    def split(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Array], list[int | None], Any]:
        """The traced arguments, the mapped axis of each, and what puts others in their places."""
        prefix = [*in_axes] if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        if len(prefix) != len(args) or max(statics, default=-1) >= len(args):
            raise ValueError(
                f"{title} got {len(args)} positional arguments, which do not fit "
                f"in_axes={in_axes} and static_broadcasted_argnums={statics}."
            )
        traced = tuple(None if position in statics else arg for position, arg in enumerate(args))
        prefix = [None if position in statics else axis for position, axis in enumerate(prefix)]
        arrays, structure = flatten_arrays((traced, kwargs), f"{title}'s (args, kwargs)")
        given = pytree.broadcast_prefix((tuple(prefix), 0), (traced, kwargs), "pmap's in_axes")
        axes = [None if axis is None else normalize_axis(axis, x, "pmap") for x, axis in zip(arrays, given)]

        def call(function: Callable[..., Any], leaves: Iterable[Array]) -> Any:
            positional, keywords = structure.unflatten(leaves)
            return function(
                *(args[at] if at in statics else arg for at, arg in enumerate(positional)), **keywords
            )

        return arrays, axes, call

    @wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        arrays, axes, call = split(args, kwargs)
        sizes = {x.shape[axis] for x, axis in zip(arrays, axes) if axis is not None}
        mesh = mesh_for(sizes if axis_size is None else sizes | {axis_size})
        # The function fills these in, since only its results tell how many there are.
        out_specs: list[PartitionSpec] = []
        structures = []

        def on_each_device(*parts: Array) -> list[Array]:
            own = (
                x if a is None else ops.reshape(x, without_axes(x.shape, (a,))) for x, a in zip(parts, axes)
            )
            result = call(fun, own)
            results, result_structure = flatten_arrays(result, f"The result of {name_of(fun)}")
            structures.append(result_structure)
            for number, axis in enumerate(pytree.broadcast_prefix(out_axes, result, "pmap's out_axes")):
                if axis is not None:
                    stack = ops.reshape(results[number], (1, *results[number].shape))
                    results[number] = ops.move_axis(stack, 0, axis := normalize_axis(axis, stack, "pmap"))
                out_specs.append(_spec(name, axis))
            return results

        in_specs = tuple(_spec(name, axis) for axis in axes)
        results = shard_map(
            on_each_device, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )(*arrays)
        return structures[0].unflatten(results)

    named = discovery.devices(backend) if devices is None and backend else devices
    device = named[0] if named is not None and len(named) == 1 else None
    jitted = jit(mapped, static_argnums=statics, donate_argnums=donated, device=device)

    @wraps(fun)
    def on_own_share(*args: Any, **kwargs: Any) -> Any:
        if (
            world.current is None
            or world.current.size == 1
            or (devices and all(d.is_addressable for d in devices))
        ):
            return jitted(*args, **kwargs)
        arrays, axes, call = split(args, kwargs)
        sizes = {x.shape[axis] * world.current.size for x, axis in zip(arrays, axes) if axis is not None}
        mesh = mesh_for(sizes if axis_size is None else sizes | {axis_size})
        shares = (from_own_share(x, NamedSharding(mesh, _spec(name, axis))) for x, axis in zip(arrays, axes))
        return pytree.map_leaves(own_share, call(jitted, shares))

    vars(on_own_share).update({method: getattr(jitted, method) for method in _METHODS})
    return on_own_share

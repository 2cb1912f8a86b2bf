"""`pmap`, which is `jit` of a `shard_map` over a mesh with one axis."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.meshes import Mesh
from zyxf.core.partition_specs import PartitionSpec
from zyxf.core.tracing import to_array
from zyxf.graph.types import without_axes
from zyxf.lax.axes import normalize_axis
from zyxf.parallel.shard_map import shard_map
from zyxf.runtime import discovery
from zyxf.runtime.interface.device import Device
from zyxf.transforms.arguments import flatten_arrays, name_of, require_callable, wraps
from zyxf.transforms.staging.jit import jit

# The name of an axis that has none.
UNNAMED = "_pmap_axis"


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
        devices: Those to run on, one for each position. By default, the first of this process's.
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
        (size,) = sizes
        available = discovery.local_devices(backend=backend) if devices is None else list(devices)
        if not 0 < size <= len(available) or (devices is not None and size != len(available)):
            raise ValueError(
                f"{title} maps an axis of size {size}, but has {len(available)} device(s). "
                "Size the axis by zyxf.local_device_count(), or use vmap."
            )
        if discovery.process_count() > 1:
            raise NotImplementedError(
                f"{title} cannot span processes. Use shard_map over a mesh of zyxf.devices()."
            )
        return Mesh(available[:size], (name,))

    @wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        prefix = [*in_axes] if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        if len(prefix) != len(args) or max(statics, default=-1) >= len(args):
            raise ValueError(
                f"{title} got {len(args)} positional arguments, which do not fit "
                f"in_axes={in_axes} and static_broadcasted_argnums={statics}."
            )
        traced = tuple(None if position in statics else arg for position, arg in enumerate(args))
        prefix = [None if position in statics else axis for position, axis in enumerate(prefix)]
        leaves, structure = pytree.flatten((traced, kwargs))
        arrays = list(map(to_array, leaves))
        given = pytree.broadcast_prefix((tuple(prefix), 0), (traced, kwargs), "pmap's in_axes")
        axes = [None if axis is None else normalize_axis(axis, x, "pmap") for x, axis in zip(arrays, given)]
        sizes = {x.shape[axis] for x, axis in zip(arrays, axes) if axis is not None}
        mesh = mesh_for(sizes if axis_size is None else sizes | {axis_size})
        # The function fills these in, since only its results tell how many there are.
        out_specs: list[PartitionSpec] = []
        structures = []

        def on_each_device(*parts: Array) -> list[Array]:
            own = (
                x if a is None else ops.reshape(x, without_axes(x.shape, (a,))) for x, a in zip(parts, axes)
            )
            positional, keywords = structure.unflatten(own)
            result = fun(
                *(args[at] if at in statics else arg for at, arg in enumerate(positional)), **keywords
            )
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

    chosen = discovery.local_devices(backend=backend) if devices is None and backend else devices
    return jit(
        mapped,
        static_argnums=statics,
        donate_argnums=donated,
        device=chosen[0] if chosen is not None and len(chosen) == 1 else None,
    )

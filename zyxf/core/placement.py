"""Moves arrays between the host and devices."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from zyxf.core import pytree
from zyxf.core.array import Array, ConcreteArray, given_sharding
from zyxf.core.layouts import Format, without_layout
from zyxf.core.meshes import Mesh, current, get_mesh, mesh_in_force
from zyxf.core.packed import PackedArray
from zyxf.core.partition_specs import PartitionSpec, padded
from zyxf.core.sharded import ShardedArray, divided
from zyxf.core.shardings import NamedSharding, Sharding, as_sharding, device_of, is_spread, split_by
from zyxf.core.tracing import Tracer, apply, live, state, to_array
from zyxf.graph import dtypes
from zyxf.graph.mesh_ops import CONSTRAIN, ConstrainParams
from zyxf.graph.splits import MeshType, factors_of, plain, varying_in
from zyxf.runtime import discovery
from zyxf.runtime.interface.device import Device
from zyxf.runtime.reporting.progress import counting
from zyxf.settings import config

Function = TypeVar("Function", bound=Callable[..., Any])


def place(array: Array, target: Device | Sharding | PartitionSpec | Format | None) -> Array:
    """`array` on a device, and committed to it. With no target it is left to follow other arrays."""
    target = without_layout(target)
    if target is None and isinstance(array, ShardedArray):
        return array._alias()
    if target is None and isinstance(array, ConcreteArray):
        target = given_sharding(array)
    if isinstance(target, Device | None):
        return _moved(array, target)
    if not isinstance(target, Sharding | PartitionSpec):
        raise TypeError(f"Expected one of zyxf.devices() or a sharding, but got {target!r}.")
    sharding = _on_devices(as_sharding("device_put", target))
    if is_spread(sharding):
        return _on_mesh(live(array), sharding)
    return _labelled(_moved(array, device_of(sharding, array.shape)), sharding)


def constrain(name: str, x: Any, target: Any) -> Array:
    """`x` with a sharding. If that has one device and `x` is traced, only a result of `jit` moves there."""
    array, sharding = live(to_array(x)), _on_devices(as_sharding(name, without_layout(target)))
    if is_spread(sharding):
        return _on_mesh(array, sharding)
    device = device_of(sharding, array.shape)
    return _labelled(_moved(array, device) if isinstance(array, ConcreteArray) else array, sharding)


def constrain_result(array: Array, sharding: Sharding) -> Array:
    """As `constrain`, for a result of `jit`. Outside a trace nothing else holds it, so it is not copied."""
    if is_spread(sharding):
        # The graph has the constraint, so this only spells the result's sharding as the user did.
        return _labelled(array, sharding)
    if (
        isinstance(array, ConcreteArray)
        and not (state.stack or isinstance(array, ShardedArray))
        and (device := device_of(sharding)) in (None, array.device)
    ):
        if device is not None:
            array.committed, array._sharding = device, sharding
        return array
    return constrain("jit", array, sharding)


def is_on_mesh(x: object) -> bool:
    """Whether it is known to be on several devices."""
    return MeshType.is_in_use and (
        type(x) is ShardedArray or (isinstance(x, Array) and type(x._type) is MeshType)
    )


def placed_like(x: Array, model: Array) -> Array:
    """A new array, on a mesh as `model` is. With another shape it is whole on each device."""
    if isinstance(model, ShardedArray) and not varying_in(model._type):
        spec = model.sharding.spec if x.shape == model.shape else PartitionSpec()
        return _on_mesh(x, NamedSharding(model.sharding.mesh, PartitionSpec(*spec)))
    from zyxf.core.mesh_dispatch import like

    return like(x, model._type._replace(shape=x.shape))


def split_first_axis(x: Array, names: Any) -> Array:
    """Over these axes of the current mesh, if it has several devices. The other axes stay free."""
    mesh, free = mesh_in_force(), [PartitionSpec.UNCONSTRAINED] * (x.ndim - 1)
    return constrain("vmap's spmd_axis_name", x, PartitionSpec(names, *free)) if mesh.size > 1 else x


def with_out_sharding(function: Function) -> Function:
    """Gives the function's result the sharding in its argument `out_sharding`."""
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    position = positional.index("out_sharding") if "out_sharding" in positional else sys.maxsize

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        target = args[position] if len(args) > position else kwargs.pop("out_sharding", None)
        result = function(*args, **kwargs)
        return result if target is None else _each_constrained(call.__name__, result, target, pads=True)

    return cast(Function, call)


def _on_mesh(array: Array, sharding: NamedSharding) -> Array:
    mesh, spec, splits = sharding.mesh, sharding.spec, split_by(sharding, array.shape)
    manual = current().manual
    if manual and (bound := [name for name, own in manual.axes if not factors_of(splits).isdisjoint(own)]):
        raise ValueError(f"{spec} splits an array over {bound[0]!r}, which is manual within this shard_map.")
    if spec.reduced or spec.unreduced:
        if spec.reduced or state.stack or not isinstance(array, ConcreteArray) or not isinstance(mesh, Mesh):
            raise NotImplementedError(
                f"{spec} is not supported: only device_put can make an unreduced array."
            )
        return divided(array, sharding)
    free = tuple(
        axis for axis, entry in enumerate(spec[: array.ndim]) if entry is PartitionSpec.UNCONSTRAINED
    )
    (placed,) = apply(CONSTRAIN, [array], ConstrainParams(mesh=mesh, splits=splits, open=free))
    return placed if free else _labelled(placed, sharding)


ShardedArray.reshard = _on_mesh  # type: ignore[assignment]


def _on_devices(sharding: Sharding) -> Sharding:
    """The axes of the current mesh stand for that mesh."""
    mesh = get_mesh()
    if isinstance(sharding, NamedSharding) and not mesh.empty and sharding.mesh == mesh.abstract_mesh:
        return sharding.update(mesh=mesh)
    return sharding


def _labelled(array: Array, sharding: Sharding) -> Array:
    """A concrete array is changed in place."""
    if isinstance(array, Tracer):
        array = Tracer(array._trace, array._value)
    elif isinstance(array, ShardedArray):
        return array._spelled(sharding)
    elif device_of(sharding) is None:
        return array
    array._sharding = sharding
    return array


def _moved(array: Array, device: Device | None) -> Array:
    array = live(array)
    if not isinstance(array, ConcreteArray):
        if device not in (None, discovery.default_device()):
            raise ValueError(
                f"A traced array cannot be moved to {device}. Move it before the call, with zyxf.device_put."
            )
        return array
    if isinstance(array, ShardedArray):
        if device is None:
            return array._alias()
        array = ConcreteArray(plain(array._type), array._read())
    committed = device or array.committed
    target = committed or discovery.default_device()
    if isinstance(array, PackedArray):
        is_there = array._buffer is not None and array._buffer.device is target
        buffer: Any = array._buffer if is_there else target.upload(array._words())
        return PackedArray(array._format, array.shape, buffer, committed)
    if array._buffer is not None and array._buffer.device is target:
        array._buffer.shared = True
        return ConcreteArray(array._type, array._host, array._buffer, committed)
    placed = ConcreteArray(array._type, array._read(), None, committed)
    placed._buffer_on(target)
    return placed


def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None
) -> Any:
    """Copy arrays to a device.

    An array that is put on a named device is committed to it: work on it runs there, and mixing it with an
    array that is committed elsewhere raises.

    Args:
        x: An array, a NumPy array, a number, or a pytree of those.
        device: One of `zyxf.devices()` or a sharding, or a pytree of them that stops at or short of the
            leaves of `x`. With None, a committed array stays where it is, and any other goes to the default
            device uncommitted.
        src: Has no effect, since an array knows where it is.
        donate: Has no effect: `x` stays usable, and shares its memory with the result if it need not move.
        may_alias: Has no effect, since memory that is shared is never overwritten.

    Returns:
        A pytree like `x`, of arrays.

    Example:
        >>> device = zyxf.devices()[0]
        >>> x = zyxf.device_put(np.arange(3), device)
        >>> print(x, x.devices() == {device})
        [0 1 2] True
    """
    leaves, structure = pytree.flatten(x)
    targets = pytree.broadcast_prefix(device, x, "device_put's device")
    moving = counting(
        "moving arrays", leaves, lambda leaf: leaf.nbytes if isinstance(leaf, ConcreteArray) else 0
    )
    return structure.unflatten([place(to_array(leaf), target) for leaf, target in zip(moving, targets)])


def _each_constrained(name: str, x: Any, shardings: Any, pads: bool) -> Any:
    def one(leaf: Any, target: Any) -> Array:
        sharding, array = as_sharding(name, without_layout(target)), to_array(leaf)
        if pads and isinstance(sharding, NamedSharding):
            sharding = sharding.update(spec=padded(sharding.spec, array.ndim))
        return constrain(name, array, sharding)

    leaves, structure = pytree.flatten(x)
    return structure.unflatten(
        list(map(one, leaves, pytree.broadcast_prefix(shardings, x, f"{name}'s shardings")))
    )


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """Give a pytree's arrays shardings, traced or not. Their values stay the same.

    Args:
        x: An array, or a pytree of arrays.
        shardings: A sharding or a `PartitionSpec`, or a pytree of them that stops at or short of the leaves.
    """
    return _each_constrained("with_sharding_constraint", x, shardings, pads=False)


def reshard(xs: Any, out_shardings: Any) -> Any:
    """As `lax.with_sharding_constraint`, for a mesh whose axes are explicit."""
    return _each_constrained("reshard", xs, out_shardings, pads=True)


def device_get(x: Any) -> Any:
    """Copy arrays to the host, waiting until they have been computed.

    Args:
        x: An array, or a pytree that holds some.

    Returns:
        A pytree like `x`, with a NumPy array for each array. Random keys, traced arrays and other leaves
        stay as they are.

    Example:
        >>> zyxf.device_get({"loss": jnp.array([0.5]), "name": "run"})
        {'loss': array([0.5], dtype=float32), 'name': 'run'}
    """

    def fetch(leaf: Any) -> Any:
        if isinstance(leaf, Tracer):
            return live(leaf)
        return np.asarray(leaf) if isinstance(leaf, Array) and leaf.dtype is not dtypes.KEY else leaf

    return pytree.map_leaves(fetch, x)


def live_arrays(platform: str | None = None) -> list[Array]:
    """The arrays that exist and have not been deleted, on every device or on those of one platform.

    It searches all of Python's objects, so it is for finding leaks, and not for a training loop.
    """
    wanted = None if platform is None else discovery.devices(platform)
    # By `type`, since a proxy may run code when it is asked for its class.
    found = [x for x in gc.get_objects() if issubclass(type(x), ConcreteArray) and not x.is_deleted()]
    return [x for x in found if wanted is None or not x.devices().isdisjoint(wanted)]


def copy_to_host_async(x: Any) -> Any:
    """Call the method of this name, which is a hint, on each array of a pytree, and return the pytree."""
    for leaf in pytree.flatten(x)[0]:
        if isinstance(leaf, ConcreteArray):
            leaf.copy_to_host_async()
    return x


def block_until_ready(x: Any) -> Any:
    """Wait until every array in a pytree has been computed.

    Calls return before the device has finished, so use this when you time them.

    Args:
        x: An array, or a pytree that holds some.

    Returns:
        `x` itself.
    """
    for leaf in pytree.flatten(x)[0]:
        if isinstance(leaf, Array):
            leaf.block_until_ready()
    return x


def default_device(device: Device | str | None) -> contextlib.AbstractContextManager[None]:
    """Choose, for a `with` block, the device on which work on uncommitted arrays runs.

    Args:
        device: One of `zyxf.devices()`; a platform or a back end, such as "cpu", for the first of its
            devices; or None for the process's default.

    Returns:
        A context manager.
    """
    if isinstance(device, str):
        device = discovery.local_devices(backend=device)[0]
    if device is not None and not isinstance(device, Device):
        raise TypeError(
            f'default_device takes one of zyxf.devices(), "cpu", "gpu" or None, but got {device!r}.'
        )
    return config.override("device", device or config.read_global("device"))

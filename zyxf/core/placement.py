"""Moves arrays between the host and devices."""

import contextlib
from typing import Any

import numpy as np

from zyxf.core import pytree
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.packed import PackedArray
from zyxf.core.shardings import SingleDeviceSharding
from zyxf.core.tracing import live, to_array
from zyxf.graph import dtypes
from zyxf.runtime import discovery
from zyxf.runtime.interface.device import Device
from zyxf.runtime.reporting.progress import counting
from zyxf.settings import config


def place(array: Array, device: Device | SingleDeviceSharding | None) -> Array:
    """`array` on `device`, and committed to it. With no device it is left to follow other arrays."""
    if isinstance(device, SingleDeviceSharding):
        device = device.device
    if device is not None and not isinstance(device, Device):
        raise TypeError(f"Expected one of zyxf.devices(), but got {device!r}.")
    array = live(array)
    if not isinstance(array, ConcreteArray):
        if device not in (None, discovery.default_device()):
            raise ValueError(
                f"A traced array cannot be moved to {device}. Move it before the call, with zyxf.device_put."
            )
        return array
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


def device_put(x: Any, device: Any = None) -> Any:
    """Copy arrays to a device.

    An array that is put on a named device is committed to it: work on it runs there, and mixing it with an
    array that is committed elsewhere raises.

    Args:
        x: An array, a NumPy array, a number, or a pytree of those.
        device: One of `zyxf.devices()`, or a pytree of them that stops at or short of the leaves of `x`. With
            None, a committed array stays where it is, and any other goes to the default device uncommitted.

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


def device_get(x: Any) -> Any:
    """Copy arrays to the host, waiting until they have been computed.

    Args:
        x: An array, or a pytree that holds some.

    Returns:
        A pytree like `x`, with a NumPy array for each array. Random keys and other leaves stay as they are.

    Example:
        >>> zyxf.device_get({"loss": jnp.array([0.5]), "name": "run"})
        {'loss': array([0.5], dtype=float32), 'name': 'run'}
    """

    def fetch(leaf: Any) -> Any:
        return np.asarray(leaf) if isinstance(leaf, Array) and leaf.dtype is not dtypes.KEY else leaf

    return pytree.map_leaves(fetch, x)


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
        device = discovery.devices(device)[0]
    if device is not None and not isinstance(device, Device):
        raise TypeError(
            f'default_device takes one of zyxf.devices(), "cpu", "gpu" or None, but got {device!r}.'
        )
    return config.override("device", device or config.read_global("device"))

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
        return ConcreteArray(array.aval, array._host, array._buffer, committed)
    placed = ConcreteArray(array.aval, array._read(), None, committed)
    placed._buffer_on(target)
    return placed


def device_put(x: Any, device: Any = None) -> Any:
    """Copy a pytree of arrays to a device, or a pytree of devices. Work on an array runs where it was put."""
    leaves, structure = pytree.flatten(x)
    targets = pytree.broadcast_prefix(device, x, "device_put's device")
    moving = counting(
        "moving arrays", leaves, lambda leaf: leaf.nbytes if isinstance(leaf, ConcreteArray) else 0
    )
    return structure.unflatten([place(to_array(leaf), target) for leaf, target in zip(moving, targets)])


def device_get(x: Any) -> Any:
    """A pytree with each array replaced by a NumPy array. Random keys stay as they are."""

    def fetch(leaf: Any) -> Any:
        return np.asarray(leaf) if isinstance(leaf, Array) and leaf.dtype is not dtypes.KEY else leaf

    return pytree.map_leaves(fetch, x)


def block_until_ready(x: Any) -> Any:
    """Wait until every array in a pytree has been computed, and return the pytree."""
    for leaf in pytree.flatten(x)[0]:
        if isinstance(leaf, Array):
            leaf.block_until_ready()
    return x


def default_device(device: Device | str | None) -> contextlib.AbstractContextManager[None]:
    """In a block, run work on uncommitted arrays on a device, or on the first of a platform or back end."""
    if isinstance(device, str):
        device = discovery.devices(device)[0]
    if device is not None and not isinstance(device, Device):
        raise TypeError(
            f'default_device takes one of zyxf.devices(), "cpu", "gpu" or None, but got {device!r}.'
        )
    return config.override("device", device or config.read_global("device"))

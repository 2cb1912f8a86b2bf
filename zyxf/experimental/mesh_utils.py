"""Arranges devices as the array that a `Mesh` takes."""

import math
from collections.abc import Sequence

import numpy as np

from zyxf.core.meshes import device_grid
from zyxf.runtime.interface.device import Device

__all__ = ["create_device_mesh", "create_hybrid_device_mesh"]


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """`devices`, or all, in order, as an array of `mesh_shape`. The options concern only TPUs."""
    return device_grid(mesh_shape, devices, may_leave_out=False)


def create_hybrid_device_mesh(
    mesh_shape: Sequence[int],
    dcn_mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    process_is_granule: bool = False,
    should_sort_granules_by_key: bool = True,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """A mesh in which `dcn_mesh_shape` arranges the processes, and `mesh_shape` the devices of each."""
    if len(mesh_shape) != len(dcn_mesh_shape):
        raise ValueError(f"The shapes {mesh_shape} and {dcn_mesh_shape} must have the same number of axes.")
    grid, rank = create_device_mesh((*dcn_mesh_shape, *mesh_shape), devices), len(mesh_shape)
    blocks = grid.reshape(math.prod(dcn_mesh_shape), -1)
    owners = [{device.process_index for device in block} for block in blocks]
    if len(blocks) > 1 and sum(map(len, owners)) != len(set().union(*owners)):
        raise ValueError(f"No process can be in two places of dcn_mesh_shape, but it is {dcn_mesh_shape}.")
    paired = grid.transpose([axis + side for axis in range(rank) for side in (0, rank)])
    return paired.reshape(np.multiply(dcn_mesh_shape, mesh_shape))

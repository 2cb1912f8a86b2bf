"""Arranges devices as the array that a `Mesh` takes."""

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
    """As `create_device_mesh`. The mesh between hosts, `dcn_mesh_shape`, must be all ones."""
    if tuple(dcn_mesh_shape) != (1,) * len(mesh_shape):
        raise ValueError(
            f"The devices are on one host, so dcn_mesh_shape must be {(1,) * len(mesh_shape)}, "
            f"but got {dcn_mesh_shape}."
        )
    return create_device_mesh(mesh_shape, devices)

"""Meshes and shardings, which describe where an array lies."""

from zyxf.core.avals import ManualAxisType
from zyxf.core.meshes import (
    AbstractDevice,
    AbstractMesh,
    AxisType,
    Mesh,
    get_abstract_mesh,
    get_mesh,
    set_mesh,
    use_abstract_mesh,
)
from zyxf.core.partition_specs import PartitionSpec
from zyxf.core.placement import reshard
from zyxf.core.shardings import NamedSharding, Sharding, SingleDeviceSharding
from zyxf.core.shardings import SingleDeviceSharding as make_single_device_sharding
from zyxf.parallel.axis_types import auto_axes, explicit_axes

__all__ = [
    "AbstractDevice",
    "AbstractMesh",
    "AxisType",
    "ManualAxisType",
    "Mesh",
    "NamedSharding",
    "PartitionSpec",
    "Sharding",
    "SingleDeviceSharding",
    "auto_axes",
    "explicit_axes",
    "get_abstract_mesh",
    "get_mesh",
    "reshard",
    "set_mesh",
    "use_abstract_mesh",
    "make_single_device_sharding",
]

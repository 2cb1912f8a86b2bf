"""The names that describe where an array lies. In zyxf it is always whole, on one device."""

from zyxf.core.shardings import NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

__all__ = ["NamedSharding", "PartitionSpec", "Sharding", "SingleDeviceSharding"]

"""The edges of a `shard_map`: from whole arrays to one device's parts, and back."""

from collections.abc import Iterable, Sequence
from typing import Any

from zyxf.core.array import Array
from zyxf.core.meshes import current
from zyxf.core.tracing import apply
from zyxf.graph import mesh_ops
from zyxf.graph.splits import Factor, Splits, mesh_in, varying_in


def vary(x: Array, mesh: Any, factors: Iterable[Factor]) -> Array:
    """`x`, counted as differing along `factors`."""
    missing = frozenset(factors) - varying_in(x._type)
    return apply(mesh_ops.VARY, [x], mesh_ops.VaryParams(mesh=mesh, factors=missing))[0] if missing else x


def unvary(x: Array, mesh: Any, factors: Iterable[Factor]) -> Array:
    own = frozenset(factors) & varying_in(x._type)
    return apply(mesh_ops.UNVARY, [x], mesh_ops.VaryParams(mesh=mesh, factors=own))[0] if own else x


def to_local(x: Array, mesh: Any, splits: Splits) -> Array:
    return apply(mesh_ops.TO_LOCAL, [x], mesh_ops.SplitParams(mesh=mesh, splits=splits))[0] if splits else x


def to_global(x: Array, mesh: Any, splits: Splits) -> Array:
    return apply(mesh_ops.TO_GLOBAL, [x], mesh_ops.SplitParams(mesh=mesh, splits=splits))[0] if splits else x


def varying_alike(arrays: Sequence[Array]) -> list[Array]:
    types = [x._type for x in arrays]
    return [vary(x, mesh_in(*types), varying_in(*types)) for x in arrays]


def each_devices_own(arrays: Sequence[Array]) -> list[Array]:
    """Where `check_vma` is off, as in `pmap`, no value counts as shared, so no gradient is summed unasked."""
    manual = current().manual
    return (
        [vary(x, manual.mesh, manual.unchecked) for x in arrays]
        if manual and manual.unchecked
        else list(arrays)
    )

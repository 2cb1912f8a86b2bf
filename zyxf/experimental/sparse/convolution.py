"""Convolution with a sparse factor: each pair of entries adds to at most one place of the result."""

from collections.abc import Sequence
from typing import Any

import zyxf.numpy as jnp
from zyxf import ShapeDtypeStruct, eval_shape, lax
from zyxf.experimental.sparse.bcoo import BCOO, Entries, masked
from zyxf.lax.convolution import geometry_of


def _entries(x: Any) -> Entries:
    if not isinstance(x, BCOO):
        x = BCOO((jnp.asarray(x)[None], jnp.zeros((1, 0), jnp.int32)), shape=x.shape)
    return Entries.of(x)


def bcoo_conv_general_dilated(
    lhs: Any,
    rhs: Any,
    *,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> BCOO:
    """As `lax.conv_general_dilated`. Either factor may be dense. Each pair of entries makes one."""
    if out_sharding is not None:
        raise NotImplementedError(
            "bcoo_conv_general_dilated cannot shard its result. Leave out_sharding out."
        )
    steps = window_strides, padding, lhs_dilation, rhs_dilation
    groups = feature_group_count, batch_group_count
    result = eval_shape(
        lambda x, y: lax.conv_general_dilated(
            x, y, *steps, dimension_numbers, *groups, precision, preferred_element_type
        ),
        *(ShapeDtypeStruct(x.shape, x.dtype) for x in (lhs, rhs)),
    )
    lhs_axes, rhs_axes, out_axes = lax.conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    space, taps = (
        tuple(x.shape[axis] for axis in axes[2:]) for x, axes in [(lhs, lhs_axes), (rhs, rhs_axes)]
    )
    _, geometry = geometry_of("bcoo_conv_general_dilated", space, taps, *steps)

    # The input's entries run down the rows, and the kernel's along the columns.
    x, kernel = _entries(lhs), _entries(rhs)
    batch, channel, *points = (x.coordinates[axis][:, None] for axis in lhs_axes)
    output, wanted, *offsets = (kernel.coordinates[axis] for axis in rhs_axes)
    group = output // max(rhs.shape[rhs_axes[0]] // max(groups), 1)
    if batch_group_count > 1:
        batch = batch - group * result.shape[out_axes[0]]
    else:
        wanted = wanted + group * rhs.shape[rhs_axes[1]]
    is_stored = x.is_stored[:, None] & kernel.is_stored & (channel == wanted)
    places = dict(zip(out_axes, (batch, output)))
    for axis, point, tap, stride, before, spacing, tap_spacing in zip(
        out_axes[2:], points, offsets, *geometry
    ):
        start = before + point * spacing - tap * tap_spacing
        places[axis] = start // stride
        is_stored &= start % stride == 0
    for axis, place in places.items():
        is_stored &= (place >= 0) & (place < result.shape[axis])
    left, right = (masked(each.values, each.is_stored).astype(result.dtype) for each in (x, kernel))
    coordinates = [places[axis] for axis in range(result.ndim)]
    return (
        Entries(left[:, None] * right, coordinates, is_stored, result.shape).spread(is_stored.shape).packed()
    )

"""The transposes of windows and of convolution, and the batching of convolution."""

from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import reapply
from zyxf.graph import dims
from zyxf.graph import primitives as prim
from zyxf.graph.convolution import CONVOLUTION, geometry_of, span
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node
from zyxf.graph.types import other_axes
from zyxf.transforms.interpreters.batching import BATCH_RULES, Lanes
from zyxf.transforms.interpreters.jvp import Tangent
from zyxf.transforms.interpreters.transpose import TRANSPOSE_RULES, not_linear

__all__: list[str] = []


def _spaced(x: Array, step: int, length: Dim) -> Array:
    """`x` with the elements of its last axis `step` apart, among zeros that fill `length`."""
    return ops.pad(x, 0, [0] * x.ndim, (*x.shape[:-1], length), [*[1] * (x.ndim - 1), step])


def _run_together(rows: Array, length: Dim) -> Array:
    """The last two axes as one, which is cut or padded to `length`."""
    flat = ops.reshape(rows, (*rows.shape[:-2], rows.shape[-2] * rows.shape[-1]))
    return ops.slice_axis(_spaced(flat, 1, dims.maximum(flat.shape[-1], length)), flat.ndim - 1, 0, length)


def _overlap_add(rows: Array, row_step: int, column_step: int, length: Dim) -> Array:
    """Add each `rows[..., r, c]` into position `r * row_step + c * column_step` of `length` zeros."""
    *outer, count, width = rows.shape
    if dims.provably_le(span(width, column_step), row_step):
        return _run_together(_spaced(rows, column_step, row_step), length)
    if dims.estimate(width) < dims.estimate(count):
        return _overlap_add(ops.swap_last_axes(rows), column_step, row_step, length)
    # Rows that are written `row_step` too long and read back at `length` each start that much later.
    skewed = _run_together(_spaced(rows, column_step, length + row_step), count * length)
    return ops.sum(ops.reshape(skewed, (*outer, count, length)), (len(outer),))


def _transpose_windows(node: Node, operands: Sequence[Any], cotangents: Sequence[Any]) -> list[Tangent]:
    (ct,), x = cotangents, node.operands[0].type
    params = prim.WINDOWS.params(node)
    axes, strides = params["axes"], params["strides"]
    if ct.size == 0:
        return [None]
    for axis, dilation in reversed(list(zip(axes, params["dilations"]))):
        last = ct.ndim - 2
        added = _overlap_add(ops.move_axis(ct, axis, last), strides[axis], dilation, x.shape[axis])
        ct = ops.move_axis(added, last, axis)
    if all(strides[axis] == 1 for axis in other_axes(x.ndim, axes)) and ct.shape == x.shape:
        return [ct]
    steps = [1 if axis in axes else stride for axis, stride in enumerate(strides)]
    return [ops.pad(ct, 0, [0] * x.ndim, x.shape, steps)]


def _transpose_convolution(node: Node, operands: Sequence[Any], cotangents: Sequence[Any]) -> list[Tangent]:
    """`WindowGeometry`'s equation ties input, tap and result. Each transpose solves it for another."""
    (x, kernel), (ct,) = operands, cotangents
    if x is None and kernel is None:
        raise not_linear(node)
    x_type, kernel_type = (operand.type for operand in node.operands)
    taps, last = kernel_type.shape[1:-2], ct.ndim - 1
    geometry = geometry_of(node)
    dtype, precision = x_type.dtype, CONVOLUTION.params(node)["precision"]
    common = max(ct.dtype, dtype, key=lambda candidate: candidate.itemsize)
    ct, known = ops.cast(ct, common), ops.cast(kernel if x is None else x, common)
    if x is None:
        mirrored = ops.swap_last_axes(ops.flip(known, range(1, last - 1)))
        overhangs = ((size - 1) * dilation for size, dilation in zip(taps, geometry.kernel_dilations))
        offsets = tuple(overhang - offset for overhang, offset in zip(overhangs, geometry.offsets))
        geometry = geometry._replace(
            strides=geometry.input_dilations, input_dilations=geometry.strides, offsets=offsets
        )
        return [ops.convolve(ct, mirrored, x_type.shape[2:-1], geometry, dtype, precision), None]
    # The cotangent is the kernel now, and the batch is summed over as the channels were.
    by_channel = ops.transpose(known, (0, last, *range(2, last), 1))
    geometry = geometry._replace(strides=geometry.kernel_dilations, kernel_dilations=geometry.strides)
    summed = ops.convolve(by_channel, ops.move_axis(ct, 1, last - 1), taps, geometry, dtype, precision)
    return [None, ops.move_axis(summed, 1, last - 1)]


def _merge_lanes(stack: Array, axis: int) -> Array:
    """The lanes laid end to end along what is `axis` within each."""
    size, *shape = stack.shape
    return ops.reshape(ops.move_axis(stack, 0, axis), (*shape[:axis], size * shape[axis], *shape[axis + 1 :]))


def _batch_convolution(node: Node, operands: list[Lanes], size: Dim) -> list[Lanes]:
    """The lanes become more groups, more examples or more output channels of one convolution."""
    (x, kernel), shape = operands, node.result.type.shape
    axis = 0 if x.batched and kernel.batched else 1 if x.batched else len(shape) - 1
    (merged,) = reapply(
        node, [_merge_lanes(array, axis) if batched else array for array, batched in operands]
    )
    return [Lanes(ops.move_axis(ops.reshape(merged, (*shape[:axis], size, *shape[axis:])), axis, 0), True)]


TRANSPOSE_RULES[prim.WINDOWS] = _transpose_windows
TRANSPOSE_RULES[CONVOLUTION] = _transpose_convolution
BATCH_RULES[CONVOLUTION] = _batch_convolution

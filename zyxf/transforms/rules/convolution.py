"""The rules of convolution. Each is another convolution."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import reapply
from zyxf.graph.convolution import CONVOLUTION, geometry_of
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.jvp import Tangent
from zyxf.transforms.interpreters.transpose import not_linear
from zyxf.transforms.rules.array_op import bilinear_tangent, define_array_op


def _transpose(node: Node, ct: Array, x: Any, kernel: Any) -> list[Tangent]:
    """`WindowGeometry`'s equation ties input, tap and result. Each transpose solves it for another."""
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


def _merge_batch(stack: Array, axis: int) -> Array:
    """Concatenate the batch elements along their own `axis`."""
    size, *shape = stack.shape
    return ops.reshape(ops.move_axis(stack, 0, axis), (*shape[:axis], size * shape[axis], *shape[axis + 1 :]))


def _batch(node: Node, size: Dim, x: MaybeBatched, kernel: MaybeBatched) -> Array:
    """The batch becomes more groups, more examples or more output channels of one convolution."""
    shape = node.result.type.shape
    axis = 0 if x.batched and kernel.batched else 1 if x.batched else len(shape) - 1
    (merged,) = reapply(
        node, [_merge_batch(array, axis) if batched else array for array, batched in (x, kernel)]
    )
    return ops.move_axis(ops.reshape(merged, (*shape[:axis], size, *shape[axis:])), axis, 0)


define_array_op(CONVOLUTION, tangent=bilinear_tangent, transpose=_transpose, batch=_batch)

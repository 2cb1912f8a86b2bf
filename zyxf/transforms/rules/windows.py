"""The rules of the view of sliding windows. Its transpose adds overlapping windows without a scatter."""

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dims
from zyxf.graph import primitives as prim
from zyxf.graph.convolution import span
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node
from zyxf.graph.types import other_axes
from zyxf.transforms.interpreters.jvp import Tangent
from zyxf.transforms.rules.array_op import batch_with_leading_axis, define_array_op, linear_tangent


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


def _transpose(node: Node, ct: Array, operand: None) -> list[Tangent]:
    x = node.operands[0].type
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


define_array_op(prim.WINDOWS, tangent=linear_tangent, transpose=_transpose, batch=batch_with_leading_axis)

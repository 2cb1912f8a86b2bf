"""The rules of the view of sliding windows. Its transpose adds overlapping windows without a scatter."""

import functools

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

# Up to this many windows that overlap are added one by one. More are added by a reduction.
_MOST_LAYERS = 3


def _spaced(x: Array, step: int, length: Dim, start: int = 0) -> Array:
    """`x` with the elements of its last axis `step` apart, among zeros that fill `length`."""
    return ops.pad(x, 0, [*[0] * (x.ndim - 1), start], (*x.shape[:-1], length), [*[1] * (x.ndim - 1), step])


def _run_together(rows: Array, length: Dim, start: int = 0) -> Array:
    """The last two axes as one, after `start` zeros, and cut or padded to `length`."""
    flat = ops.reshape(rows, (*rows.shape[:-2], rows.shape[-2] * rows.shape[-1]))
    padded = _spaced(flat, 1, dims.maximum(start + flat.shape[-1], length), start)
    return ops.slice_axis(padded, flat.ndim - 1, 0, length)


def _layers(rows: Array, row_step: int, column_step: int, length: Dim) -> list[Array] | None:
    """The rows cut into pieces of `row_step`, if those are few. Pieces of the same rank do not overlap."""
    reach = span(rows.shape[-1], column_step)
    if dims.provably_le(reach, row_step):
        return [_run_together(_spaced(rows, column_step, row_step), length)]
    if not dims.is_fixed_within(reach, _MOST_LAYERS * row_step):
        return None
    starts, last = range(0, dims.fixed(reach), row_step), rows.ndim - 1
    spaced = _spaced(rows, column_step, len(starts) * row_step)
    pieces = {start: ops.slice_axis(spaced, last, start, row_step) for start in starts}
    return [_run_together(piece, length, start) for start, piece in pieces.items()]


def _skewed(rows: Array, row_step: int, column_step: int, length: Dim) -> Array:
    """Each row, or each column if those are fewer, at its place among `length` zeros."""
    *outer, count, width = rows.shape
    if dims.estimate(width) < dims.estimate(count):
        return _skewed(ops.swap_last_axes(rows), column_step, row_step, length)
    # Rows that are read back `row_step` shorter than they are written each start that much later. The zeros
    # in front keep every row from reaching into the one before, so that no index is divided.
    lead, last = (count - 1) * row_step, len(outer)
    pitch = length + lead
    flat = ops.reshape(
        _spaced(rows, column_step, pitch + row_step, lead), (*outer, count * (pitch + row_step))
    )
    skewed = ops.reshape(ops.slice_axis(flat, last, lead, count * pitch), (*outer, count, pitch))
    return ops.slice_axis(skewed, last + 1, 0, length)


def _overlap_add(windows: Array, axis: int, stride: int, dilation: int, length: Dim) -> Array:
    """Add tap `t` of window `w` into position `w * stride + t * dilation` of `length` zeros along `axis`.

    The taps are the last axis. The others are in their order before any sum, which may be stored.
    """
    last = windows.ndim - 2
    rows = ops.move_axis(windows, axis, last)
    if layers := _layers(rows, stride, dilation, length):
        return functools.reduce(ops.add, (ops.move_axis(layer, last, axis) for layer in layers))
    return ops.sum(ops.move_axis(_skewed(rows, stride, dilation, length), last + 1, axis), (last + 1,))


def _transpose(node: Node, ct: Array, operand: None) -> list[Tangent]:
    x = node.operands[0].type
    params = prim.WINDOWS.params(node)
    axes, strides = params["axes"], params["strides"]
    if ct.size == 0:
        return [None]
    for axis, dilation in reversed(list(zip(axes, params["dilations"]))):
        ct = _overlap_add(ct, axis, strides[axis], dilation, x.shape[axis])
    if all(strides[axis] == 1 for axis in other_axes(x.ndim, axes)) and ct.shape == x.shape:
        return [ct]
    steps = [1 if axis in axes else stride for axis, stride in enumerate(strides)]
    return [ops.pad(ct, 0, [0] * x.ndim, x.shape, steps)]


define_array_op(prim.WINDOWS, tangent=linear_tangent, transpose=_transpose, batch=batch_with_leading_axis)

"""The rules of the primitives that only move elements. All are linear."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node, Primitive
from zyxf.graph.types import inverse_permutation, other_axes
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.jvp import Tangent
from zyxf.transforms.rules.array_op import (
    BatchedRule,
    CotangentRule,
    batch_with_leading_axis,
    define_array_op,
    linear_tangent,
)


def _transpose_transpose(node: Node, ct: Array, x: None) -> list[Tangent]:
    return [ops.transpose(ct, inverse_permutation(prim.TRANSPOSE.params(node)["permutation"]))]


def _transpose_broadcast(node: Node, ct: Array, x: None) -> list[Tangent]:
    shape = node.operands[0].type.shape
    kept = tuple(
        axis for axis, dim in zip(prim.BROADCAST.params(node)["axes"], shape) if dim == ct.shape[axis]
    )
    return [ops.reshape(ops.sum(ct, other_axes(ct.ndim, kept)), shape)]


def _transpose_slice(node: Node, ct: Array, x: None) -> list[Tangent]:
    params = prim.SLICE.params(node)
    return [ops.pad(ct, 0, params["starts"], node.operands[0].type.shape, params["strides"])]


def _transpose_concatenate(node: Node, ct: Array, *pieces: Any) -> list[Tangent]:
    axis = prim.CONCATENATE.params(node)["axis"]
    start: Dim = 0
    parts: list[Tangent] = []
    for piece, operand in zip(pieces, node.operands):
        parts.append(ops.slice_axis(ct, axis, start, operand.type.shape[axis]) if piece is None else None)
        start += operand.type.shape[axis]
    return parts


def _transpose_pad(node: Node, ct: Array, x: Any, fill: Any) -> list[Tangent]:
    params = prim.PAD.params(node)
    starts, strides, inner = params["starts"], params["strides"], node.operands[0].type.shape
    fill_cotangent = None
    if fill is None:
        is_fill = ops.pad(ops.full(inner, False, dtypes.BOOL), True, starts, ct.shape, strides)
        fill_cotangent = ops.sum(ops.select(is_fill, ct, 0), range(ct.ndim))
    return [ops.slice(ct, starts, inner, strides), fill_cotangent]


def _batch_pad(node: Node, size: Dim, x: MaybeBatched, fill: MaybeBatched) -> Array:
    params, stack = prim.with_leading_axis(node.primitive, node.params, size), x.stacked(size)
    if not fill.batched:
        return ops.pad(stack, fill.array, **params)
    inside = ops.pad(ops.full(stack.shape, True, dtypes.BOOL), False, **params)
    return ops.select(inside, ops.pad(stack, 0, **params), ops.broadcast(fill.array, inside.shape, (0,)))


def _define(
    primitive: Primitive, transpose: CotangentRule, batch: BatchedRule = batch_with_leading_axis
) -> None:
    define_array_op(primitive, tangent=linear_tangent, transpose=transpose, batch=batch)


_define(prim.RESHAPE, lambda node, ct, x: [ops.reshape(ct, node.operands[0].type.shape)])
_define(prim.FLIP, lambda node, ct, x: [ops.flip(ct, prim.FLIP.params(node)["axes"])])
_define(prim.TRANSPOSE, _transpose_transpose)
_define(prim.BROADCAST, _transpose_broadcast)
_define(prim.SLICE, _transpose_slice)
_define(prim.CONCATENATE, _transpose_concatenate)
_define(prim.PAD, _transpose_pad, _batch_pad)

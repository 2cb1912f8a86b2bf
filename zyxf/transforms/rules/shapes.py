"""The rules of the primitives that only move elements. All are linear."""

import functools
from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.nodes import Node, Primitive
from zyxf.graph.types import inverse_permutation, other_axes, replaced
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
    fill_cotangent = _sum_of_padding(ct, starts, inner, strides) if fill is None else None
    return [ops.slice(ct, starts, inner, strides), fill_cotangent]


def _sum_of_padding(x: Array, starts: Shape, inner: Shape, strides: Sequence[int]) -> Array:
    """A mask for interior padding would take divisions, so that padding is sliced out instead."""
    sums = []
    for axis, (start, count, stride) in enumerate(zip(starts, inner, strides)):
        if stride > 1 and isinstance(count, int) and count > 1:
            end = start + (count - 1) * stride + 1
            strips = ops.slice_axis(x, axis, start, end - 1 - start)
            strips = ops.reshape(strips, (*x.shape[:axis], count - 1, stride, *x.shape[axis + 1 :]))
            edges = ops.slice_axis(x, axis, 0, start), ops.slice_axis(x, axis, end, x.shape[axis] - end)
            sums += [
                ops.sum(part, range(part.ndim))
                for part in (ops.slice_axis(strips, axis + 1, 1, stride - 1), *edges)
            ]
            x = ops.slice_axis(x, axis, start, count, stride)
            starts, strides = replaced(starts, axis, 0), replaced(strides, axis, 1)
    is_fill = ops.pad(ops.full(inner, False, dtypes.BOOL), True, starts, x.shape, strides)
    return functools.reduce(ops.add, sums, ops.sum(ops.select(is_fill, x, 0), range(x.ndim)))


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

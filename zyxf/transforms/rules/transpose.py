"""The transpose of each linear primitive that has no nested graph."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node, Primitive
from zyxf.graph.types import inverse_permutation, other_axes
from zyxf.transforms.interpreters.jvp import Tangent
from zyxf.transforms.interpreters.transpose import TRANSPOSE_RULES, Sparse, not_linear

Rule = Callable[..., Sequence[Tangent | Sparse]]


def _transpose_of(primitive: Primitive) -> Callable[[Rule], Rule]:
    """Register a rule of the node, the cotangent, and the operands, with None for the linear ones."""

    def register(rule: Rule) -> Rule:
        TRANSPOSE_RULES[primitive] = lambda node, operands, cotangents: rule(node, *cotangents, *operands)
        return rule

    return register


_transpose_of(scalar.ADD)(lambda node, ct, x, y: [ct, ct])
_transpose_of(scalar.SUB)(lambda node, ct, x, y: [ct, ops.neg(ct)])
_transpose_of(scalar.NEG)(lambda node, ct, x: [ops.neg(ct)])
_transpose_of(scalar.STOP_GRADIENT)(lambda node, ct, x: [ct])
_transpose_of(prim.CAST)(lambda node, ct, x: [ops.cast(ct, *node.operands[0].type[1:])])
_transpose_of(prim.RESHAPE)(lambda node, ct, x: [ops.reshape(ct, node.operands[0].type.shape)])
_transpose_of(prim.FLIP)(lambda node, ct, x: [ops.flip(ct, prim.FLIP.params(node)["axes"])])


@_transpose_of(scalar.MUL)
def _multiply(node: Node, ct: Array, x: Any, y: Any) -> list[Tangent]:
    if x is None and y is None:
        raise not_linear(node)
    return [ops.mul(ct, y), None] if x is None else [None, ops.mul(x, ct)]


@_transpose_of(scalar.DIV)
def _divide(node: Node, ct: Array, x: Any, y: Any) -> list[Tangent]:
    if y is None:
        raise not_linear(node)
    return [ops.div(ct, y), None]


@_transpose_of(scalar.SELECT)
def _select(node: Node, ct: Array, condition: Any, x: Any, y: Any) -> list[Tangent]:
    if condition is None:
        raise not_linear(node)
    return [
        None,
        ops.select(condition, ct, 0) if x is None else None,
        ops.select(condition, 0, ct) if y is None else None,
    ]


@_transpose_of(prim.TRANSPOSE)
def _transpose(node: Node, ct: Array, x: None) -> list[Tangent]:
    return [ops.transpose(ct, inverse_permutation(prim.TRANSPOSE.params(node)["permutation"]))]


@_transpose_of(prim.BROADCAST)
def _broadcast(node: Node, ct: Array, x: None) -> list[Tangent]:
    shape = node.operands[0].type.shape
    kept = tuple(
        axis for axis, dim in zip(prim.BROADCAST.params(node)["axes"], shape) if dim == ct.shape[axis]
    )
    return [ops.reshape(ops.sum(ct, other_axes(ct.ndim, kept)), shape)]


@_transpose_of(prim.SLICE)
def _slice(node: Node, ct: Array, x: None) -> list[Tangent]:
    params = prim.SLICE.params(node)
    return [ops.pad(ct, 0, params["starts"], node.operands[0].type.shape, params["strides"])]


@_transpose_of(prim.PAD)
def _pad(node: Node, ct: Array, x: Any, fill: Any) -> list[Tangent]:
    params = prim.PAD.params(node)
    starts, strides, inner = params["starts"], params["strides"], node.operands[0].type.shape
    fill_cotangent = None
    if fill is None:
        is_fill = ops.pad(ops.full(inner, False, dtypes.BOOL), True, starts, ct.shape, strides)
        fill_cotangent = ops.sum(ops.select(is_fill, ct, 0), range(ct.ndim))
    return [ops.slice(ct, starts, inner, strides), fill_cotangent]


@_transpose_of(prim.CONCATENATE)
def _concatenate(node: Node, ct: Array, *pieces: Any) -> list[Tangent]:
    axis = prim.CONCATENATE.params(node)["axis"]
    start: Dim = 0
    parts: list[Tangent] = []
    for piece, operand in zip(pieces, node.operands):
        parts.append(ops.slice_axis(ct, axis, start, operand.type.shape[axis]) if piece is None else None)
        start += operand.type.shape[axis]
    return parts


@_transpose_of(array_ops.REDUCE)
def _reduce(node: Node, ct: Array, x: None) -> list[Tangent]:
    if array_ops.combiner_of(node) is not scalar.ADD:
        raise not_linear(node)
    shape = node.operands[0].type.shape
    return [ops.broadcast(ct, shape, other_axes(len(shape), array_ops.REDUCE.params(node)["axes"]))]


@_transpose_of(array_ops.CUMULATIVE)
def _cumulative(node: Node, ct: Array, x: None) -> list[Tangent]:
    if array_ops.combiner_of(node) is not scalar.ADD:
        raise not_linear(node)
    return [ops.cumulative(scalar.ADD, ct, array_ops.CUMULATIVE.params(node)["axis"], reverse=True)]


@_transpose_of(array_ops.MATMUL)
def _matmul(node: Node, ct: Array, a: Any, b: Any) -> list[Tangent]:
    if a is None and b is None:
        raise not_linear(node)
    dtype, precision = node.operands[0].type.dtype, array_ops.MATMUL.params(node)["precision"]
    common = max(ct.dtype, dtype, key=lambda candidate: candidate.itemsize)
    ct, other = ops.cast(ct, common), ops.swap_last_axes(ops.cast(b if a is None else a, common))
    if a is None:
        return [ops.matmul(ct, other, dtype, precision), None]
    return [None, ops.matmul(other, ct, dtype, precision)]


@_transpose_of(array_ops.GATHER)
def _gather(node: Node, ct: Array, x: None, *indices: Array) -> list[Sparse]:
    return [
        Sparse(lambda total: ops.scatter(scalar.ADD, total, ct, indices, **array_ops.GATHER.params(node)))
    ]


@_transpose_of(array_ops.SCATTER)
def _scatter(node: Node, ct: Array, x: Any, updates: Any, *indices: Array) -> list[Tangent]:
    params = array_ops.SCATTER.params(node)
    op, axes, unique = params["op"], params["axes"], params["unique"]
    if op not in (None, scalar.ADD):
        raise not_linear(node)
    updates_type = node.operands[1].type
    if ct.size == 0 or updates_type.size == 0:
        return [ct, None]
    x_cotangent = ct
    if op is None and x is None:
        x_cotangent = ops.scatter(None, ct, ops.zeros(updates_type), indices, axes, unique)
    if updates is not None:
        return [x_cotangent, None]
    sizes = [ct.shape[axis] for axis in axes]
    landed = ops.in_range(indices, sizes)
    if op is None and not unique:
        landed = ops.and_(landed, _is_last_update(indices, sizes))
    landed = ops.broadcast(landed, updates_type.shape, range(landed.ndim))
    return [x_cotangent, ops.select(landed, ops.gather(ct, indices, axes, unique), 0)]


def _is_last_update(indices: Sequence[Array], sizes: Sequence[Dim]) -> Array:
    order = ops.reshape(ops.iota((indices[0].size,), 0), indices[0].shape)
    axes = range(len(sizes))
    last = ops.scatter(None, ops.full(tuple(sizes), -1, dtypes.INT32), order, indices, axes)
    return ops.eq(ops.gather(last, indices, axes), order)

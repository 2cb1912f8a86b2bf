"""The rules of reductions and of cumulative reductions."""

import itertools
from collections.abc import Sequence

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.core.prefix_scan import prefix_scan
from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Node
from zyxf.graph.types import other_axes
from zyxf.transforms.interpreters.jvp import Dual, Tangent, jvp_flat, or_zeros
from zyxf.transforms.interpreters.transpose import not_linear
from zyxf.transforms.rules.array_op import batch_with_leading_axis, define_array_op, linear_tangent


def _reduce_tangent(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    params = array_ops.REDUCE.params(node)
    op, axes = params["op"], params["axes"]
    x, dx = primals[0], or_zeros(tangents[0], primals[0]._type)
    if op is scalar.ADD:
        return ops.sum(dx, axes)
    kept = other_axes(x.ndim, axes)
    if op is scalar.MUL:
        return narrowed(_product_tangent(widened(x), widened(dx), kept, axes), x) if x.size != 0 else None
    winners = ops.cast(ops.eq(x, ops.broadcast(result, x.shape, kept)), x.dtype)
    if x.dtype != dtypes.BFLOAT16:
        # The other narrow floats overflow in counting the ties.
        dx, winners = widened(dx), widened(winners)
    return narrowed(ops.div(ops.sum(ops.mul(dx, winners), axes), ops.sum(winners, axes)), x)


def _product_tangent(x: Array, dx: Array, kept: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    """Each element's slope is the product before it times the product after it, so zeros are safe."""
    outer, last = tuple(x.shape[axis] for axis in kept), len(kept)
    length = x._type.with_shape(tuple(x.shape[axis] for axis in axes)).size
    rows, tangent_rows = (ops.reshape(ops.transpose(v, kept + axes), (*outer, length)) for v in (x, dx))
    if dims.is_fixed_within(length, array_ops.FEW_FACTORS):
        factors = [ops.slice_axis(rows, last, place, 1) for place in range(dims.fixed(length))]
        one = ops.full((*outer, 1), 1, x.dtype)
        before = itertools.accumulate(factors[:-1], ops.mul, initial=one)
        after = list(itertools.accumulate(factors[:0:-1], ops.mul, initial=one))
        slopes = ops.concatenate(list(map(ops.mul, before, reversed(after))), last)
        return ops.sum(ops.mul(tangent_rows, slopes), (last,))
    ones = ops.full((*outer, 1), 1, x.dtype)
    earlier = ops.concatenate([ones, ops.slice_axis(rows, last, 0, length - 1)], last)
    later = ops.concatenate([ops.slice_axis(rows, last, 1, length - 1), ones], last)
    slopes = ops.mul(ops.cumulative(scalar.MUL, earlier, last), ops.cumulative(scalar.MUL, later, last, True))
    return ops.sum(ops.mul(tangent_rows, slopes), (last,))


def _transpose_reduce(node: Node, ct: Array, x: None) -> list[Tangent]:
    if array_ops.combiner_of(node) is not scalar.ADD:
        raise not_linear(node)
    shape = node.operands[0].type.shape
    return [ops.broadcast(ct, shape, other_axes(len(shape), array_ops.REDUCE.params(node)["axes"]))]


define_array_op(
    array_ops.REDUCE, tangent=_reduce_tangent, transpose=_transpose_reduce, batch=batch_with_leading_axis
)


def _cumulative_tangent(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    params = array_ops.CUMULATIVE.params(node)
    op, axis = params["op"], params["axis"]
    if op is scalar.ADD:
        return linear_tangent(node, result, primals, tangents)

    def by_doubling(x: Array) -> Sequence[Array]:
        (totals,) = prefix_scan(lambda left, right: [ops.elementwise(op, *left, *right)], [widened(x)], axis)
        return [narrowed(totals, x)]

    return jvp_flat(by_doubling, [Dual(primals[0], tangents[0])], "jvp")[0].tangent


def _transpose_cumulative(node: Node, ct: Array, x: None) -> list[Tangent]:
    if array_ops.combiner_of(node) is not scalar.ADD:
        raise not_linear(node)
    return [ops.cumulative(scalar.ADD, ct, array_ops.CUMULATIVE.params(node)["axis"], reverse=True)]


define_array_op(
    array_ops.CUMULATIVE,
    tangent=_cumulative_tangent,
    transpose=_transpose_cumulative,
    batch=batch_with_leading_axis,
)

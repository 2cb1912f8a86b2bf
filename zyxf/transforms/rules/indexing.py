"""The rules of gather and scatter, and of the sorts, whose derivatives gather."""

from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.core.prefix_scan import prefix_scan
from zyxf.graph import array_ops, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, estimate, product
from zyxf.graph.nodes import Node
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, add_tangents, jvp_flat, or_zeros
from zyxf.transforms.interpreters.transpose import Sparse, not_linear
from zyxf.transforms.rules.array_op import batch_with_leading_axis, define_array_op, linear_tangent


def _shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _with_batch_index(indices: Sequence[MaybeBatched], size: Dim) -> list[Array]:
    stacks = [index.stacked(size) for index in indices]
    return [ops.iota(stacks[0].shape, 0), *stacks]


def _transpose_gather(node: Node, ct: Array, x: None, *indices: Array) -> list[Sparse]:
    return [
        Sparse(lambda total: ops.scatter(scalar.ADD, total, ct, indices, **array_ops.GATHER.params(node)))
    ]


def _batch_gather(node: Node, size: Dim, x: MaybeBatched, *indices: MaybeBatched) -> Array:
    params = array_ops.GATHER.params(node)
    axes, unique = params["axes"], params["unique"]
    if not x.batched:
        return ops.gather(x.array, [index.stacked(size) for index in indices], axes)
    if any(index.batched for index in indices):
        return ops.gather(x.array, _with_batch_index(indices, size), (0, *_shifted(axes)), unique)
    picked = ops.gather(x.array, [index.array for index in indices], _shifted(axes), unique)
    return ops.move_axis(picked, indices[0].array.ndim, 0)


define_array_op(array_ops.GATHER, tangent=linear_tangent, transpose=_transpose_gather, batch=_batch_gather)


def _scatter_tangent(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    params = array_ops.SCATTER.params(node)
    op, axes, unique = params["op"], params["axes"], params["unique"]
    if op is None or op is scalar.ADD:
        return linear_tangent(node, result, primals, tangents)
    (x, updates, *indices), (dx, dupdates) = primals, tangents[:2]
    if updates.size == 0 or x.size == 0:
        return dx

    def summed(base: Array, contributions: Array) -> Array:
        return ops.scatter(scalar.ADD, base, contributions, indices, axes, unique)

    if op is scalar.MUL:
        factors = ops.scatter(op, ops.full(x.shape, 1, x.dtype), updates, indices, axes, unique)
        if dupdates is not None and not unique:
            dupdates = _tangents_of_groups(Dual(updates, dupdates), indices, [x.shape[a] for a in axes])
        return add_tangents(
            None if dx is None else ops.mul(dx, factors),
            None if dupdates is None else ops.mul(x, summed(ops.zeros(x._type), dupdates)),
        )
    # The tangent of a maximum or a minimum is the mean over the candidates that tie for it.
    x_won = widened(ops.cast(ops.eq(x, result), x.dtype))
    update_won = widened(ops.cast(ops.eq(updates, ops.gather(result, indices, axes)), x.dtype))
    total = summed(
        ops.mul(widened(or_zeros(dx, x._type)), x_won),
        ops.mul(widened(or_zeros(dupdates, updates._type)), update_won),
    )
    return narrowed(ops.div(total, summed(x_won, update_won)), x)


def _tangents_of_groups(updates: Dual, indices: Sequence[Array], sizes: Sequence[Dim]) -> Tangent:
    """For the last update to each place, the tangent of the product of all to that place; else 0.

    The updates are sorted by place and multiplied up in runs. Nothing divides, so zeros are safe.
    """
    count, axes = indices[0].size, range(len(indices))
    places, positions = [ops.reshape(index, (count,)) for index in indices], ops.iota((count,), 0)
    # A group is named by its last member. An update that is out of range is a group of its own.
    last = ops.scatter(scalar.MAX, ops.full(tuple(sizes), 0, dtypes.INT32), positions, places, axes)
    groups = ops.select(ops.in_range(places, sizes), ops.gather(last, places, axes), positions)
    order = ops.argsort(ops.cast(groups, dtypes.UINT32))

    def extended(earlier: Sequence[Array], later: Sequence[Array]) -> list[Array]:
        return [later[0], ops.mul(ops.select(ops.eq(earlier[0], later[0]), earlier[1], 1), later[1])]

    def products(values: Array) -> list[Array]:
        rows = widened(ops.reshape(values, (count, product(values.shape[indices[0].ndim :]))))
        names, ends = (ops.reshape(v, (count, 1)) for v in (groups, ops.eq(groups, positions)))
        _, running = prefix_scan(extended, [ops.gather(v, [order], (0,), True) for v in (names, rows)], 0)
        unsorted = ops.scatter(scalar.ADD, ops.zeros(rows._type), running, [order], (0,), True)
        return [narrowed(ops.reshape(ops.select(ends, unsorted, 0), values.shape), values)]

    return jvp_flat(products, [updates], "jvp")[0].tangent


def _transpose_scatter(node: Node, ct: Array, x: Any, updates: Any, *indices: Array) -> list[Tangent]:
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


def _batch_scatter(
    node: Node, size: Dim, x: MaybeBatched, updates: MaybeBatched, *indices: MaybeBatched
) -> Array:
    params = array_ops.SCATTER.params(node)
    op, axes, unique = params["op"], _shifted(params["axes"]), params["unique"]
    base, values = x.stacked(size), updates.stacked(size)
    if any(index.batched for index in indices):
        return ops.scatter(op, base, values, _with_batch_index(indices, size), (0, *axes), unique)
    values = ops.move_axis(values, 0, indices[0].array.ndim)
    return ops.scatter(op, base, values, [index.array for index in indices], axes, unique)


define_array_op(
    array_ops.SCATTER, tangent=_scatter_tangent, transpose=_transpose_scatter, batch=_batch_scatter
)


def _transpose_segment_sum(node: Node, ct: Array, bounds: Array, terms: None) -> list[Tangent]:
    shape = node.operands[1].type.shape
    rows = ops.sub(ops.count_reached(bounds, shape[0]), 1)
    is_summed = ops.broadcast(ops.in_range([rows], ct.shape[:1]), shape, (0,))
    return [None, ops.select(is_summed, ops.gather(ct, [rows], (0,)), 0)]


def _batch_segment_sum(node: Node, size: Dim, bounds: MaybeBatched, terms: MaybeBatched) -> Array:
    if not bounds.batched:
        return ops.move_axis(ops.segment_sum(bounds.array, ops.move_axis(terms.array, 0, 1)), 1, 0)
    # The batch is laid end to end, and the segments between its elements are dropped.
    (count, *rest), segments = node.operands[1].type.shape, node.result.type.shape[0]
    dtype = bounds.array.dtype if estimate(size * count) < 2**31 else dtypes.INT64
    length = ops.full((), count, dtype)
    own = ops.elementwise(scalar.MIN, ops.elementwise(scalar.MAX, ops.cast(bounds.array, dtype), 0), length)
    joined = ops.add(own, ops.mul(ops.cast(ops.iota(own.shape, 0), dtype), length))
    flat = ops.concatenate([ops.reshape(joined, (joined.size,)), ops.full((1,), size * count, dtype)], 0)
    sums = ops.segment_sum(flat, ops.reshape(terms.stacked(size), (size * count, *rest)))
    return ops.slice_axis(ops.reshape(sums, (size, segments + 1, *rest)), 1, 0, segments)


define_array_op(
    array_ops.SEGMENT_SUM, tangent=linear_tangent, transpose=_transpose_segment_sum, batch=_batch_segment_sum
)


def _sort_jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    (keys, x), tangent = primals, or_zeros(tangents[1], primals[1]._type)
    order, last = ops.argsort(keys), keys.ndim - 1
    return [Dual(ops.take_along(x, order, last), ops.take_along(tangent, order, last))]


def _batch_sort(node: Node, operands: Sequence[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    return [MaybeBatched(batch_with_leading_axis(node, size, *operands), True)]


define_rules(array_ops.SORT, jvp=_sort_jvp, batch=_batch_sort)
define_array_op(
    array_ops.ARGSORT, array_ops.PARTIAL_ARGSORT, array_ops.ORDER_STATISTICS, batch=batch_with_leading_axis
)

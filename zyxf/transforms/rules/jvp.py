"""The forward derivative of each primitive that has no nested graph."""

from collections.abc import Callable, Sequence

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.core.prefix_scan import prefix_scan
from zyxf.core.tracing import reapply
from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.dims import Dim, product
from zyxf.graph.nodes import Node, Primitive
from zyxf.graph.types import other_axes
from zyxf.transforms.interpreters.jvp import JVP_RULES, Dual, Tangent, add_tangents, jvp_flat, or_zeros
from zyxf.transforms.rules.scalar_derivatives import PARTIALS

TangentRule = Callable[[Node, Array, list[Array], list[Tangent]], Tangent]


def _tangent_of(*primitives: Primitive) -> Callable[[TangentRule], TangentRule]:
    """Register a rule that is given the primal result, and returns only the tangent."""

    def register(rule: TangentRule) -> TangentRule:
        def jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
            (result,) = reapply(node, primals)
            return [Dual(result, rule(node, result, primals, tangents))]

        JVP_RULES.update(dict.fromkeys(primitives, jvp))
        return rule

    return register


@_tangent_of(*PARTIALS)
def _scalar_op(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    partials = PARTIALS[node.primitive]  # type: ignore[index]
    return add_tangents(*(f(t, result, *primals) for f, t in zip(partials, tangents) if f and t is not None))


@_tangent_of(*prim.VIEWS, prim.PAD, prim.CONCATENATE, prim.CAST, scalar.SELECT, array_ops.GATHER)
def _linear(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    """The primitive is linear in its floating-point operands, taken together."""
    operands = [or_zeros(t, x.aval) if dtypes.is_inexact(x.dtype) else x for x, t in zip(primals, tangents)]
    return reapply(node, operands)[0]


@_tangent_of(prim.BITCAST)
def _bitcast(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    return None


@_tangent_of(array_ops.MATMUL, CONVOLUTION)
def _bilinear(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    (a, b), (da, db) = primals, tangents
    return add_tangents(
        None if da is None else reapply(node, [da, b])[0], None if db is None else reapply(node, [a, db])[0]
    )


@_tangent_of(array_ops.REDUCE)
def _reduce(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    params = array_ops.REDUCE.params(node)
    op, axes = params["op"], params["axes"]
    x, dx = primals[0], or_zeros(tangents[0], primals[0].aval)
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
    length = x.aval.with_shape(tuple(x.shape[axis] for axis in axes)).size
    rows, tangent_rows = (ops.reshape(ops.transpose(v, kept + axes), (*outer, length)) for v in (x, dx))
    ones = ops.full((*outer, 1), 1, x.dtype)
    earlier = ops.concatenate([ones, ops.slice_axis(rows, last, 0, length - 1)], last)
    later = ops.concatenate([ops.slice_axis(rows, last, 1, length - 1), ones], last)
    slopes = ops.mul(ops.cumulative(scalar.MUL, earlier, last), ops.cumulative(scalar.MUL, later, last, True))
    return ops.sum(ops.mul(tangent_rows, slopes), (last,))


@_tangent_of(array_ops.CUMULATIVE)
def _cumulative(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    params = array_ops.CUMULATIVE.params(node)
    op, axis = params["op"], params["axis"]
    if op is scalar.ADD:
        return _linear(node, result, primals, tangents)

    def by_doubling(x: Array) -> Sequence[Array]:
        (totals,) = prefix_scan(lambda left, right: [ops.elementwise(op, *left, *right)], [widened(x)], axis)
        return [narrowed(totals, x)]

    return jvp_flat(by_doubling, [Dual(primals[0], tangents[0])], "jvp")[0].tangent


@_tangent_of(array_ops.SCATTER)
def _scatter(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    params = array_ops.SCATTER.params(node)
    op, axes, unique = params["op"], params["axes"], params["unique"]
    if op is None or op is scalar.ADD:
        return _linear(node, result, primals, tangents)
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
            None if dupdates is None else ops.mul(x, summed(ops.zeros(x.aval), dupdates)),
        )
    # The tangent of a maximum or a minimum is the mean over the candidates that tie for it.
    x_won = widened(ops.cast(ops.eq(x, result), x.dtype))
    update_won = widened(ops.cast(ops.eq(updates, ops.gather(result, indices, axes)), x.dtype))
    total = summed(
        ops.mul(widened(or_zeros(dx, x.aval)), x_won),
        ops.mul(widened(or_zeros(dupdates, updates.aval)), update_won),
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
        unsorted = ops.scatter(scalar.ADD, ops.zeros(rows.aval), running, [order], (0,), True)
        return [narrowed(ops.reshape(ops.select(ends, unsorted, 0), values.shape), values)]

    return jvp_flat(products, [updates], "jvp")[0].tangent

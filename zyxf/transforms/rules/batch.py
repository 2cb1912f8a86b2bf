"""How each primitive that has no nested graph runs over many lanes."""

from collections.abc import Callable, Sequence

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import apply, reapply
from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import PRIMITIVES, Node, Primitive
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.transforms.interpreters.batching import BATCH_RULES, Lanes

Rule = Callable[..., Array]


def _batching_of(*primitives: Primitive) -> Callable[[Rule], Rule]:
    """Register a rule of the node, the number of lanes and the operands, whose result is batched."""

    def register(rule: Rule) -> Rule:
        for primitive in primitives:
            BATCH_RULES[primitive] = lambda node, operands, size: [Lanes(rule(node, size, *operands), True)]
        return rule

    return register


def _shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


@_batching_of(*(op for op in PRIMITIVES.values() if isinstance(op, ScalarOp)), prim.CAST, prim.BITCAST)
def _elementwise(node: Node, size: Dim, *operands: Lanes) -> Array:
    return reapply(node, [operand.array for operand in operands])[0]


@_batching_of(*prim.VIEWS, prim.CONCATENATE, array_ops.REDUCE, array_ops.CUMULATIVE, array_ops.ARGSORT)
def _with_leading_axis(node: Node, size: Dim, *operands: Lanes) -> Array:
    """The same primitive, told to leave one more axis alone."""
    params = prim.with_leading_axis(node.primitive, node.params, size)
    return apply(node.primitive, [operand.stacked(size) for operand in operands], params)[0]


@_batching_of(prim.PAD)
def _pad(node: Node, size: Dim, x: Lanes, fill: Lanes) -> Array:
    params, stack = prim.with_leading_axis(node.primitive, node.params, size), x.stacked(size)
    if not fill.batched:
        return ops.pad(stack, fill.array, **params)
    inside = ops.pad(ops.full(stack.shape, True, dtypes.BOOL), False, **params)
    return ops.select(inside, ops.pad(stack, 0, **params), ops.broadcast(fill.array, inside.shape, (0,)))


@_batching_of(array_ops.MATMUL)
def _matmul(node: Node, size: Dim, a: Lanes, b: Lanes) -> Array:
    """A shared operand is not repeated: the lanes become more rows, or more columns, of one product."""
    if a.batched and b.batched:
        return reapply(node, [a.array, b.array])[0]
    *batch, m, n = node.result.type.shape
    k, rank = node.operands[0].type.shape[-1], len(batch)
    if a.batched:
        rows = ops.reshape(ops.move_axis(a.array, 0, rank), (*batch, size * m, k))
        return ops.move_axis(ops.reshape(reapply(node, [rows, b.array])[0], (*batch, size, m, n)), rank, 0)
    columns = ops.reshape(ops.move_axis(ops.swap_last_axes(b.array), 0, rank), (*batch, size * n, k))
    (transposed,) = reapply(node, [columns, ops.swap_last_axes(a.array)])
    return ops.swap_last_axes(ops.move_axis(ops.reshape(transposed, (*batch, size, n, m)), rank, 0))


def _with_lane_index(indices: Sequence[Lanes], size: Dim) -> list[Array]:
    stacks = [index.stacked(size) for index in indices]
    return [ops.iota(stacks[0].shape, 0), *stacks]


@_batching_of(array_ops.GATHER)
def _gather(node: Node, size: Dim, x: Lanes, *indices: Lanes) -> Array:
    axes, unique = array_ops.GATHER.params(node)["axes"], array_ops.GATHER.params(node)["unique"]
    if not x.batched:
        return ops.gather(x.array, [index.stacked(size) for index in indices], axes)
    if any(index.batched for index in indices):
        return ops.gather(x.array, _with_lane_index(indices, size), (0, *_shifted(axes)), unique)
    picked = ops.gather(x.array, [index.array for index in indices], _shifted(axes), unique)
    return ops.move_axis(picked, indices[0].array.ndim, 0)


@_batching_of(array_ops.SCATTER)
def _scatter(node: Node, size: Dim, x: Lanes, updates: Lanes, *indices: Lanes) -> Array:
    params = array_ops.SCATTER.params(node)
    op, axes, unique = params["op"], _shifted(params["axes"]), params["unique"]
    base, values = x.stacked(size), updates.stacked(size)
    if any(index.batched for index in indices):
        return ops.scatter(op, base, values, _with_lane_index(indices, size), (0, *axes), unique)
    values = ops.move_axis(values, 0, indices[0].array.ndim)
    return ops.scatter(op, base, values, [index.array for index in indices], axes, unique)

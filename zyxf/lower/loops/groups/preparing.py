"""Reduces a loop's graphs to what a group's stages can do: maps, reductions, scatters, loops and branches."""

from collections.abc import Sequence
from typing import Any

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import COND, SCAN, WHILE
from zyxf.graph.nodes import Graph, Node, Value, all_nodes
from zyxf.graph.opaque import BARRIER
from zyxf.graph.quantised import DEQUANTISE
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.lower.analysis import access
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.analysis.small_matrices import SMALL_MATRICES
from zyxf.lower.fusion.ordering import updates_last
from zyxf.lower.loops.groups.lanes import counter_of
from zyxf.lower.loops.groups.products import depth_parts
from zyxf.lower.loops.stepping import with_one_condition
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.rewrite.outer_products import outer_product
from zyxf.lower.target import Target

# A longer product of floats needs care for its range.
MOST_FACTORS = 64
# So many float32 terms may be added in turn, as a scatter does.
_MOST_UPDATES = 256
# A sort compares every pair of keys.
_MOST_KEYS = 256
_LEAST_PIECE = 16
_STAGED = (array_ops.MATMUL, BARRIER, SCAN, WHILE, COND)


def obstacle(node: Node) -> str | None:
    """Why a group cannot compute `node` at any size of tile."""
    op, is_float = node.primitive, any(dtypes.is_float(x.type.dtype) for x in node.results)
    is_product = is_float and array_ops.combiner_of(node) is scalar.MUL
    if op is array_ops.REDUCE:
        is_long = not dims.is_fixed_within(dims.product(access.reduced_shape(node)), MOST_FACTORS)
        return "a long product" if is_product and is_long else None
    if op is array_ops.CUMULATIVE:
        length = node.result.type.shape[array_ops.CUMULATIVE.params(node)["axis"]]
        return (
            "a cumulative product" if is_product else None if isinstance(length, int) else "a symbolic size"
        )
    if op in array_ops.SORTS:
        return None if dims.is_fixed_within(node.operands[0].type.shape[-1], _MOST_KEYS) else "a long sort"
    if op is SMALL_MATRICES and "body" in node.params:
        body = Inliner().rebuild(SMALL_MATRICES.params(node)["body"])
        return next(filter(None, map(obstacle, all_nodes(body))), None)
    if op is SCAN and not dims.provably_le(1, SCAN.params(node)["length"]):
        return "a scan that may have no steps"
    is_known = op in _STAGED or op is array_ops.SCATTER or (is_inlinable(op) and op is not DEQUANTISE)
    return None if is_known else f"a {op}"


def is_long_chain(node: Node) -> bool:
    """Whether a scatter would add so many terms in turn that it lost accuracy."""
    if node.primitive is not array_ops.SCATTER or array_ops.SCATTER.params(node)["unique"]:
        return False
    is_sum = array_ops.combiner_of(node) is scalar.ADD and node.result.type.dtype == dtypes.FLOAT32
    return is_sum and not dims.provably_le(node.operands[2].type.size, _MOST_UPDATES)


class Expander(Inliner):
    """Writes cumulative ops, sorts and factorisations as simpler ops. It comes before the lanes are found."""

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is BARRIER:
            return operands
        if node.primitive is SMALL_MATRICES:
            return self.inline(SMALL_MATRICES.params(node)["body"], operands)
        if node.primitive is array_ops.CUMULATIVE:
            return [self._doubling(*operands, **array_ops.CUMULATIVE.params(node))]
        if node.primitive in array_ops.SORTS:
            return [self._sorted(node, *operands)]
        return super().rewrite(node, operands)

    def _doubling(self, x: Value, *, op: ScalarOp, axis: int) -> Value:
        """Hillis and Steele's scan: each round doubles the run that an element has combined."""
        length, wide = dims.fixed(x.type.shape[axis]), dtypes.arithmetic(x.type.dtype)
        totals = self.cast(x, wide)
        for distance in (1 << power for power in range((length - 1).bit_length())):
            earlier = self.sliced(totals, axis, 0, length - distance)
            moved = self.padded(earlier, axis, distance, length, identity_of(op, wide))
            is_first = self.with_number(scalar.LT, self.iota(x.type.shape, axis), distance)
            totals = self.emit(scalar.SELECT, is_first, totals, self.emit(op, moved, totals))
        return self.cast(totals, x.type.dtype)

    def _sorted(self, node: Node, keys: Value, *others: Value) -> Value:
        """A key's rank is the count of those that come before it."""
        last, length = keys.type.ndim - 1, keys.type.shape[-1]
        pairs = (*keys.type.shape, length)
        own, other = self.spread(keys, pairs, last + 1), self.spread(keys, pairs, last)
        place, other_place = self.iota(pairs, last), self.iota(pairs, last + 1)
        is_before = self.emit(
            scalar.SELECT,
            self.emit(scalar.EQ, other, own),
            self.emit(scalar.LT, other_place, place),
            self.emit(scalar.LT, other, own),
        )
        ranks = self.emit(
            array_ops.REDUCE, self.cast(is_before, dtypes.INT32), op=scalar.ADD, axes=(last + 1,)
        )
        is_here = self.emit(scalar.EQ, self.spread(ranks, pairs, last), place)
        found = self.emit(scalar.SELECT, is_here, other_place, self.full(0, dtypes.INT32))
        order = self.emit(array_ops.REDUCE, found, op=scalar.ADD, axes=(last + 1,))
        if node.primitive is array_ops.PARTIAL_ARGSORT:
            params = array_ops.PARTIAL_ARGSORT.params(node)
            return self.sliced(order, last, params["start"], params["count"])
        if node.primitive is array_ops.ORDER_STATISTICS:
            return self.take_along(order, *others)
        return self.take_along(others[0], order) if others else order


class Unjoiner(Inliner):
    """Gives equal pieces of an array, such as an LSTM's gates, an axis of their own. Lanes can then lie
    along each piece."""

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        op, shape = node.primitive, node.results[0].type.shape if node.results else ()
        if op not in (prim.SLICE, prim.PAD, prim.CONCATENATE):
            return super().rewrite(node, operands)
        whole, piece = (
            (operands[0].type.shape, shape) if op is prim.SLICE else (shape, operands[0].type.shape)
        )
        axes = [axis for axis in range(len(shape)) if whole[axis] != piece[axis]]
        if len(axes) != 1 or not isinstance(width := piece[axis := axes[0]], int) or width < _LEAST_PIECE:
            return super().rewrite(node, operands)

        def apart(x: Value) -> Value:
            own = x.type.shape
            return self.reshape(x, (*own[:axis], own[axis] // width, width, *own[axis + 1 :]))

        if op is prim.CONCATENATE:
            if not all(dims.divides(width, x.type.shape[axis]) for x in operands):
                return super().rewrite(node, operands)
            return [self.reshape(self.emit(op, *map(apart, operands), axis=axis), shape)]
        window: Any = node.params
        start, strides = window["starts"][axis], window["strides"]
        if set(strides) != {1} or not (dims.divides(width, start) and dims.divides(width, whole[axis])):
            return super().rewrite(node, operands)
        x = apart(operands[0])
        places: Any = {
            "starts": tuple(start // width if at == axis else 0 for at in range(x.type.ndim)),
            "shape": (*shape[:axis], shape[axis] // width, width, *shape[axis + 1 :]),
            "strides": (1,) * x.type.ndim,
        }
        return [self.reshape(self.emit(op, x, *operands[1:], **places), shape)]


class Preparer(Inliner):
    """For the graphs of one tile."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    def rebuild_nested(self, graph: Graph) -> Graph:
        return updates_last(Preparer(self._target).rebuild(graph))

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is array_ops.MATMUL and (parts := depth_parts(node, self._target)):
            return [self._in_parts(node, *operands, parts=parts)]
        if node.primitive is array_ops.MATMUL:
            return [outer_product(self, operands[0], operands[1], node.result.type.dtype)]
        if node.primitive is array_ops.SCATTER:
            return [self._scatter(node, *operands)]
        if node.primitive is WHILE and WHILE.params(node)["condition"].outputs[0].type.size != 1:
            params = with_one_condition(WHILE.params(node))
            node = Node(WHILE, node.operands, params, node.results, node.source)
        return super().rewrite(node, operands)

    def _in_parts(self, node: Node, a: Value, b: Value, *, parts: int) -> Value:
        """A matmul for the tensor cores, with an axis of its batch for the parts of its depth."""
        (*_, m, k), n = a.type.shape, b.type.shape[-1]
        batches = node.result.type.size // (m * n)
        left = self.transpose(self.reshape(a, (batches, m, parts, k // parts)), (2, 0, 1, 3))
        right = self.transpose(self.reshape(b, (batches, parts, k // parts, n)), (1, 0, 2, 3))
        totals = self.emit(array_ops.MATMUL, left, right, **{**node.params, "dtype": dtypes.FLOAT32})
        total = self.emit(array_ops.REDUCE, totals, op=scalar.ADD, axes=(0,))
        return self.cast(self.reshape(total, node.result.type.shape), node.result.type.dtype)

    def _scatter(self, node: Node, x: Value, updates: Value, *indices: Value) -> Value:
        params = array_ops.SCATTER.params(node)
        op, axes, unique = params["op"], params["axes"], params["unique"]
        counted = {counter.axis for index in indices if (counter := counter_of(index, self.producers))}
        unique = unique or all(dim == 1 or axis in counted for axis, dim in enumerate(indices[0].type.shape))
        dtype = x.type.dtype
        if not unique and op in (scalar.ADD, scalar.MUL) and dtypes.is_narrow_float(dtype):
            x, updates = self.cast(x, dtypes.FLOAT32), self.cast(updates, dtypes.FLOAT32)
        result = self.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=unique)
        return result if result.type.dtype == dtype else self.emit(prim.CAST, result, dtype=dtype, weak=False)

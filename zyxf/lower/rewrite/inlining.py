"""Removes what only transforms cared about, and gives rewrites their small tools."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import GATHER
from zyxf.graph.calls import body_of
from zyxf.graph.control import WHILE
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, map_subgraphs
from zyxf.graph.opaque import Callback
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.simplify import Simplifier
from zyxf.graph.types import other_axes
from zyxf.graph.user_kernels import USER_KERNEL
from zyxf.lower.choices import Knobs
from zyxf.lower.target import Target


class Inliner(Simplifier):
    """A simplifier that inlines calls and drops `stop_gradient`, at every depth."""

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive.is_call:
            return self.inline(body_of(node), operands)
        if node.primitive is scalar.STOP_GRADIENT:
            return operands
        return self.rewrite(node, operands)

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if not node.primitive.has_subgraphs:
            return self.add(node.primitive, operands, node.params)
        return self.add(node.primitive, operands, map_subgraphs(node.params, self.rebuild_nested))

    def rebuild_nested(self, graph: Graph) -> Graph:
        return type(self)().rebuild(graph)

    def speculate(self, branches: Sequence[Graph], index: Value, *operands: Value) -> list[Value]:
        """Compute every branch, and select the one at `index`."""
        results = self.inline(branches[0], operands)
        for number, branch in enumerate(branches[1:], 1):
            chosen = self.emit(scalar.EQ, index, self.full(number, dtypes.INT32))
            results = [
                self.emit(scalar.SELECT, chosen, *pair)
                for pair in zip(self.inline(branch, operands), results)
            ]
        return results

    def number(self, dim: Dim, dtype: DType) -> Value:
        if isinstance(dim, int):
            return self.cast(self.full(dim, dtypes.INT64), dtype)
        return self.cast(self.emit(prim.DIMENSION, dim=dim, dtype=dtypes.INT64), dtype)

    def with_number(self, op: ScalarOp, x: Value, number: Any) -> Value:
        return self.emit(op, x, self.full(number, x.type.dtype))

    def iota(self, shape: Shape, axis: int, dtype: DType = dtypes.INT32) -> Value:
        counting = self.emit(prim.IOTA, size=shape[axis], dtype=dtype)
        return self.emit(prim.BROADCAST, counting, shape=shape, axes=(axis,))

    def take_along(self, x: Value, positions: Value) -> Value:
        """Picks along the last axis of `positions`. Any later axes of `x` are taken whole."""
        shape = positions.type.shape
        leading = [self.iota(shape, axis) for axis in range(len(shape) - 1)]
        return self.emit(GATHER, x, *leading, positions, axes=tuple(range(len(shape))), unique=False)

    def chunked(self, x: Value, axis: int, chunk: Dim, fill: Any) -> Value:
        """`x` with `axis` padded with `fill`, and split into chunks."""
        shape = x.type.shape
        count = dims.ceil_div(shape[axis], chunk)
        padded = self.padded(x, axis, 0, count * chunk, fill)
        return self.reshape(padded, (*shape[:axis], count, chunk, *shape[axis + 1 :]))

    def padded(self, x: Value, axis: int, start: Dim, extent: Dim, fill: Any) -> Value:
        return self.emit(
            prim.PAD, x, self.full(fill, x.type.dtype), **_window(x.type.shape, axis, start, extent)
        )

    def sliced(self, x: Value, axis: int, start: Dim, extent: Dim) -> Value:
        return self.emit(prim.SLICE, x, **_window(x.type.shape, axis, start, extent))

    def spread(self, x: Value, shape: Shape, *new_axes: int) -> Value:
        return self.emit(prim.BROADCAST, x, shape=shape, axes=other_axes(len(shape), new_axes))

    def arranged(self, x: Value, places: Sequence[int | None], shape: Shape) -> Value:
        """`x` broadcast to `shape`, with each axis at its place there. One with no place has size 1."""
        axes = [place for place in places if place is not None]
        core = self.reshape(x, tuple(shape[axis] for axis in axes))
        ordered = self.transpose(core, map(axes.index, sorted(axes)))
        return self.emit(prim.BROADCAST, ordered, shape=shape, axes=tuple(sorted(axes)))


class TargetedInliner(Inliner):
    """What a rewrite for one target can ask of the graph that it adds to."""

    target: Target
    # Those of the node that is being rewritten.
    knobs: Knobs
    has_cublas: bool
    # Takes a reduction's operand and parameters, and adds it in as many kernels as suit the target.
    reduce: Callable[..., Value]
    # The same for a cumulative op.
    cumulative: Callable[..., Value]
    # Tells fusion to store a value, or to compute it again in each kernel that uses it.
    place: Callable[..., None]


def can_speculate(branches: Sequence[Graph]) -> bool:
    """Whether running a branch that was not chosen is harmless: it has no user's code, and ends alone."""
    primitives = {node.primitive for branch in branches for node in all_nodes(branch)}
    return not any(
        each in (WHILE, USER_KERNEL) or each.is_collective or isinstance(each, Callback)
        for each in primitives
    )


def _window(shape: Shape, axis: int, start: Dim, extent: Dim) -> dict[str, Any]:
    return {
        "starts": tuple(start if other == axis else 0 for other in range(len(shape))),
        "shape": (*shape[:axis], extent, *shape[axis + 1 :]),
        "strides": (1,) * len(shape),
    }

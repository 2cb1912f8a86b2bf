"""How transforms pass through collectives, and how the vmap that names their axis carries them out."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.manual import vary
from zyxf.core.tracing import apply, reapply
from zyxf.graph.array_ops import combiner_of
from zyxf.graph.collectives import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, PERMUTE, SUM_SCATTER, MeshAxis
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node, Primitive
from zyxf.graph.scalar_ops import ADD
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent
from zyxf.transforms.interpreters.transpose import not_linear

_TRANSPOSES: dict[Primitive, Primitive] = {
    ALL_REDUCE: ALL_REDUCE,
    ALL_GATHER: SUM_SCATTER,
    SUM_SCATTER: ALL_GATHER,
    ALL_TO_ALL: ALL_TO_ALL,
    PERMUTE: PERMUTE,
}


def _jvp(node: Node, primals: list[Array], tangents: list[Any]) -> list[Dual]:
    if combiner_of(node) not in (None, ADD):
        raise NotImplementedError(
            f"The pmax or pmin at {node.source} has no derivative. Apply zyxf.lax.stop_gradient to its "
            "operand, or reduce the result of all_gather."
        )
    return [Dual(reapply(node, primals)[0], reapply(node, [tangents[0], primals[1]])[0])]


def _transpose(node: Node, operands: list[Any], cotangents: list[Any]) -> list[Tangent]:
    if combiner_of(node) not in (None, ADD):
        raise not_linear(node)
    params: Any = node.params
    if (
        node.primitive is ALL_REDUCE
        and isinstance(axis := params["axis_name"], MeshAxis)
        and not axis.subgroups
    ):
        # The devices share the sum, and so its cotangent.
        return [vary(cotangents[0], axis.mesh, axis.factors), None]
    if node.primitive is PERMUTE:
        sources = params["sources"]
        params = {
            **params,
            "sources": tuple(sources.index(n) if n in sources else -1 for n in range(len(sources))),
        }
    return [*apply(_TRANSPOSES[node.primitive], [cotangents[0], operands[1]], params), None]


def _batch_reduce(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    x, position = operands
    # Only the vmap that names the axis maps the position.
    if position.batched:
        total = ops.reduce(ALL_REDUCE.params(node)["op"], x.stacked(size), (0,))
        return [MaybeBatched(ops.cast(total, x.array.dtype, x.array.weak_type))]
    return [MaybeBatched(reapply(node, [x.array, position.array])[0], True)]


def _batch_gather(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    x, position = operands
    if position.batched:
        return [MaybeBatched(x.stacked(size))]
    return [MaybeBatched(ops.move_axis(reapply(node, [x.array, position.array])[0], 1, 0), True)]


def _batch_scatter(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    x, position = operands
    if position.batched:
        total = ops.reduce(ADD, x.stacked(size), (0,))
        return [MaybeBatched(ops.cast(total, x.array.dtype, x.array.weak_type), True)]
    return [MaybeBatched(reapply(node, [ops.move_axis(x.array, 0, 1), position.array])[0], True)]


def _batch_rows(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    x, position = operands
    return [
        MaybeBatched(
            ops.move_axis(reapply(node, [ops.move_axis(x.array, 0, 1), position.array])[0], 1, 0), True
        )
    ]


define_rules(ALL_TO_ALL, jvp=_jvp, transpose=_transpose, batch=_batch_rows)
define_rules(ALL_REDUCE, PERMUTE, jvp=_jvp, transpose=_transpose, batch=_batch_reduce)
define_rules(ALL_GATHER, jvp=_jvp, transpose=_transpose, batch=_batch_gather)
define_rules(SUM_SCATTER, jvp=_jvp, transpose=_transpose, batch=_batch_scatter)

"""How transforms pass through sharding constraints and the edges of a `shard_map`."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.manual import vary
from zyxf.core.tracing import apply
from zyxf.graph.dims import Dim
from zyxf.graph.mesh_ops import CONSTRAIN, TO_GLOBAL, TO_LOCAL, UNVARY, VARY
from zyxf.graph.nodes import Node
from zyxf.graph.splits import count_of, shifted
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.jvp import Tangent
from zyxf.transforms.rules.array_op import define_array_op, linear_tangent


def _transpose(node: Node, cotangent: Array, x: None) -> list[Tangent]:
    from zyxf.core.mesh_dispatch import sum_over

    params: Any = node.params
    if node.primitive is VARY:
        return [sum_over(cotangent, params["mesh"], params["factors"])]
    if node.primitive is UNVARY:
        # The result stands for every device's value, so each gets its share.
        return [vary(ops.div(cotangent, count_of(params["factors"])), params["mesh"], params["factors"])]
    opposite = {TO_LOCAL: TO_GLOBAL, TO_GLOBAL: TO_LOCAL}.get(node.primitive, CONSTRAIN)  # type: ignore[call-overload]
    return [*apply(opposite, [cotangent], params)]


def _batch(node: Node, size: Dim, x: MaybeBatched) -> Array:
    """The mapped axis may be split in any way."""
    params: Any = {**node.params}
    if "splits" in params:
        params["splits"] = shifted(params["splits"], 1)
    if node.primitive is CONSTRAIN:
        params["open"] = (0, *(axis + 1 for axis in params["open"]))
    return apply(node.primitive, [x.array], params)[0]


define_array_op(
    CONSTRAIN, TO_LOCAL, TO_GLOBAL, VARY, UNVARY, tangent=linear_tangent, transpose=_transpose, batch=_batch
)

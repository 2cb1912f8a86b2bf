"""`optimization_barrier`, and how transforms pass through it."""

from collections.abc import Mapping, Sequence
from typing import Any

from zyxf.core.array import Array
from zyxf.core.tracing import apply
from zyxf.graph.dims import Dim
from zyxf.graph.lists import presence, present, selected, spread
from zyxf.graph.nodes import Node
from zyxf.graph.opaque import BARRIER
from zyxf.transforms.arguments import flatten_arrays
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent
from zyxf.transforms.interpreters.partial_eval import LinearTrace, merge


def optimization_barrier(operand: Any, /) -> Any:
    """Return a pytree unchanged, but let the compiler share or fuse no work across this point.

    No leaf is used until all of them are ready.
    """
    arrays, structure = flatten_arrays(operand, "optimization_barrier's operand")
    return structure.unflatten(barrier(arrays))


def barrier(arrays: Sequence[Array]) -> list[Array]:
    return apply(BARRIER, arrays, {}) if arrays else []


def _tangent_barrier(tangents: Sequence[Tangent]) -> list[Tangent]:
    return spread(barrier(present(tangents)), presence(tangents))


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    return list(map(Dual, barrier(primals), _tangent_barrier(tangents)))


def _partial_eval(trace: LinearTrace, operands: Sequence[Array], params: Mapping[str, Any]) -> list[Array]:
    unknown = list(map(trace.owns, operands))
    known = barrier([operand for operand in operands if not trace.owns(operand)])
    return merge(unknown, known, trace.record_whole(BARRIER, selected(operands, unknown), params))


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    return list(map(MaybeBatched, barrier([x.array for x in operands]), [x.batched for x in operands]))


define_rules(
    BARRIER,
    jvp=_jvp,
    partial_eval=_partial_eval,
    transpose=lambda node, operands, cotangents: _tangent_barrier(cotangents),
    batch=_batch,
)

"""Gives a Fourier transform the map that uses it as an epilogue.

A group holds whole lines, so the map may read a line at any places, as a real transform's last step does.
"""

from collections.abc import Collection

from zyxf.graph import dims
from zyxf.graph.fourier import FOURIER
from zyxf.graph.nodes import Node
from zyxf.lower.analysis.fusions import Fusion, Kind
from zyxf.lower.fusion.legality import FusionState
from zyxf.lower.fusion.uses import Use, anywhere
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Indices

# A map that is larger than this many times the result would leave too few groups for its work.
_MOST_GROWTH = 2


def place_fourier(state: FusionState, node: Node) -> None:
    value, uses = node.result, state.uses[node.result]
    fusion = next(iter(uses), None)
    is_free = len(uses) == 1 and value not in state.stored and value not in state.deadlines
    interleaved = None
    if fusion is not None and is_free and fusion.kind is Kind.MAP and state.has_room(fusion, node):
        interleaved = _interleaving(fusion, node, uses[fusion])
    if fusion is None or interleaved is None:
        reason = state.reasons.get(value, "its users do not work on the same lines")
        fusion, interleaved = state.new_fusion(Kind.FOURIER, node, reason), 2
    fusion.kind, fusion.interleaved = Kind.FOURIER, interleaved
    state.anchor(fusion, node, ix.unflatten(ix.of(fusion.point), value.type.shape))
    *parts, table = node.operands
    indices = anywhere(parts[0])
    for part in parts:
        state.need(fusion, part, indices, Use(dims.estimate(part.type.size)))
    state.need_in_memory(fusion, [table])


def _interleaving(fusion: Fusion, node: Node, forms: Collection[Indices]) -> int | None:
    """With points laid out as [outer, any, inner, 1 or 2], that last size. None if one reads another line."""
    shape, axis = node.operands[0].type.shape, FOURIER.params(node)["axis"]
    outer, inner = dims.product(shape[:axis]), dims.product(shape[axis + 1 :])
    if not dims.provably_le(fusion.size, _MOST_GROWTH * node.result.type.size):
        return None
    point, pair = ix.of(fusion.point), ix.of(ix.counter("pair", dims.ceil_div(fusion.size, 2)))
    even, odd = ({fusion.point: pair * 2 + part} for part in (0, 1))
    go_in_pairs = all(form[axis].substitute(even) == form[axis].substitute(odd) for form in forms)
    for count in (2, 1) if go_in_pairs else (1,):
        length = fusion.size // (outer * inner * count)
        if not isinstance(length, int) or length * outer * inner * count != fusion.size:
            continue
        line = point // (length * inner * count), point // count % inner
        lines = (
            (ix.flatten(f[:axis], shape[:axis]), ix.flatten(f[axis + 1 : -1], shape[axis + 1 :]))
            for f in forms
        )
        if all(each == line for each in lines):
            return count
    return None

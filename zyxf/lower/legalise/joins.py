"""Arrays of many pieces. A kernel that chose among them all is slow to compile and to run."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.types import other_axes
from zyxf.lower.analysis.primitives import JOIN
from zyxf.lower.rewrite.inlining import TargetedInliner

_FAN_IN = 16
# Pieces of fewer elements than this, on average, are not worth storing.
_LEAST_COPIED = 16
# A gather stores a concatenation first if it would otherwise make so many loads for each element of that.
_FEW_GATHERED = 4
# Fusion deals well with sums of up to this many.
_FEW_PADS = 8


def legalise_concatenate(graph: TargetedInliner, *pieces: Value, axis: int) -> Value:
    if len(pieces) > _FAN_IN and not graph.target.is_gpu:
        size = dims.estimate(sum(piece.type.size for piece in pieces))
        if dims.product(pieces[0].type.shape[:axis]) == 1 and size >= _LEAST_COPIED * len(pieces):
            return graph.emit(JOIN, *pieces, axis=axis)
    while len(pieces) > _FAN_IN:
        runs = (pieces[start : start + _FAN_IN] for start in range(0, len(pieces), _FAN_IN))
        pieces = tuple(graph.emit(prim.CONCATENATE, *run, axis=axis) for run in runs)
    return graph.emit(prim.CONCATENATE, *pieces, axis=axis)


def joined_for_gather(graph: TargetedInliner, x: Value, axis: int, count: int) -> Value:
    """`x`, of which `count` slices along `axis` are wanted. At an unknown index, a CPU's kernel would load
    from every piece of a concatenation."""
    node = graph.producers.get(x)
    if graph.target.is_gpu or node is None or node.primitive is not prim.CONCATENATE:
        return x
    pieces, extent = len(node.operands), dims.estimate(x.type.shape[axis])
    is_worth_storing = (
        count * pieces >= _FEW_GATHERED * extent and dims.estimate(x.type.size) >= _LEAST_COPIED * pieces
    )
    if prim.CONCATENATE.params(node)["axis"] != axis or not is_worth_storing:
        return x
    order = (axis, *other_axes(x.type.ndim, (axis,)))
    joined = graph.emit(JOIN, *(graph.transpose(piece, order) for piece in node.operands), axis=0)
    return graph.transpose(joined, map(order.index, range(x.type.ndim)))


class _Piece(NamedTuple):
    """A term that is `value`, padded with zeros along one axis."""

    start: int
    end: int
    value: Value
    place: int


class _Sum(NamedTuple):
    axis: int
    # In order, and apart.
    pieces: list[_Piece]
    others: list[Value]


def with_pads_joined(graph: Graph) -> Graph:
    """A sum of many pads that do not overlap, as in the gradient of a split, becomes a concatenation."""
    if sum(node.primitive is prim.PAD for node in graph.nodes) <= _FEW_PADS:
        return graph
    producers = {result: node for node in graph.nodes for result in node.results}
    uses = Counter(itertools.chain(graph.outputs, *(node.operands for node in graph.nodes)))
    sums, inner = {}, set()
    for node in reversed(graph.nodes):
        if node.primitive is not scalar.ADD or node in inner:
            continue
        terms, pending = [], list(node.operands)
        while pending:
            maker = producers.get(term := pending.pop())
            if maker and maker.primitive is scalar.ADD and uses[term] == 1:
                inner.add(maker)
                pending += maker.operands
            else:
                terms.append(term)
        if found := _as_pieces(terms, producers):
            sums[node] = found
    return _Joiner(sums).rebuild(graph) if sums else graph


def _as_pieces(terms: Sequence[Value], producers: Mapping[Value, Node]) -> _Sum | None:
    along: dict[int, list[_Piece]] = defaultdict(list)
    for place, term in enumerate(terms):
        pad = producers.get(term)
        if pad is None or pad.primitive is not prim.PAD or not _is_zero(producers.get(pad.operands[1])):
            continue
        x, params = pad.operands[0], prim.PAD.params(pad)
        match [axis for axis, dim in enumerate(x.type.shape) if dim != term.type.shape[axis]]:
            case [axis] if params["strides"][axis] == 1:
                start, length = params["starts"][axis], x.type.shape[axis]
                if isinstance(start, int) and isinstance(length, int):
                    along[axis].append(_Piece(start, start + length, x, place))
    for axis, candidates in along.items():
        pieces: list[_Piece] = []
        for piece in sorted(candidates, key=lambda piece: piece.end):
            if not pieces or pieces[-1].end <= piece.start:
                pieces.append(piece)
        if len(pieces) > _FEW_PADS and isinstance(terms[0].type.shape[axis], int):
            taken = {piece.place for piece in pieces}
            return _Sum(axis, pieces, [term for place, term in enumerate(terms) if place not in taken])
    return None


def _is_zero(node: Node | None) -> bool:
    if node is None or node.primitive is not prim.CONSTANT:
        return False
    return not any(prim.CONSTANT.params(node)["literal"].value.tobytes())


class _Joiner(GraphBuilder):
    def __init__(self, sums: Mapping[Node, _Sum]) -> None:
        super().__init__()
        self._sums = sums
        self._copies: dict[Value, Value] = {}

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        self._copies.update(zip(node.operands, operands))
        if node not in self._sums:
            return super().copy(node, operands)
        (axis, pieces, others), (shape, dtype, _) = self._sums[node], node.result.type

        def gap(start: int, end: int) -> list[Value]:
            return [self.full(0, dtype, (*shape[:axis], end - start, *shape[axis + 1 :]))] * (start < end)

        parts = gap(0, pieces[0].start)
        for piece, following in zip(pieces, [*(piece.start for piece in pieces[1:]), shape[axis]]):
            parts += [self._copies[piece.value], *gap(piece.end, dims.fixed(following))]
        total = self.emit(prim.CONCATENATE, *parts, axis=axis)
        if dtypes.is_float(dtype):
            # The other pads' zeros made -0.0 positive.
            total = self.emit(scalar.ADD, total, self.full(0, dtype))
        for other in others:
            total = self.emit(scalar.ADD, total, self._copies[other])
        return [total]

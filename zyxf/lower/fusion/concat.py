"""Concat elimination: the map that computes the pieces of an array writes them where they lie in it.

Joining them, by a concatenation or by a sum of pads as in the gradient of a split, then takes no kernel.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from zyxf.graph import dims
from zyxf.graph import primitives as prim
from zyxf.graph.nodes import Value
from zyxf.graph.simplify import is_elementwise
from zyxf.lower.analysis import access
from zyxf.lower.analysis.fusions import Fusion, Kind, fit_one_kernel
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index
from zyxf.lower.target import Target

_MOST_PIECES = 8
# Shorter runs of neighbouring elements would not be stored as whole vectors.
_LEAST_RUN = 16


def eliminate_concats(
    fusions: Sequence[Fusion], target: Target, lasting: Collection[Value], writable: Collection[Value]
) -> list[Fusion]:
    """`lasting` are the inputs and outputs, and `writable` the inputs whose memory an output may take."""
    readers = Counter(value for fusion in fusions for value in fusion.reads)
    ordered = list(fusions[:1])
    for joiner in fusions[1:]:
        maker = ordered[-1]
        positions = _positions(maker, joiner) if _can_merge(maker, joiner, writable) else []
        if positions and fit_one_kernel([maker, *[joiner] * len(positions)], target):
            _merge(maker, joiner, positions)
            for value in joiner.reads:
                if readers[value] == 1 and value not in lasting:
                    maker.roots.pop(value, None)
        else:
            ordered.append(joiner)
    return ordered


def _can_merge(maker: Fusion, joiner: Fusion, writable: Collection[Value]) -> bool:
    if maker.kind is not Kind.MAP or joiner.kind is not Kind.MAP or maker.pieces:
        return False
    # Apart, the joined array could take this one's memory.
    if any(value in writable and value.type.size == joiner.size for value in (*maker.reads, *joiner.reads)):
        return False
    # One kernel cannot both load a value and compute it.
    loaded = [value for value in (*maker.reads, *joiner.reads) if value not in maker.roots]
    return not any(value in maker.producers or value in joiner.producers for value in loaded)


def _positions(maker: Fusion, joiner: Fusion) -> list[Index]:
    """The points of `joiner` that one point of `maker` has all the pieces for, if those cover it."""
    node = next((n for n in joiner.producers.values() if n.primitive in (prim.PAD, prim.CONCATENATE)), None)
    if node is None or node.result.type.size != joiner.size or node.operands[0].type.size != maker.size:
        return []
    piece, whole = node.operands[0].type.shape, node.result.type.shape
    axes = [axis for axis, dim in enumerate(piece) if dim != whole[axis]]
    run = dims.product(piece[axes[0] :]) if len(axes) == 1 else None
    if not isinstance(run, int) or run < _LEAST_RUN or maker.size == 0:
        return []
    count = next((count for count in range(2, _MOST_PIECES + 1) if count * maker.size == joiner.size), 0)
    point = ix.of(maker.point)
    positions = [(point // run * count + number) * run + point % run for number in range(count)]
    return positions if all(_lines_up(maker, joiner, position) for position in positions) else []


def _lines_up(maker: Fusion, joiner: Fusion, position: Index) -> bool:
    """Whether `joiner`, at this point, needs of `maker` only the elements that its own point computes."""
    pending = [(value, ix.unflatten(position, value.type.shape)) for value in joiner.roots]
    seen = set(pending)
    while pending:
        value, indices = pending.pop()
        node = joiner.producers.get(value)
        if node is None:
            if value in maker.roots and ix.flatten(indices, value.type.shape) != maker.roots[value]:
                return False
            continue
        if access.moves_elements(node):
            sources = [source for source in access.sources(node, indices) if source.mask != ix.NEVER]
            # Those after one that is certain are never chosen.
            certain = next((at for at, source in enumerate(sources) if not source.mask), len(sources))
            needed = {(source.value, source.indices) for source in sources[: certain + 1]}
        elif is_elementwise(node.primitive) or not node.operands:
            needed = {(operand, indices) for operand in node.operands}
        else:
            return False
        pending += needed - seen
        seen |= needed
    return not maker.roots.keys().isdisjoint(joiner.reads)


def _merge(maker: Fusion, joiner: Fusion, positions: list[Index]) -> None:
    maker.reads.update({value: None for value in joiner.reads if value not in maker.roots})
    maker.producers = joiner.producers | maker.producers
    maker.cost += joiner.cost * len(positions)
    maker.roots.update(dict.fromkeys(joiner.roots, positions[0]))
    maker.pieces = dict.fromkeys(joiner.roots, positions)

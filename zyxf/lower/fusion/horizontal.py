"""Horizontal fusion: small maps that do not depend on each other share one launch, whatever their sizes.

A small map waits for others, until a fusion needs its results or waiting would cost memory.
"""

from collections.abc import Collection, Iterable, Sequence

from zyxf.graph import primitives as prim
from zyxf.graph.array_ops import SCATTER
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.fusions import Fusion, HorizontalFusion, Kind, fit_one_kernel
from zyxf.lower.plan.memory import storage_bytes
from zyxf.lower.target import Target

# Beside a map of more elements than this, a launch costs little.
_LARGEST_PART = 2**20
# A larger map that moves the last axis needs its own template, with tiles.
_LARGEST_TRANSPOSITION = 2**12
_LARGEST_UPDATE = 2**16
_MOST_PARTS = 64
# Temporaries may be held for longer up to this fraction of the inputs and outputs, or this many bytes.
_HELD_FRACTION = 1 / 64
_HELD_BYTES = 2**16


def fuse_horizontally(
    fusions: Sequence[Fusion], target: Target, lasting: Collection[Value], writable: Collection[Value]
) -> list[Fusion]:
    """`lasting` are the inputs and outputs, and `writable` the inputs whose memory an output may take."""
    allowance = max(_HELD_BYTES, _HELD_FRACTION * _total_bytes(lasting))
    ordered: list[Fusion] = []
    waiting = _Waiting(lasting, writable)
    for fusion in fusions:
        is_part = _is_small_map(fusion)
        if waiting.parts and (
            waiting.must_precede(fusion)
            or waiting.extra_bytes(fusion, is_part) > allowance
            or (is_part and not waiting.has_room(fusion, target))
        ):
            ordered += waiting.as_groups()
            waiting = _Waiting(lasting, writable)
        if is_part:
            waiting.add(fusion)
        elif waiting.parts:
            waiting.passed.append(fusion)
        else:
            ordered.append(fusion)
    return _with_updates_paired(ordered + waiting.as_groups(), target)


def _with_updates_paired(fusions: Sequence[Fusion], target: Target) -> list[Fusion]:
    """On a GPU, two small updates in a row share a launch too, as those of a cache's keys and values do."""
    paired: list[Fusion] = []
    for fusion in fusions:
        pair = [*paired[-1:], fusion]
        if target.is_gpu and paired and all(map(_is_small_update, pair)) and fit_one_kernel(pair, target):
            # Neither may read what the other writes. An array that is updated is the first that it reads.
            arrays = [{next(iter(each.reads)), *each.roots} for each in pair]
            if arrays[0].isdisjoint(fusion.reads) and arrays[1].isdisjoint(pair[0].reads):
                fusion = HorizontalFusion([paired.pop(), fusion])
        paired.append(fusion)
    return paired


def _is_small_update(fusion: Fusion) -> bool:
    if fusion.kind is not Kind.SOLO or (node := fusion.anchors[0]).primitive is not SCATTER:
        return False
    size = node.operands[1].type.size
    return SCATTER.params(node)["unique"] and isinstance(size, int) and 0 < size <= _LARGEST_UPDATE


def _is_small_map(fusion: Fusion) -> bool:
    orders = [
        prim.TRANSPOSE.params(node)["permutation"]
        for node in fusion.producers.values()
        if node.primitive is prim.TRANSPOSE
    ]
    transposes = any(order[-1] != len(order) - 1 for order in orders)
    largest = _LARGEST_TRANSPOSITION if transposes else _LARGEST_PART
    return fusion.kind is Kind.MAP and isinstance(fusion.size, int) and 0 < fusion.size <= largest


def _total_bytes(values: Iterable[Value]) -> int:
    return sum(estimate(storage_bytes(value)) for value in values)


class _Waiting:
    def __init__(self, lasting: Collection[Value], writable: Collection[Value]) -> None:
        self.parts: list[Fusion] = []
        # The other fusions that have come since the first part, and how many came before the last.
        self.passed: list[Fusion] = []
        self._earlier = 0
        self._lasting, self._writable = lasting, writable
        self._reads: set[Value] = set()
        self._roots: set[Value] = set()
        self._writable_sizes: set[Dim] = set()

    def add(self, fusion: Fusion) -> None:
        self.parts.append(fusion)
        self._earlier = len(self.passed)
        self._reads.update(fusion.reads)
        self._roots.update(fusion.roots)
        self._writable_sizes.update(storage_bytes(value) for value in fusion.reads if value in self._writable)

    def as_groups(self) -> list[Fusion]:
        """The fusion runs where its last part would have."""
        together = [HorizontalFusion(self.parts)] if len(self.parts) > 1 else self.parts
        return [*self.passed[: self._earlier], *together, *self.passed[self._earlier :]]

    def has_room(self, fusion: Fusion, target: Target) -> bool:
        return len(self.parts) < _MOST_PARTS and fit_one_kernel([*self.parts, fusion], target)

    def must_precede(self, fusion: Fusion) -> bool:
        """Whether `fusion` reads a part's result, or may want to overwrite what a part reads."""
        if fusion.kind is Kind.STEP or not self._roots.isdisjoint(fusion.reads):
            return True
        if fusion.kind is Kind.SOLO and not self._reads.isdisjoint(fusion.reads):
            return True
        sizes = set(map(storage_bytes, fusion.roots))
        own = [value for value in fusion.reads if value in self._writable and storage_bytes(value) in sizes]
        homeless = sizes.difference(map(storage_bytes, own))
        return not (self._reads.isdisjoint(own) and self._writable_sizes.isdisjoint(homeless))

    def extra_bytes(self, fusion: Fusion, is_part: bool) -> int:
        """A bound on how much the peak of memory rises if the parts wait for `fusion`."""
        held = self._temporary_bytes(self._reads)
        # Results that last have their memory from the start, so they could not have reused any.
        return min(held, self._temporary_bytes([*self._roots, *fusion.roots])) if is_part else held

    def _temporary_bytes(self, values: Iterable[Value]) -> int:
        return _total_bytes(value for value in values if value not in self._lasting)

"""Finds the axis of each of a loop's arrays that counts its lanes, such as the chains of a sampler."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import COND, WHILE, carry_count, loop_params
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.nodes import Node, Value, all_nodes, producers_of, subgraphs
from zyxf.graph.simplify import is_elementwise
from zyxf.graph.types import other_axes


class LaneAxis(NamedTuple):
    axis: int
    # How far apart neighbouring lanes are along it. It is above 1 where a reshape has merged other axes in.
    stride: Dim = 1


# Axes that run together: an element at one place along one needs only that place along the others. It has
# an axis, or None, for each operand of a node and then for its result.
Tie: TypeAlias = tuple[int | None, ...]


class Counter(NamedTuple):
    """An index array that counts along an axis where all of `masks` hold, and is negative elsewhere."""

    axis: int
    masks: tuple[Value, ...]


def counter_of(index: Value, producers: Mapping[Value, Node]) -> Counter | None:
    masks = []
    while (node := producers.get(index)) and node.primitive is scalar.SELECT:
        if not _is_negative(node.operands[2], producers):
            return None
        masks.append(node.operands[0])
        index = node.operands[1]
    axes = [axis for axis, dim in enumerate(index.type.shape) if dim != 1]
    while node and node.primitive in (prim.BROADCAST, prim.RESHAPE):
        (source,) = node.operands
        if node.primitive is prim.BROADCAST:
            kept = zip(prim.BROADCAST.params(node)["axes"], source.type.shape)
            places = {axis for axis, dim in kept if dim != 1}
            own = [axis for axis, dim in enumerate(node.result.type.shape) if dim != 1]
            axes = [axis for axis, place in zip(axes, own) if place in places]
        elif len(axes) != 1 or sum(dim != 1 for dim in source.type.shape) != 1:
            return None
        node = producers.get(source)
    if not (node and node.primitive is prim.IOTA and len(axes) == 1):
        return None
    counts_all = dims.provably_le(node.result.type.size, dtypes.extremes(index.type.dtype)[1])
    return Counter(axes[0], tuple(masks)) if counts_all else None


def _is_negative(value: Value, producers: Mapping[Value, Node]) -> bool:
    node = producers.get(value)
    if node and node.primitive is prim.BROADCAST:
        node = producers.get(node.operands[0])
    return bool(node and node.primitive is prim.CONSTANT and prim.CONSTANT.params(node)["literal"].value < 0)


def index_arrays(node: Node) -> Sequence[Value]:
    """Those of a gather or a scatter."""
    return node.operands[1 if node.primitive is array_ops.GATHER else 2 :]


def ties(node: Node, producers: Mapping[Value, Node]) -> Iterator[Tie]:
    """A tie without the result is summed over. An operand that is not in a tie is needed whole along it."""
    op, shape, count = node.primitive, node.result.type.shape, len(node.operands)
    source, axes = node.operands[0].type.shape if count else (), range(len(shape))
    if is_elementwise(op) or op is prim.IOTA:
        yield from ((axis,) * (count + 1) for axis in axes)
    elif op is prim.TRANSPOSE:
        yield from zip(prim.TRANSPOSE.params(node)["permutation"], axes)
    elif op is prim.BROADCAST:
        kept = {to: axis for axis, to in enumerate(prim.BROADCAST.params(node)["axes"]) if source[axis] != 1}
        yield from ((kept.get(axis), axis) for axis in axes)
    elif op in (prim.SLICE, prim.PAD):
        yield from ((axis, *[None] * (count - 1), axis) for axis in axes if source[axis] == shape[axis])
    elif op is prim.FLIP:
        yield from ((axis, axis) for axis in other_axes(len(shape), prim.FLIP.params(node)["axes"]))
    elif op is array_ops.CUMULATIVE:
        yield from ((axis, axis) for axis in axes if axis != array_ops.CUMULATIVE.params(node)["axis"])
    elif op is prim.WINDOWS:
        untouched = other_axes(len(source), prim.WINDOWS.params(node)["axes"])
        yield from ((axis, axis) for axis in untouched if source[axis] == shape[axis])
    elif op is prim.CONCATENATE:
        yield from ((axis,) * (count + 1) for axis in axes if axis != prim.CONCATENATE.params(node)["axis"])
    elif op is array_ops.REDUCE:
        params = array_ops.REDUCE.params(node)
        yield from zip(other_axes(len(source), params["axes"]), axes)
        yield from ((axis, None) for axis in params["axes"] if params["op"] is scalar.ADD)
    elif op is array_ops.MATMUL:
        *batch, rows, columns = axes
        yield from ((axis,) * 3 for axis in batch)
        yield from ((rows, None, rows), (None, columns, columns), (columns, rows, None))
    elif op in (array_ops.GATHER, array_ops.SCATTER):
        yield from _indexing_ties(node, producers)


def _indexing_ties(node: Node, producers: Mapping[Value, Node]) -> Iterator[Tie]:
    x, indices, is_gather = node.operands[0].type, index_arrays(node), node.primitive is array_ops.GATHER
    picked, leading = array_ops.GATHER.params(node)["axes"] if is_gather else (), indices[0].type.shape
    picked = picked or array_ops.SCATTER.params(node)["axes"]
    # Under vmap, one index counts the batch elements.
    counted = {
        counter.axis: axis
        for axis, index in zip(picked, indices)
        if (counter := counter_of(index, producers))
        and x.shape[axis] == leading[counter.axis]
        and not (is_gather and counter.masks)
    }
    pairs = [(counted.get(place), place) for place in range(len(leading))]
    pairs += [(axis, place) for place, axis in enumerate(other_axes(x.ndim, picked), len(leading))]
    for axis, place in pairs:
        along = [place if place < len(leading) else None] * len(indices)
        if is_gather:
            yield (axis, *along, place)
        elif axis is not None or array_ops.combiner_of(node) is scalar.ADD:
            yield (axis, place, *along, axis)


def reshaped_lanes(lanes: LaneAxis, count: Dim, shape: Shape, new_shape: Shape) -> LaneAxis | None:
    """None if the `count` lanes come to lie along several axes."""
    distance = lanes.stride * dims.product(shape[lanes.axis + 1 :])
    for axis, extent in enumerate(new_shape):
        later = dims.product(new_shape[axis + 1 :])
        stride = dims.exact_quotient(distance, later) if later != 0 else None
        if stride and dims.divides(stride * count, extent):
            return LaneAxis(axis, stride)
    return None


def _is_dearer_way(node: Node, tie: Tie) -> bool:
    """Groups that divide a matrix gather the other operand or sum the result. The smaller is cheaper."""
    if node.primitive is not array_ops.MATMUL or None not in tie:
        return False
    size, result = (
        min(dims.estimate(x.type.size) for x in node.operands),
        dims.estimate(node.result.type.size),
    )
    return (tie[-1] is None) == (size <= result)


class LaneFinder:
    """Follows an axis through a loop's graphs, both ways. Tiling checks what it finds."""

    def __init__(self, loop: Node) -> None:
        nodes = [loop, *(node for graph in subgraphs(loop.params) for node in all_nodes(graph))]
        self.producers = producers_of(nodes)
        self._neighbours: dict[tuple[Value, int], list[list[tuple[Value, int]]]] = defaultdict(list)
        # These are followed only when no others are left.
        self._last_resorts: dict[tuple[Value, int], list[list[tuple[Value, int]]]] = defaultdict(list)
        self._reshapes: dict[Value, list[Value]] = defaultdict(list)
        # Uses that have nothing else in common share these: constants, and what a broadcast repeats.
        self._made: set[Value] = set()
        self._repeated: set[tuple[Value, int]] = set()
        for node in nodes:
            if node.primitive.has_subgraphs:
                self._join_control(node)
            else:
                self._join(node)

    def _link(self, members: list[tuple[Value, int]], is_last_resort: bool = False) -> None:
        for member in members:
            (self._last_resorts if is_last_resort else self._neighbours)[member].append(members)

    def _join(self, node: Node) -> None:
        if self._made.issuperset(node.operands):
            self._made.add(node.result)
        elif node.primitive is prim.RESHAPE:
            self._reshapes[node.result].append(node.operands[0])
            self._reshapes[node.operands[0]].append(node.result)
        else:
            for tie in ties(node, self.producers):
                members = [
                    (x, axis) for x, axis in zip((*node.operands, node.result), tie) if axis is not None
                ]
                if node.primitive is prim.BROADCAST and len(members) == 1:
                    self._repeated.update(members)
                self._link(members, _is_dearer_way(node, tie))

    def _join_control(self, node: Node) -> None:
        graphs = list(subgraphs(node.params))
        operands = node.operands[node.primitive is COND :]
        alike = list(zip(operands, *(graph.inputs for graph in graphs)))
        if node.primitive is COND:
            alike += zip(node.results, *(graph.outputs for graph in graphs))
        else:
            body, first = loop_params(node)["body"], loop_params(node)["constants"]
            alike += zip(node.results, body.outputs)
            alike += zip(node.results[: carry_count(node)], body.inputs[first:])
        if node.primitive is WHILE:
            (going,) = WHILE.params(node)["condition"].outputs
            for axis in range(going.type.ndim):
                self._link([(value, axis) for value in (going, *node.results)])
        for values in alike:
            # A scan's stacks have one more axis in front than their rows.
            for back in range(1, values[-1].type.ndim + 1):
                self._link([(value, value.type.ndim - back) for value in values])

    def follow(self, seed: Value, axis: int) -> dict[Value, LaneAxis]:
        found, count = dict[Value, LaneAxis](), seed.type.shape[axis]
        pending, later = deque([(seed, LaneAxis(axis))]), deque[tuple[Value, LaneAxis]]()
        while pending or later:
            value, lanes = (pending or later).popleft()
            if found and (value in found or value in self._made or (value, lanes.axis) in self._repeated):
                continue
            found[value] = lanes
            for queue, links in ((pending, self._neighbours), (later, self._last_resorts)):
                members = (member for each in links[value, lanes.axis] for member in each)
                queue += ((other, lanes._replace(axis=along)) for other, along in members)
            for other in self._reshapes[value]:
                own = reshaped_lanes(lanes, count, value.type.shape, other.type.shape)
                pending += [(other, own)] if own else []
        return found

"""For each primitive, which axes of its operands and results can be split together.

Axes with one label are split alike, as in an einsum. A label that no result has is reduced over, which leaves
each device with a partial result. An axis with no label must be whole, and so must all those of a primitive
with no rule here: that is always right, and costs a gather.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from zyxf.graph import array_ops, complex_ops, dtypes, mesh_ops, scalar_ops
from zyxf.graph import primitives as prim
from zyxf.graph.associative import ASSOCIATIVE_SCAN
from zyxf.graph.attention import Composite
from zyxf.graph.calls import ROUTINE
from zyxf.graph.collectives import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, PERMUTE, SUM_SCATTER
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Node, Primitive, Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.simplify import is_elementwise
from zyxf.graph.splits import Split
from zyxf.graph.types import other_axes

Labels: TypeAlias = Sequence[Hashable | None]
Producers: TypeAlias = Mapping[Value, Node]
# How one factor of the mesh splits each operand, and then each result.
Choice: TypeAlias = tuple[Split | None, ...]


class Relation(NamedTuple):
    operands: Sequence[Value]
    results: Sequence[Value]
    # For each operand and then each result. None for a reshape, whose axes have no fixed partners.
    labels: Sequence[Labels] | None

    def follow(self, position: int, split: Split) -> Choice | None:
        """How all are split if the value at `position` is split so. None if it cannot be."""
        if self.labels is None:
            ends = self.operands[0].type.shape, self.results[0].type.shape
            other = _reshaped(split, ends[position], ends[1 - position])
            return other and ((split, other) if position == 0 else (other, split))
        label = self.labels[position][split.dim]
        if label is None:
            return None
        return tuple(split._replace(dim=own.index(label)) if label in own else None for own in self.labels)

    def reduces(self, choice: Choice) -> bool:
        return not any(choice[len(self.operands) :])


def _reshaped(split: Split, shape: Any, other: Any) -> Split | None:
    if not all(isinstance(size, int) and size for size in (*shape, *other)):
        return None
    stride = split.stride * math.prod(shape[split.dim + 1 :])
    for dim, size in enumerate(other):
        inner = math.prod(other[dim + 1 :])
        if stride % inner == 0 and size * inner % (stride * split.factor.size) == 0:
            return split._replace(dim=dim, stride=stride // inner)
    return None


def all_but(value: Value, whole: Iterable[int] = ()) -> Labels:
    whole = set(whole)
    return [None if axis in whole else axis for axis in range(value.type.ndim)]


def _alike(node: Node, whole: Iterable[int] = ()) -> list[Labels]:
    whole = list(whole)
    return [all_but(value, whole) for value in (*node.operands, *node.results)]


def _transpose(node: Node, producers: Producers) -> list[Labels]:
    return [all_but(node.operands[0]), prim.TRANSPOSE.params(node)["permutation"]]


def _broadcast(node: Node, producers: Producers) -> list[Labels]:
    shape, axes = node.operands[0].type.shape, prim.BROADCAST.params(node)["axes"]
    return [[None if size == 1 else axis for size, axis in zip(shape, axes)], all_but(node.result)]


def _resized(node: Node, producers: Producers) -> list[Labels]:
    """A slice, a pad or windows. An axis that keeps its size keeps its elements."""
    before, after = node.operands[0].type.shape, node.result.type.shape
    changed = [axis for axis, size in enumerate(before) if size != after[axis]]
    windowed: Any = node.params.get("axes", ())
    return _alike(node, [*changed, *windowed, *range(len(before), len(after))])


def _reduce(node: Node, producers: Producers) -> list[Labels]:
    x = node.operands[0]
    op, axes = array_ops.REDUCE.params(node)["op"], array_ops.REDUCE.params(node)["axes"]
    # Complex numbers travel as their parts, which only a sum allows.
    travels = op is scalar_ops.ADD or not dtypes.is_complex(x.type.dtype)
    return [all_but(x, () if travels else axes), other_axes(x.type.ndim, axes)]


def _matmul(node: Node, producers: Producers) -> list[Labels]:
    batch = range(node.result.type.ndim - 2)
    return [[*batch, "m", "k"], [*batch, "k", "n"], [*batch, "m", "n"]]


def _convolution(node: Node, producers: Producers) -> list[Labels]:
    space = [None] * (node.result.type.ndim - 3)
    return [
        ["group", "batch", *space, "in"],
        ["group", *space, "in", "out"],
        ["group", "batch", *space, "out"],
    ]


def _counted_axis(index: Value, producers: Producers) -> int | None:
    """The axis along which `index` is 0, 1, 2 and so on, if it is only that."""
    views = []
    while (node := producers.get(index)) and node.primitive is not prim.IOTA:
        is_widening = node.primitive is prim.CAST and node.result.type.dtype in (dtypes.INT32, dtypes.INT64)
        if not (
            is_widening or node.primitive in (prim.BROADCAST, prim.RESHAPE, prim.TRANSPOSE, mesh_ops.VARY)
        ):
            return None
        views.append(node)
        index = node.operands[0]
    size, axis = index.type.size, 0
    if node is None or size == 1 or index.type.dtype.itemsize < 4:
        return None
    for view in reversed(views):
        before, after = view.operands[0].type.shape, view.result.type.shape
        if view.primitive is prim.BROADCAST:
            axis = prim.BROADCAST.params(view)["axes"][axis]
        elif view.primitive is prim.TRANSPOSE:
            axis = prim.TRANSPOSE.params(view)["permutation"].index(axis)
        elif view.primitive is prim.RESHAPE:
            inner = math.prod(before[axis + 1 :])
            same = [n for n in range(len(after)) if (after[n], math.prod(after[n + 1 :])) == (size, inner)]
            if not same:
                return None
            axis = same[0]
    return axis


def batch_axes(node: Node, producers: Producers) -> dict[int, int]:
    """Of a gather or a scatter: each axis whose index only counts along an axis of the indices, and that."""
    axes: Any = node.params["axes"]
    found: dict[int, int] = {}
    for axis, index in zip(axes, node.operands[-len(axes) :]):
        counted = _counted_axis(index, producers)
        is_free = counted is not None and counted not in found.values()
        if counted is not None and is_free and index.type.shape[counted] == node.operands[0].type.shape[axis]:
            found[axis] = counted
    return found


def _indexing(node: Node, producers: Producers) -> list[Labels]:
    """A device that lacks an indexed element adds nothing for it to a gather, and skips it in a scatter."""
    axes: Any = node.params["axes"]
    x, indices, batch = node.operands[0], node.operands[-len(axes) :], batch_axes(node, producers)
    is_gather, is_number = node.primitive is array_ops.GATHER, dtypes.kind(x.type.dtype) in "iuf"
    is_signed = all(index.type.dtype in (dtypes.INT32, dtypes.INT64) for index in indices)
    can_mask = is_signed and (is_number or not is_gather)
    can_sum = is_gather or (is_number and array_ops.combiner_of(node) is scalar_ops.ADD)
    picks = [("pick", n) if can_sum or n in batch.values() else None for n in range(indices[0].type.ndim)]
    table = [
        picks[batch[axis]] if axis in batch else axis if can_mask or axis not in axes else None
        for axis in range(x.type.ndim)
    ]
    picked = [*picks, *other_axes(x.type.ndim, axes)]
    return (
        [table, *[picks] * len(axes), picked] if is_gather else [table, picked, *[picks] * len(axes), table]
    )


def _shared_batch(values: Sequence[Value], rank: int) -> list[Labels]:
    """The first `rank` axes, as far as all have them."""
    shapes = [value.type.shape for value in values]
    unshared = [
        axis for axis in range(rank) if any(s[axis : axis + 1] != shapes[0][axis : axis + 1] for s in shapes)
    ]
    return [all_but(value, [*unshared, *range(max(rank, 0), value.type.ndim)]) for value in values]


def _routine(node: Node, producers: Producers) -> list[Labels]:
    routine: Any = ROUTINE.params(node)["routine"]
    tables, own = sections((*node.operands, *node.results), ROUTINE.params(node)["captures"])
    return [*_shared_batch(tables, 0), *_shared_batch(own, routine.batch_rank(own[0].type))]


def _collective(node: Node, producers: Producers) -> list[Labels]:
    """Other axes of the mesh than its own may split any axis but that of its members."""
    ends = [value.type.ndim for value in (node.operands[0], node.result)]
    shared = min(ends) - (node.primitive is ALL_TO_ALL)
    x, result = ([*[None] * (rank - shared), *range(shared)] for rank in ends)
    return [x, (), result]


def _constraint(node: Node, producers: Producers) -> list[Labels]:
    return _alike(node, other_axes(node.result.type.ndim, mesh_ops.CONSTRAIN.params(node)["open"]))


def _boundary(node: Node, producers: Producers) -> list[Labels]:
    return _alike(node, (split.dim for split in mesh_ops.TO_LOCAL.params(node)["splits"]))


def _along_axis(node: Node, producers: Producers) -> list[Labels]:
    whole: Any = node.params["axes"] if node.primitive is prim.FLIP else [node.params["axis"]]
    return _alike(node, whole)


_SAME_AXES = frozenset(
    {prim.IOTA, mesh_ops.VARY, mesh_ops.UNVARY}
    | {complex_ops.REAL, complex_ops.IMAG, complex_ops.MODULUS, complex_ops.COMPLEX}
)
_RULES: dict[Primitive, Callable[[Node, Producers], list[Labels]]] = {
    prim.TRANSPOSE: _transpose,
    prim.BROADCAST: _broadcast,
    array_ops.REDUCE: _reduce,
    array_ops.MATMUL: _matmul,
    CONVOLUTION: _convolution,
    ROUTINE: _routine,
    mesh_ops.CONSTRAIN: _constraint,
    **dict.fromkeys([prim.SLICE, prim.PAD, prim.WINDOWS], _resized),
    **dict.fromkeys([prim.FLIP, prim.CONCATENATE, array_ops.CUMULATIVE], _along_axis),
    ASSOCIATIVE_SCAN: lambda node, _: _alike(node, [ASSOCIATIVE_SCAN.params(node)["axis"]]),
    **dict.fromkeys([array_ops.GATHER, array_ops.SCATTER], _indexing),
    **dict.fromkeys(array_ops.SORTS, lambda node, _: _alike(node, [node.result.type.ndim - 1])),
    **dict.fromkeys([ALL_REDUCE, ALL_GATHER, SUM_SCATTER, ALL_TO_ALL, PERMUTE], _collective),
    **dict.fromkeys([mesh_ops.TO_LOCAL, mesh_ops.TO_GLOBAL], _boundary),
}


def keeps_axes(primitive: Primitive) -> bool:
    return is_elementwise(primitive) or primitive in _SAME_AXES


def whole_relation(node: Node) -> Relation:
    return Relation(node.operands, node.results, _shared_batch((*node.operands, *node.results), 0))


def relation_of(node: Node, producers: Producers) -> Relation:
    primitive, labels = node.primitive, None
    if keeps_axes(primitive):
        labels = _alike(node)
    elif primitive in _RULES:
        labels = _RULES[primitive](node, producers)
    elif isinstance(primitive, Composite):
        labels = _shared_batch((*node.operands, *node.results), node.operands[0].type.ndim - 2)
    elif primitive is not prim.RESHAPE:
        return whole_relation(node)
    return Relation(node.operands, node.results, labels)


def combiner(node: Node) -> ScalarOp:
    """What joins the devices' partial results of a node."""
    return array_ops.REDUCE.params(node)["op"] if node.primitive is array_ops.REDUCE else scalar_ops.ADD

"""Scatters that may name a place more than once, done so that their bits never vary."""

import functools
from collections.abc import Sequence

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import other_axes
from zyxf.lower.analysis.remat_cost import cost_of, is_inlinable
from zyxf.lower.fusion import PLACES
from zyxf.lower.legalise.atomic_scatter import by_atomics
from zyxf.lower.legalise.sorted_scatter import by_sorting
from zyxf.lower.legalise.window_updates import as_elementwise
from zyxf.lower.rewrite.inlining import Inliner, TargetedInliner

# Up to this many updates, a GPU applies them in order rather than sort them.
_SERIAL_UPDATES = 64
# Up to this many terms may be added in turn in float32.
_CHAIN = 256
_DENSE_RATIO = 4
# A CPU stores the indices of more updates than this, if they cost more than this many steps.
_MANY_UPDATES, _CHEAP_INDEX = 4096, 12


def legalise_scatter(
    graph: TargetedInliner,
    x: Value,
    updates: Value,
    *indices: Value,
    op: ScalarOp | None,
    axes: tuple[int, ...],
    unique: bool,
) -> Value:
    """A scatter that is not unique applies its updates in order. A large one may first be made unique."""
    dtype = x.type.dtype
    if selection := _as_selection(graph, x, updates, indices, op, axes):
        return selection
    if elementwise := as_elementwise(graph, x, updates, indices, op, axes):
        return elementwise
    if unique or _name_distinct_places(graph, indices):
        return graph.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=True)
    wide = dtypes.arithmetic(dtype) if op in (scalar.ADD, scalar.MUL) else dtype
    count = indices[0].type.size
    unique = graph.target.is_gpu and estimate(count) > _SERIAL_UPDATES
    if unique and (result := by_atomics(graph, x, updates, indices, op, axes)):
        return result
    if op is scalar.ADD and wide == dtypes.FLOAT32 and not (unique or dims.provably_le(count, _CHAIN)):
        # A million equal terms would be 1% off. Float64 costs by the array's size, and sorting by theirs.
        is_dense = estimate(x.type.size) <= _DENSE_RATIO * estimate(updates.type.size)
        if graph.target.has_float64 and is_dense:
            wide = dtypes.FLOAT64
        else:
            unique = True
    if not (unique or graph.target.is_gpu) and estimate(updates.type.size) == estimate(count) > _MANY_UPDATES:
        # One core applies these updates one at a time, so all of them compute the places beforehand.
        for index in filter(functools.partial(_is_dear, graph), indices):
            graph.place(index, PLACES)
    x, updates = graph.cast(x, wide), graph.cast(updates, wide)
    if unique:
        return graph.cast(by_sorting(graph, x, updates, indices, op, axes), dtype)
    return graph.cast(
        graph.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=False), dtype
    )


def _is_dear(graph: Inliner, x: Value) -> bool:
    """Whether computing an element of `x` where it is used takes more than a few steps."""
    values, cost = [x], 0
    for value in values:
        node = graph.producers.get(value)
        if node is not None and is_inlinable(node.primitive) and cost <= _CHEAP_INDEX:
            cost += cost_of(node)
            values += [operand for operand in dict.fromkeys(node.operands) if operand not in values]
    return cost > _CHEAP_INDEX


def _name_distinct_places(graph: Inliner, indices: Sequence[Value]) -> bool:
    """Whether each axis of the indices is counted by one of them, as in `x.at[arange(n), labels]`."""
    counted = {axis for index in indices for axis in _counted_axes(graph, index)}
    return all(dim == 1 or axis in counted for axis, dim in enumerate(indices[0].type.shape))


def _counted_axes(graph: Inliner, index: Value) -> list[int]:
    """The axes along which `index` counts 0, 1, 2 and so on."""
    spread = graph.made_by(index, prim.BROADCAST)
    source, axes = (
        (spread.operands[0], prim.BROADCAST.params(spread)["axes"])
        if spread
        else (index, range(index.type.ndim))
    )
    if reshape := graph.made_by(source, prim.RESHAPE):
        source = reshape.operands[0]
    counts = graph.made_by(source, prim.IOTA) and dims.provably_le(
        source.type.size, dtypes.extremes(source.type.dtype)[1]
    )
    return [axis for axis in axes if index.type.shape[axis] != 1] if counts else []


def _as_selection(
    graph: Inliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    op: ScalarOp | None,
    axes: Sequence[int],
) -> Value | None:
    """One update in each row of a constant, as in a cross-entropy's gradient, needs no array in memory."""
    shape, index_shape = x.type.shape, indices[0].type.shape
    if graph.uniform(x) is None:
        return None
    places: list[int | None] = [None] * len(index_shape)
    chosen = []
    for axis, index in zip(axes, indices):
        match _counted_axes(graph, index):
            case [counted] if places[counted] is None and index_shape[counted] == shape[axis]:
                places[counted] = axis
            case _:
                chosen.append((axis, index))
    if any(place is None and dim != 1 for place, dim in zip(places, index_shape)):
        return None
    is_hit = graph.full(True, dtypes.BOOL)
    for axis, index in chosen:
        is_short = index.type.dtype.itemsize < 4 or index.type.dtype == dtypes.INT32
        dtype = dtypes.INT32 if is_short and dims.provably_lt(shape[axis], 2**31) else dtypes.INT64
        position = graph.iota(shape, axis, dtype)
        matches = graph.emit(scalar.EQ, position, graph.arranged(graph.cast(index, dtype), places, shape))
        is_hit = graph.emit(scalar.AND, is_hit, matches)
    spread = graph.arranged(updates, [*places, *other_axes(len(shape), tuple(axes))], shape)
    return graph.emit(scalar.SELECT, is_hit, spread if op is None else graph.emit(op, x, spread), x)

"""Scatters that may name a place more than once, done so that their bits never vary."""

import functools
from collections.abc import Sequence
from typing import Any

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Shape, estimate
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.lower.analysis.remat_cost import cost_of, is_inlinable
from zyxf.lower.analysis.splitting import is_long_chain, scatter_items, suits_float64_table
from zyxf.lower.fusion import PLACES
from zyxf.lower.legalise.indexing.atomic_scatter import by_atomics
from zyxf.lower.legalise.indexing.counting import batches_of, name_distinct_places
from zyxf.lower.legalise.indexing.dense_scatter import as_reductions, as_selection
from zyxf.lower.legalise.indexing.last_axes import picks_within_rows, with_row_indices
from zyxf.lower.legalise.indexing.sorted_scatter import by_sorting
from zyxf.lower.legalise.indexing.window_updates import as_elementwise
from zyxf.lower.rewrite.inlining import Inliner, TargetedInliner

# Up to this many updates, a GPU applies them in order rather than sort them.
SERIAL_UPDATES = 64
_DENSE_RATIO = 4
# A core's own copy of the array pays if it gets this many updates for each element.
_UPDATES_PER_COPY = 8
_MOST_COPIES = 16
_COPY_BYTES = 1024
# A CPU stores the indices of more updates than this, if they cost more than this many steps.
_MANY_UPDATES, _CHEAP_INDEX = 4096, 40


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
    if selection := as_selection(graph, x, updates, indices, op, axes):
        return selection
    if elementwise := as_elementwise(graph, x, updates, indices, op, axes):
        return elementwise
    if unique or name_distinct_places(graph, indices):
        return graph.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=True)
    wide = dtypes.arithmetic(dtype) if op in (scalar.ADD, scalar.MUL) else dtype
    if not graph.target.is_gpu:
        wide_operands = graph.cast(x, wide), graph.cast(updates, wide)
        return graph.cast(_on_a_cpu(graph, *wide_operands, indices, op, axes), dtype)
    count = indices[0].type.size
    unique = estimate(count) > SERIAL_UPDATES
    if unique and (result := by_atomics(graph, x, updates, indices, op, axes)):
        return result
    if unique and op is not None and (result := as_reductions(graph, x, updates, indices, op, axes)):
        return result
    if not unique and is_long_chain(op, wide, count):
        # Float64 costs by the array's size, and sorting by that of the updates.
        is_dense = estimate(x.type.size) <= _DENSE_RATIO * estimate(updates.type.size)
        if graph.target.has_float64 and is_dense:
            wide = dtypes.FLOAT64
        else:
            unique = True
    x, updates = graph.cast(x, wide), graph.cast(updates, wide)
    if unique:
        return graph.cast(by_sorting(graph, x, updates, indices, op, axes), dtype)
    return graph.cast(
        graph.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=False), dtype
    )


def _on_a_cpu(
    graph: TargetedInliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    op: ScalarOp | None,
    axes: tuple[int, ...],
) -> Value:
    """The cores share the leading axes that the indices count, and the kernel keeps long sums accurate."""
    size, shape, dtype, target = estimate(updates.type.size), x.type.shape, x.type.dtype, graph.target
    if picks_within_rows(x, indices, axes):
        rank = indices[0].type.ndim
        updates = graph.transpose(updates, (*range(rank, updates.type.ndim), *range(rank)))
        indices, axes = with_row_indices(graph, shape[: axes[0]], indices), tuple(range(len(shape)))
    count, batches = indices[0].type.size, batches_of(graph, shape, indices, axes)
    if is_long_chain(op, dtype, count) and not target.has_float64:
        return by_sorting(graph, x, updates, indices, op, axes)
    copies = min(target.compute_units, scatter_items(size, target), _MOST_COPIES)
    copies = min(copies, size // (_UPDATES_PER_COPY * estimate(x.type.size)))
    regroups = not (op is scalar.MUL and dtypes.is_float(dtype))
    # The kernel shares wide rows among the cores by their places.
    is_cheap = size == estimate(count) or suits_float64_table(x.type.size, size // max(copies, 1))
    if op is not None and regroups and batches == 1 and copies > 1 and is_cheap:
        return _in_copies(graph, x, updates, indices, op, axes, copies)
    if batches == 1 and size == estimate(count) > _MANY_UPDATES:
        # One core applies these updates, so all of them compute the places beforehand.
        for index in filter(functools.partial(_is_dear, graph), indices):
            graph.place(index, PLACES)
    return graph.emit(array_ops.SCATTER, x, updates, *indices, op=op, axes=axes, unique=False)


def _in_copies(
    graph: Inliner,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    op: ScalarOp,
    axes: Sequence[int],
    copies: int,
) -> Value:
    """Each core scatters a share of the updates into a copy of its own, as for a histogram."""
    count, rest = indices[0].type.size, updates.type.shape[indices[0].type.ndim :]
    share, dtype = dims.ceil_div(count, copies), x.type.dtype
    # Adding 0.0 would change -0.0.
    neutral = -0.0 if op is scalar.ADD and dtypes.is_float(dtype) else identity_of(op, dtype)

    def shared_out(array: Value, rest: Shape, fill: Any) -> Value:
        padded = graph.padded(graph.reshape(array, (count, *rest)), 0, 0, copies * share, fill)
        return graph.reshape(padded, (copies, share, *rest))

    # Small copies lie apart, so that no two cores write to one line of the cache.
    spacing = -(-_COPY_BYTES // estimate(x.type.nbytes))
    parts = graph.emit(
        array_ops.SCATTER,
        graph.full(neutral, dtype, (copies, spacing, *x.type.shape)),
        shared_out(updates, rest, neutral),
        graph.iota((copies, share), 0),
        graph.full(0, dtypes.INT32, (copies, share)),
        *(shared_out(index, (), 0) for index in indices),
        op=op,
        axes=(0, 1, *(axis + 2 for axis in axes)),
        unique=False,
    )
    for copy in range(copies):
        x = graph.emit(
            op, x, graph.reshape(graph.sliced(graph.sliced(parts, 0, copy, 1), 1, 0, 1), x.type.shape)
        )
    return x


def _is_dear(graph: Inliner, x: Value) -> bool:
    """Whether computing an element of `x` where it is used takes more than a few steps."""
    values, cost = [x], 0
    for value in values:
        node = graph.producers.get(value)
        if node is not None and is_inlinable(node.primitive) and cost <= _CHEAP_INDEX:
            cost += cost_of(node)
            values += [operand for operand in dict.fromkeys(node.operands) if operand not in values]
    return cost > _CHEAP_INDEX

"""Kernels that update some places of an array."""

from zyxf.graph import dtypes
from zyxf.graph.array_ops import SCATTER
from zyxf.graph.scalar_ops import identity_of
from zyxf.lower.analysis import access
from zyxf.lower.analysis.elemental import accumulator_dtype
from zyxf.lower.analysis.primitives import RUN_TOTALS
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer, Snippet
from zyxf.lower.kernels.maps import launch_map, launch_rows
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step


def write_scatter(writer: KernelWriter) -> list[Step]:
    (node,) = writer.fusion.anchors
    x, updates, *index_arrays = node.operands
    op, axes, leading = SCATTER.params(node)["op"], SCATTER.params(node)["axes"], index_arrays[0].type.ndim
    point = ix.counter("update", updates.type.size)
    indices = ix.unflatten(ix.of(point), updates.type.shape)

    body, result = writer.body(), writer.buffer_of(node.result)
    extents = [x.type.shape[axis] for axis in axes]
    # An index is clamped to just outside the array, where the mask then skips it.
    picks = [body.clamped_index(body.at(a, indices[:leading]), -1, n) for a, n in zip(index_arrays, extents)]
    inside = ix.conjoin(*(condition for pick, n in zip(picks, extents) for condition in ix.below(pick, n)))
    position = ix.flatten(access.placed(axes, picks, indices[leading:]), x.type.shape)
    number = body.at(updates, indices)
    if op is not None:
        number = body.combine(op, body.read(result, position, x.type.dtype, inside), number)
    body.write(result, position, number, inside)

    source, destination = writer.slot_of(x), writer.slot_of(node.result)
    steps: list[Step] = [] if source == destination else [writer.table.copy(source, destination)]
    if inside == ix.NEVER:
        return steps
    if SCATTER.params(node)["unique"]:
        return steps + launch_map(writer, body.emitter.snippet, point)
    columns = updates.type.size // index_arrays[0].type.size
    return [*steps, launch_rows(writer, body.emitter.snippet, point, columns, ordered=True)]


def write_run_totals(writer: KernelWriter) -> list[Step]:
    (node,), target = writer.fusion.anchors, writer.target
    keys, values, partials = node.operands
    (count, width), dtype, op = values.type.shape, values.type.dtype, RUN_TOTALS.params(node)["op"]
    total, column = Buffer("total", accumulator_dtype(dtype), 1, "register"), writer.index("column", width)

    def adding(source: int, variable: str) -> Snippet:
        body, array = writer.body(), node.operands[source]
        number = body.at(array, (writer.index(variable, array.type.shape[0]), column))
        body.write(total, ix.ZERO, body.combine(op, body.read(total, ix.ZERO, dtype), number))
        return writer.finish(body.emitter.snippet)

    body = writer.body()
    body.write(
        writer.buffer_of(node.result),
        writer.index("first", count) * width + column,
        body.read(total, ix.ZERO, dtype),
    )
    context = {
        "add_value": adding(1, "position"),
        "add_partial": adding(2, "chunk"),
        "store": writer.finish(body.emitter.snippet),
        "keys": writer.buffer_of(keys),
        "dtype": total.dtype,
        "identity": identity_of(op, dtypes.arithmetic(dtype)),
        "shape": {
            "count": count,
            "width": width,
            "chunk": RUN_TOTALS.params(node)["chunk"],
            "chunks": partials.type.shape[0],
        },
    }
    groups = (count * width + target.group_size - 1) // target.group_size
    return [writer.launch("run_totals", groups, target.group_size, **context)]

"""Kernels that update some places of an array."""

from zyxf.graph import dims, dtypes
from zyxf.graph.array_ops import SCATTER
from zyxf.graph.nodes import Node
from zyxf.graph.scalar_ops import identity_of
from zyxf.lower.analysis.elemental import ElementalEmitter, accumulator_dtype
from zyxf.lower.analysis.fusions import Fusion, HorizontalFusion
from zyxf.lower.analysis.primitives import RUN_TOTALS
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer, Snippet
from zyxf.lower.kernels.any.elementwise import Purpose, launch_map, launch_ordered_rows, launch_side_by_side
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

_RUN_LANES = 4
_UNIQUE = Purpose("scatter", "Scatters updates, whose indices do not repeat, into an array.", "update")


def _updating(writer: KernelWriter, fusion: Fusion) -> tuple[Snippet, ix.Variable, bool]:
    """Applies the update that the variable counts. The flag says whether any can land."""
    (node,) = fusion.anchors
    x, updates = node.operands[:2]
    op, point = SCATTER.params(node)["op"], ix.counter("update", updates.type.size)
    elemental = ElementalEmitter(fusion.producers, writer.buffer_of, rounded=fusion.rounded)
    result = writer.buffer_of(node.result, "updated in place")
    position, inside, number = elemental.update(node, _in_order_of_places(node, ix.of(point)))
    if op is not None:
        number = elemental.combine(op, elemental.read(result, position, x.type.dtype, inside), number)
    elemental.write(result, position, number, inside)
    return elemental.emitter.snippet, point, inside != ix.NEVER


def write_scatters(writer: KernelWriter, horizontal: HorizontalFusion) -> list[Step]:
    nodes = [part.anchors[0] for part in horizontal.parts]
    copies = [step for node in nodes for step in writer.copy_to_result(node.operands[0], node.result)]
    maps = [
        (snippet, point)
        for snippet, point, lands in (_updating(writer, x) for x in horizontal.parts)
        if lands
    ]
    return copies + (launch_side_by_side(writer, maps, False, _UNIQUE) if maps else [])


def write_scatter(writer: KernelWriter) -> list[Step]:
    (node,) = writer.fusion.anchors
    x, updates, *index_arrays = node.operands
    snippet, point, lands = _updating(writer, writer.fusion)
    steps = writer.copy_to_result(x, node.result)
    if not lands:
        return steps
    if SCATTER.params(node)["unique"]:
        return steps + launch_map(writer, snippet, point, _UNIQUE)
    batch_axes = 0 if writer.target.is_gpu else batch_axes_of(writer, node)
    columns = updates.type.size // index_arrays[0].type.size
    rows = index_arrays[0].type.size // dims.product(x.type.shape[:batch_axes])
    purpose = Purpose(
        "scatter_ordered", "Scatters rows of updates in order, since their indices may repeat.", "update"
    )
    return [*steps, launch_ordered_rows(writer, snippet, point, columns, rows, purpose)]


def batch_axes_of(writer: KernelWriter, node: Node) -> int:
    """How many leading axes cut the updates into runs, of which each has its own run of the result."""
    x, updates = (operand.type for operand in node.operands[:2])
    found = 0
    for axis in range(min(x.ndim, updates.ndim) - 1):
        if x.shape[axis] != updates.shape[axis] or axis not in SCATTER.params(node)["axes"]:
            break
        index, number = (
            node.operands[2 + SCATTER.params(node)["axes"].index(axis)],
            ix.counter("any", updates.size),
        )
        elemental, indices = writer.elemental(), ix.unflatten(ix.of(number), updates.shape)
        pick = elemental.clamped_index(elemental.at(index, indices[: index.type.ndim]), -1, x.shape[axis])
        if pick != indices[axis]:
            break
        found += 1
    return found


def _in_order_of_places(node: Node, point: ix.Index) -> ix.Index:
    """Which update a point takes. Updates have their indices' axes first, so those along an array's last axis
    would else be written a whole row apart."""
    x, updates, index_array, *_ = node.operands
    params, shape, leading = SCATTER.params(node), updates.type.shape, index_array.type.ndim
    if not params["unique"] or x.type.ndim - 1 not in params["axes"]:
        return point
    turned = ix.unflatten(point, (*shape[leading:], *shape[:leading]))
    others = len(shape) - leading
    return ix.flatten((*turned[others:], *turned[:others]), shape)


def write_run_totals(writer: KernelWriter) -> list[Step]:
    (node,), target = writer.fusion.anchors, writer.target
    keys, values, partials = node.operands
    (count, width), dtype, op = values.type.shape, values.type.dtype, RUN_TOTALS.params(node)["op"]
    # Work-items that only find their run to be lone should be few.
    widest = _RUN_LANES * (2 if RUN_TOTALS.params(node)["skips_lone"] and dims.estimate(width) >= 256 else 1)
    lanes = next(count for count in (widest, _RUN_LANES, 1) if dims.divides(count, width))
    total, lane = Buffer("total", accumulator_dtype(dtype), lanes, "register"), ix.counter("lane", lanes)
    slot, column = ix.of(lane), writer.index("column", width // lanes) * lanes + ix.of(lane)

    def adding(source: int, variable: str, role: str) -> Snippet:
        elemental, array = writer.elemental(role), node.operands[source]
        number = elemental.at(array, (writer.index(variable, array.type.shape[0]), column))
        elemental.write(total, slot, elemental.combine(op, elemental.read(total, slot, dtype), number))
        return writer.finish(elemental.emitter.snippet, lane)

    elemental = writer.elemental()
    elemental.write(
        writer.buffer_of(node.result),
        writer.index("first", count) * width + column,
        elemental.read(total, slot, dtype),
    )
    context = {
        "add_value": adding(1, "position", "updates"),
        "add_partial": adding(2, "chunk", "totals of chunks"),
        "store": writer.finish(elemental.emitter.snippet, lane),
        "is_nested": RUN_TOTALS.params(node)["is_nested"],
        "skips_lone": RUN_TOTALS.params(node)["skips_lone"],
        "keys": writer.buffer_of(keys, "sorted keys"),
        "dtype": total.dtype,
        "identity": identity_of(op, dtypes.arithmetic(dtype)),
        "shape": {
            "count": count,
            "width": width,
            "lanes": lanes,
            "chunk": RUN_TOTALS.params(node)["chunk"],
            "chunks": partials.type.shape[0],
        },
    }
    groups = dims.ceil_div(count * (width // lanes), target.group_size)
    return [writer.launch("run_totals", groups, target.group_size, kind="scatter_run_totals", **context)]

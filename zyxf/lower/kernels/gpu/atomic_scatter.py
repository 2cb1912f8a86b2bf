"""A GPU's scatters of integers whose places may repeat, such as histograms."""

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import SCATTER
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.scalar_ops import identity_of
from zyxf.lower.analysis.fusions import Fusion
from zyxf.lower.analysis.primitives import has_atomic
from zyxf.lower.analysis.splitting import powers_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Variable
from zyxf.lower.ir.instructions import Buffer, Snippet
from zyxf.lower.kernels.any.scatter import batch_axes_of
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step
from zyxf.lower.target import Target

_WIDTH = 4
_GROUPS_PER_UNIT = 8
# Each slice of a table reads all the updates.
_MOST_SLICES = 4
# A group with a table takes at least this many updates for each of its entries, and in all.
_UPDATES_PER_ENTRY, _LEAST_UPDATES = 4, 4096


def is_atomic_scatter(fusion: Fusion, target: Target) -> bool:
    if not (target.is_gpu and fusion.anchors and fusion.anchors[0].primitive is SCATTER):
        return False
    params = SCATTER.params(fusion.anchors[0])
    return not params["unique"] and has_atomic(params["op"], fusion.anchors[0].result.type.dtype)


def _slices(writer: KernelWriter, batches: Dim, entries: Dim, count: Dim, itemsize: int) -> int:
    """Into how many tables in local memory a batch's places are cut, or 0 to use none."""
    room = writer.target.free_local_bytes // itemsize
    # Wide sums are slow there, and only pay if they keep each batch's table out of device memory.
    if not dims.is_fixed_within(entries, room if itemsize == 8 and batches == 1 else _MOST_SLICES * room):
        return 0
    places, updates = dims.fixed(entries), estimate(count)
    slices = -(-places // room)
    groups = estimate(batches) * slices * -(-updates // (_UPDATES_PER_ENTRY * places))
    # Even a table that saves no atomic operations turns them into ones on neighbouring places.
    is_large = places <= 2 * updates and groups >= 2 * writer.target.compute_units
    return slices * writer.choose("local", is_large or (slices == 1 and 2 * places <= updates), [False, True])


def write_atomic_scatter(writer: KernelWriter) -> list[Step]:
    (node,), target = writer.fusion.anchors, writer.target
    x, updates = node.operands[:2]
    op, dtype = SCATTER.params(node)["op"], dtypes.storage(x.type.dtype)
    assert op is not None
    result = writer.buffer_of(node.result, "updated in place")
    batches = dims.product(x.type.shape[: batch_axes_of(writer, node)])
    entries, count = x.type.size // batches, updates.type.size // batches
    slices = _slices(writer, batches, entries, count, dtype.itemsize)
    if not (is_local := slices > 0):
        batches, entries, count, slices = 1, x.type.size, updates.type.size, 1
    has_tail = batches == 1 and not dims.provably_lt(count, _WIDTH)
    widest = next(w for w in (_WIDTH, 2, 1) if has_tail or dims.divides(w, count))
    width = writer.choose("width", widest, powers_of_two(1, widest))
    vectors, batch, lane = count // width, writer.index("batch", batches), ix.counter("lane", width)
    parts = dims.ceil_div(count, width * target.group_size)
    if is_local:
        filling = target.compute_units * writer.choose("groups_per_unit", _GROUPS_PER_UNIT, [2, 4, 16])
        least = max(_UPDATES_PER_ENTRY * estimate(entries), _LEAST_UPDATES)
        parts = dims.minimum(dims.ceil_div(count, least), max(filling // estimate(batches * slices), 1))
    places = Buffer(
        "places", dtypes.INT32 if dims.provably_lt(entries, 2**31) else dtypes.INT64, width, "register"
    )
    numbers = Buffer("numbers", dtype, width, "register")

    def finding(number: Index, slot: Index, lane: Variable | None = None) -> Snippet:
        elemental = writer.elemental()
        position, inside, value = elemental.update(node, batch * count + number)
        emitter = elemental.emitter
        place, nowhere = (
            emitter.position(position - batch * entries, places.dtype),
            emitter.constant(-1, places.dtype),
        )
        elemental.write(places, slot, elemental.combine(scalar.SELECT, emitter.holds(inside), place, nowhere))
        elemental.write(numbers, slot, value)
        return writer.finish(emitter.snippet, lane)

    context = {
        "main": finding(writer.index("vector", vectors) * width + ix.of(lane), ix.of(lane), lane),
        "tail": finding(writer.index("element", count), ix.ZERO) if count % width != 0 else None,
        "shape": {"entries": entries, "count": count, "vectors": vectors, "parts": parts, "width": width},
        "slices": slices,
        "table_size": dims.ceil_div(entries, slices),
        "result": result,
        "place_dtype": places.dtype,
        "op": op.name,
        "identity": identity_of(op, dtype),
        "is_local": is_local,
    }
    launch = writer.launch("scatter_atomic", batches * parts * slices, target.group_size, **context)
    return [*writer.copy_to_result(x, node.result), launch]

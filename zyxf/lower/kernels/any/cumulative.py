"""Kernels for running totals along an axis."""

from zyxf.graph import dims, dtypes
from zyxf.graph.array_ops import CUMULATIVE
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.scalar_ops import ADD, identity_of
from zyxf.lower.analysis.elemental import accumulator_dtype
from zyxf.lower.analysis.splitting import is_single_pass, power_of_two, powers_of_two, running_dtype
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.kernels.any.elementwise import VECTOR_BYTES
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

_CPU_LINES = 256
_SHORT_LINE = 16
# Floats are added in blocks of this many steps, so that their error grows far slower than their length.
_BLOCK = 64
# The 32-bit registers in which a GPU's work-item holds its part of a tile, and the runs that they may make.
_HELD_WORDS, _MOST_RUNS = 32, 16


def write_cumulative(writer: KernelWriter) -> list[Step]:
    (node,), target = writer.fusion.anchors, writer.target
    (x,), op, axis = node.operands, CUMULATIVE.params(node)["op"], CUMULATIVE.params(node)["axis"]
    shape, dtype = x.type.shape, running_dtype(op, x.type.dtype, target)
    outer, length, inner = dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])
    is_by_rows = target.is_gpu and inner == 1 and estimate(length) > _SHORT_LINE
    width = _row_width(writer, length) if is_by_rows else 1
    if is_by_rows:
        group_size = min(power_of_two(estimate(length) // width), target.group_size)
        # A single pass takes small tiles if large ones would leave compute units idle.
        sharers = -(-target.compute_units // estimate(outer)) if is_single_pass(shape, axis, target) else 1
        block = _runs(writer, estimate(length) // (width * group_size * sharers), width, dtype)
    else:
        block = 1 if target.is_gpu else min(_CPU_LINES, estimate(inner))
    running, lane = (
        Buffer("running", accumulator_dtype(dtype), block * width, "register"),
        ix.counter("lane", width),
    )
    slot = writer.index("turn" if is_by_rows else "slot", block) * width + ix.of(lane)
    step = writer.index("step", length // width) * width + ix.of(lane)
    position = (writer.index("outer", outer) * length + step) * inner + writer.index("inner", inner)

    taking, giving = writer.elemental(), writer.elemental()
    number = taking.emitter.cast(taking.at(x, ix.unflatten(position, shape)), dtypes.storage(dtype))
    taking.write(running, slot, taking.combine(op, taking.read(running, slot, dtype), number))
    total = giving.read(running, slot, dtype)
    is_blocked = (
        op is ADD and dtypes.is_float(dtype) and not (is_by_rows or dims.is_fixed_within(length, _BLOCK))
    )
    if is_blocked:
        earlier = Buffer("earlier", running.dtype, block, "register")
        total = giving.combine(op, giving.read(earlier, slot, dtype), total)
    giving.write(writer.buffer_of(node.result), position, total)
    context = {
        "take": writer.finish(taking.emitter.snippet, lane),
        "give": writer.finish(giving.emitter.snippet, lane),
        "op": op.name,
        "dtype": running.dtype,
        "identity": identity_of(op, dtype),
        "length": length,
        "kind": "cumulative",
    }
    if is_by_rows:
        context |= {"width": width, "steps": block}
        if not is_single_pass(shape, axis, target):
            return [writer.launch("cumulative_rows", outer, group_size, chain=None, **context)]
        tiles, words = dims.ceil_div(length, block * width * group_size), -(-running.dtype.itemsize // 4)
        board, clearing = writer.cleared("board", dtypes.UINT64, 1 + outer * tiles * words)
        chain = {"board": board, "tiles": tiles, "words": words}
        return [clearing, writer.launch("cumulative_rows", outer * tiles, group_size, chain=chain, **context)]
    blocks = dims.ceil_div(inner, block)
    groups = dims.ceil_div(outer * blocks, target.group_size)
    shape_context = {"items": outer * blocks, "blocks": blocks, "block": block, "lines": inner}
    context["block_steps"] = _BLOCK if is_blocked else None
    return [writer.launch("cumulative_lines", groups, target.group_size, **shape_context, **context)]


def _row_width(writer: KernelWriter, length: Dim) -> int:
    """The neighbours that a work-item totals alone, if a row is too long for one step of a group anyway."""
    width = min(VECTOR_BYTES // writer.fusion.anchors[0].result.type.dtype.itemsize, 4)
    return width if estimate(length) > writer.target.group_size and dims.divides(width, length) else 1


def _runs(writer: KernelWriter, most: int, width: int, dtype: DType) -> int:
    """The runs of `width` that a work-item loads at once, so that barriers and waits are few."""
    words = width * -(-dtype.itemsize // 4)
    runs = min(_HELD_WORDS // words, _MOST_RUNS, power_of_two(most))
    return writer.choose("runs", runs, powers_of_two(1, runs))

"""How a 16-bit operand reaches the shared memory that the tensor cores read."""

from typing import NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Value
from zyxf.lower import index as ix
from zyxf.lower.access import Element
from zyxf.lower.index import Indices
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Buffer, Fragment
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.packing import COPY_WIDTH

PTX_TYPES = {dtypes.BFLOAT16: "bf16", dtypes.FLOAT16: "f16"}


class Source(NamedTuple):
    """A matrix as lines of vectors."""

    lines: Dim
    vectors: Dim
    # Computes one vector. If that is only an aligned load, it is `plain`, and is copied asynchronously.
    fetch: Fragment
    plain: ir.Load | None


def source_of(writer: KernelWriter, value: Value, batch: Indices, along_last: bool) -> Source:
    """The lines run `along_last`, or else along the axis before it."""
    lines, length = value.type.shape[-2:] if along_last else value.type.shape[:-3:-1]
    lane, vectors = ix.counter("lane", COPY_WIDTH), dims.ceil_div(length, COPY_WIDTH)
    line, along = writer.index("line", lines), writer.index("vector", vectors) * COPY_WIDTH + ix.of(lane)
    body, inside = writer.body(), ix.below(along, length)
    number = body.element(Element(value, (*batch, *((line, along) if along_last else (along, line))), inside))
    number = body.combine(
        scalar.SELECT, body.emitter.holds(inside), number, body.emitter.constant(0, dtypes.FLOAT32)
    )
    body.write(
        Buffer("fetched.lane", dtypes.storage(value.type.dtype), COPY_WIDTH, "register"), ix.of(lane), number
    )
    load, *rest = fetch = writer.finish(body.emitter.fragment, lane)
    only_moves = all(isinstance(instruction, ir.Lane | ir.Store) for instruction in rest)
    plain = (
        load if isinstance(load, ir.Load) and load.result.type.lanes == COPY_WIDTH and only_moves else None
    )
    return Source(lines, vectors, fetch, plain)

"""How an operand reaches the shared memory that the tensor cores read."""

from typing import NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.access import Element
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Indices, Variable
from zyxf.lower.ir.instructions import Buffer, Snippet
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.rewrite.packing import copy_width, is_one_vector, locate


class Source(NamedTuple):
    """A matrix as lines of vectors."""

    line: Variable
    vector: Variable
    # Computes one vector. If that is only an aligned load, it is `plain`, and is copied asynchronously.
    fetch: Snippet
    plain: ir.Load | None
    # Whether it is an implicit im2col, whose lines are windows of an image.
    is_windowed: bool = False
    # Whether its lines end at the template's `group_end`.
    is_ragged: bool = False

    @property
    def lines(self) -> Dim:
        return self.line.high + 1

    @property
    def vectors(self) -> Dim:
        return self.vector.high + 1


def source_of(writer: KernelWriter, value: Value, batch: Indices, along_last: bool, role: str) -> Source:
    """The lines run `along_last`, or else along the axis before it. `role` is for the kernel's header."""
    lines, length = value.type.shape[-2:] if along_last else value.type.shape[:-3:-1]
    width = copy_width(value.type.dtype)
    line, vector = writer.counter("line", lines), writer.counter("vector", dims.ceil_div(length, width))
    lane = ix.counter("lane", width)
    along = ix.of(vector) * width + ix.of(lane)
    place = (ix.of(line), along) if along_last else (along, ix.of(line))
    element = Element(value, (*batch, *place), ix.below(along, length))
    fetched = Buffer("fetched", dtypes.storage(value.type.dtype), width, "register")

    stored, is_windowed = locate(element, writer.fusion.producers.get)
    if (
        stored.value not in writer.fusion.producers
        and is_one_vector(stored, lane)
        and stored.mask != ix.NEVER
    ):
        buffer, emitter = writer.buffer_of(stored.value, role), Emitter()
        position = ix.flatten(stored.indices, stored.value.type.shape)
        emitter.store(fetched, ix.of(lane), emitter.load(buffer, position, stored.mask))
        load, *_ = fetch = writer.finish(emitter.snippet, lane)
        if isinstance(load, ir.Load) and load.result.type.lanes == width:
            return Source(line, vector, fetch, load, is_windowed)

    elemental = writer.elemental(role)
    zero = elemental.emitter.constant(0, dtypes.FLOAT32)
    number = elemental.combine(
        scalar.SELECT, elemental.emitter.holds(element.mask), elemental.element(element), zero
    )
    elemental.write(fetched, ix.of(lane), number)
    return Source(line, vector, writer.finish(elemental.emitter.snippet, lane), None)

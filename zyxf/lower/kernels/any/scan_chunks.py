"""The kernels of an associative scan, in which a work-item walks along one chunk of one line."""

from collections.abc import Sequence

from zyxf.graph import dims
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Value, producers_of
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.elemental import ElementalEmitter
from zyxf.lower.analysis.rounding import before_steps
from zyxf.lower.analysis.scan_chunks import SCAN_CHUNKS
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Indices, Mask, Variable
from zyxf.lower.ir.instructions import Register
from zyxf.lower.ir.passes import hoist_from_loops
from zyxf.lower.kernels.any.elementwise import Purpose, launch_map
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

_PURPOSES = {
    True: Purpose("scan_totals", "Combines the elements of each chunk of an associative scan.", "chunk"),
    False: Purpose(
        "scan_chunks", "Computes an associative scan's running totals within each chunk.", "chunk"
    ),
}


def write_scan_chunks(writer: KernelWriter) -> list[Step]:
    walk = _Walk(writer)
    walk.run()
    snippet = hoist_from_loops(walk.elemental.emitter.snippet)
    return launch_map(writer, snippet, walk.point, _PURPOSES[walk.params["gives_totals"]], streams=True)


class _Walk:
    """A total is a list of registers. An element has several where it is a complex number's two parts."""

    def __init__(self, writer: KernelWriter) -> None:
        self.writer, self.elemental = writer, writer.elemental()
        (self.node,) = writer.fusion.anchors
        self.params = SCAN_CHUNKS.params(self.node)
        self.combine, self.axis = self.params["combine"], self.params["axis"]
        self.parts = [
            (number, ix.unflatten(ix.constant(position), type.shape))
            for number, type in enumerate(self.combine.output_types)
            for position in range(dims.fixed(type.size))
        ]
        first = self.node.operands[0].type
        shape = list(first.shape[: first.ndim - self.combine.output_types[0].ndim])
        self.length = shape[self.axis]
        shape[self.axis] = (self.length - 1) // self.params["chunk"] + (not self.params["gives_totals"])
        self.point = ix.counter("point", dims.product(shape))
        self.line = ix.unflatten(ix.of(self.point), tuple(shape))

    def _indices(self, along: Index, own: Indices) -> Indices:
        return (*self.line[: self.axis], along, *self.line[self.axis + 1 :], *own)

    def _read(self, arrays: Sequence[Value], along: Index, mask: Mask) -> list[Register]:
        return [
            self.elemental.element(Element(arrays[n], self._indices(along, own), mask))
            for n, own in self.parts
        ]

    def _store(self, total: Sequence[Register], along: Index, mask: Mask) -> None:
        for (number, own), register in zip(self.parts, total):
            if (result := self.node.results[number]) in self.writer.fusion.roots:
                position = ix.flatten(self._indices(along, own), result.type.shape)
                self.elemental.write(self.writer.buffer_of(result), position, register, mask)

    def _combined(self, earlier: Sequence[Register], later: Sequence[Register]) -> list[Register]:
        inputs, count = self.combine.inputs, len(self.combine.outputs)
        held = {
            (inputs[side * count + number], own): register
            for side, registers in enumerate((earlier, later))
            for (number, own), register in zip(self.parts, registers)
        }
        inner = ElementalEmitter(
            producers_of(self.combine.nodes),
            self.writer.buffer_of,
            self.elemental.emitter,
            before_steps(self.combine),
        )
        inner.intercept = lambda element: held.get(element[:2])
        return [inner.at(self.combine.outputs[number], own) for number, own in self.parts]

    def run(self) -> None:
        elemental, emitter, chunk = self.elemental, self.elemental.emitter, self.line[self.axis]
        count = len(self.combine.outputs)
        arrays, carried = self.node.operands[:count], self.node.operands[count:]
        is_later = ix.conjoin(chunk - 1)
        earlier = self._read(carried, chunk - 1, is_later) if carried else []

        def take(step: Index, within: Sequence[Register]) -> list[Register]:
            """The chunks before are added last, so that rounding errors do not grow with their total."""
            taken = chunk * self.params["chunk"] + step
            along = -taken + (self.length - 1) if self.params["reverse"] else taken
            inside = ix.conjoin(*ix.below(taken, self.length))
            with elemental.scope():
                element = self._read(arrays, along, inside)
            total = whole = self._combined(within, element) if within else element
            if earlier:
                pairs = zip(self._combined(earlier, total), total)
                whole = [elemental.combine(scalar.SELECT, emitter.holds(is_later), *pair) for pair in pairs]
            if not self.params["gives_totals"]:
                self._store(whole, along, inside)
            return total

        step = Variable("step", 1, self.params["chunk"] - 1)
        total = emitter.loop(take(ix.ZERO, ()), lambda *within: take(ix.of(step), within), step)
        if self.params["gives_totals"]:
            self._store(total, chunk, ())

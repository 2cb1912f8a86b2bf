"""What the kernels of a Fourier transform share: Stockham's passes over lines, between fused steps."""

import math
from collections.abc import Callable, Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph.fourier import FOURIER
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.elemental import ElementalEmitter
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import Buffer, Register, Snippet
from zyxf.lower.kernels.any.butterflies import Butterflies, Complex
from zyxf.lower.kernels.writer import KernelWriter

# Where the real (0) or the imaginary (1) part of the element at a position lies.
Line = Callable[[Index, Index | int], tuple[Buffer, Index]]


def store_results(
    emitter: Emitter, results: Sequence[Complex], put: Callable[[int, int], tuple[Buffer, Index]]
) -> None:
    """`put` gives the place of a part of a butterfly's `j`th result."""
    for j, z in enumerate(results):
        for part, register in enumerate(z):
            emitter.store(*put(j, part), register)


class Passes:
    """The signal is [outer, n, inner]. A snippet takes the line at `outer` and `inner`."""

    def __init__(self, writer: KernelWriter) -> None:
        self.writer, self.fusion = writer, writer.fusion
        (self.node,) = writer.fusion.anchors
        signal, params = self.node.operands[0].type, FOURIER.params(self.node)
        self.axis, self.radices = params["axis"], params["radices"]
        self.shape, self.dtype, self.n = signal.shape, dtypes.storage(signal.dtype), math.prod(self.radices)
        self.outers = dims.product(self.shape[: self.axis])
        self.inners = dims.product(self.shape[self.axis + 1 :])
        self.lines = self.outers * self.inners
        # How many places along a line the epilogue has.
        self.length = dims.fixed(self.fusion.size // (self.lines * self.fusion.interleaved))
        self.context = {"kind": "fft", "n": self.n, "dtype": self.dtype, "radices": self.radices}

    def element(
        self, elemental: ElementalEmitter, parts: Sequence[Value], outer: Index, position: Index, inner: Index
    ) -> Complex:
        before, after = self.shape[: self.axis], self.shape[self.axis + 1 :]
        indices = (*ix.unflatten(outer, before), position, *ix.unflatten(inner, after))
        return Complex(*(elemental.at(part, indices) for part in parts))

    def load(self, line: Line, outer: Index, position: Index, inner: Index) -> Snippet:
        elemental = self.writer.elemental("signal")
        for part, x in enumerate(self.element(elemental, self.node.operands[:2], outer, position, inner)):
            elemental.write(*line(position, part), x)
        return elemental.emitter.snippet

    def inputs(self, emitter: Emitter, number: int, which: Index, line: Line) -> list[Complex]:
        """Those of a butterfly of the pass of this `number`."""
        starts = range(0, self.n, self.n // self.radices[number])
        return [Complex(*(emitter.load(*line(which + at, part)) for part in (0, 1))) for at in starts]

    def butterfly(
        self, emitter: Emitter, number: int, which: Index, inputs: Sequence[Complex], step: int = 1
    ) -> list[Complex]:
        """It loads the first `step` twiddle factors and every `step`th. Each other is a product of two."""
        span, butterflies = self.span(number), Butterflies(emitter, self.writer.target.is_gpu)

        def factor(j: int) -> Complex:
            if j > step and j % step:
                return butterflies.times(factor(j - j % step), factor(j % step))
            table = self.writer.buffer_of(self.node.operands[-1], "twiddle factors")
            return Complex(*(emitter.load(table, which % span + j * span + at) for at in (0, self.n)))

        turned = [butterflies.times(z, factor(j)) if j and number else z for j, z in enumerate(inputs)]
        return butterflies.transform(turned)

    def span(self, number: int) -> int:
        """The length of the transforms that the earlier passes have made."""
        return math.prod(self.radices[:number])

    def destination(self, number: int, which: Index, j: int) -> Index:
        """The position of a butterfly's result."""
        span = self.span(number)
        return which // span * self.span(number + 1) + which % span + j * span

    def store(self, line: Line, outer: Index, position: Index, inner: Index) -> Snippet:
        elemental, count = self.writer.elemental(), self.fusion.interleaved

        def transformed(element: Element) -> Register | None:
            if element.value is not self.node.result:
                return None
            buffer, place = line(element.indices[self.axis], element.indices[-1])
            return elemental.read(
                buffer, place, self.dtype, () if place.within(0, buffer.size - 1) else element.mask
            )

        elemental.intercept = transformed
        first = ((outer * self.length + position) * self.inners + inner) * count
        for part in range(count):
            point = {self.fusion.point: first + part}
            self.writer.store_roots(
                elemental, {x: at.substitute(point) for x, at in self.fusion.roots.items()}
            )
        return elemental.emitter.snippet

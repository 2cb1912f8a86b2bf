"""A CPU's kernel of a Fourier transform, on vectors."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from zyxf.graph import dims
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index, Variable
from zyxf.lower.ir.instructions import Buffer, Snippet
from zyxf.lower.kernels.any.fourier import Line, Passes, store_results
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# What one of the two buffers may take of the stack.
_CPU_BYTES = 2**17
# Fewer elements than this take less time than waking another core.
_CPU_LAUNCH_ELEMENTS = 2**14


def write_fourier_vectors(writer: KernelWriter) -> list[Step]:
    return [_Vectors(writer).launch()]


class _Vectors(Passes):
    """The passes go to and fro between two buffers. A vector is of neighbouring lines, or lies along one."""

    def __init__(self, writer: KernelWriter) -> None:
        super().__init__(writer)
        self.width = writer.target.vector_width * 4 // self.dtype.itemsize
        # The lines that are neighbours in memory, or failing that in their order.
        self.neighbours = self.outers if self.inners == 1 else self.inners
        suits_along = self.inners == 1 and self.radices[0] % min(self.width, 8) == 0 and self.n >= 64
        most = min(
            self.width, _CPU_BYTES // (2 * self.dtype.itemsize * self.n), dims.bounds(self.neighbours)[0]
        )
        self.slots = (
            1 if suits_along or not isinstance(self.neighbours, int) else 1 << int(most).bit_length() - 1
        )

    def _line(self, buffer: Buffer, slot: Index) -> Line:
        return lambda position, part: (buffer, (position + part * self.n) * self.slots + slot)

    def launch(self) -> Step:
        writer, slots = self.writer, self.slots
        # A real transform's last step reads one place too far and drops it. With room, it needs no mask.
        buffers = [Buffer(name, self.dtype, (2 * self.n + 1) * slots, "register") for name in ("even", "odd")]
        results = dataclasses.replace(buffers[len(self.radices) % 2], writable=False)
        blocks = dims.ceil_div(self.neighbours, slots)
        groups = self.lines // self.neighbours * blocks
        return writer.launch(
            "fft_vectors",
            groups,
            1,
            is_small=dims.provably_le(self.lines * self.n, _CPU_LAUNCH_ELEMENTS),
            load=self._edge(self.load, buffers[0], self.n),
            passes=[
                self._pass(number, buffers[number % 2], buffers[1 - number % 2])
                for number in range(len(self.radices))
            ],
            store=self._edge(self.store, results, self.length),
            buffers=buffers,
            slots=slots,
            neighbours=self.neighbours,
            blocks=blocks,
            **self.context,
        )

    def _lanes(self, along: int) -> tuple[Variable, Index, Index]:
        """A vector's lane, with what that adds to the slot and to the position."""
        lane = ix.counter("lane", self.slots if self.slots > 1 else along)
        return (lane, ix.of(lane), ix.ZERO) if self.slots > 1 else (lane, ix.ZERO, ix.of(lane))

    def _edge(self, build: Callable[..., Snippet], buffer: Buffer, length: int) -> dict[str, Any]:
        """The load or the store. The last vector of a line, or of the lines, overlaps the one before it."""
        writer, step = self.writer, 1 if self.slots > 1 else min(self.width, 1 << length.bit_length() - 1)
        lane, slot, along = self._lanes(step)
        line = writer.index("first", self.neighbours - self.slots + 1) + slot
        outer, inner = (line, ix.ZERO) if self.inners == 1 else (writer.index("outer", self.outers), line)
        snippet = build(
            self._line(buffer, slot), outer, writer.index("position", length - step + 1) + along, inner
        )
        return {"length": length, "step": step, "snippet": writer.finish(snippet, lane)}

    def _pass(self, number: int, source: Buffer, target: Buffer) -> dict[str, Any]:
        radix, span = self.radices[number], math.prod(self.radices[:number])
        run = span if number else math.gcd(radix, self.n // radix)
        step = 1 if self.slots > 1 else math.gcd(self.width, run)
        lane, slot, along = self._lanes(step)
        which = self.writer.index("butterfly", self.n // radix // step) * step + along
        # Along a line, the first pass's results lie `radix` apart, so the template turns them in squares.
        squares = (
            Buffer("squares", self.dtype, 2 * radix * step, "register") if number == 0 and step > 1 else None
        )

        def put(j: int, part: int) -> tuple[Buffer, Index]:
            if squares is not None:
                return squares, along + (part * radix + j) * step
            return self._line(target, slot)(self.destination(number, which, j), part)

        emitter = Emitter()
        inputs = self.inputs(emitter, number, which, self._line(source, slot))
        store_results(emitter, self.butterfly(emitter, number, which, inputs), put)
        snippet = self.writer.finish(emitter.snippet, lane)
        return {"radix": radix, "step": step, "snippet": snippet, "squares": squares}

"""The kernel of a Fourier transform: Stockham's passes over lines that a group holds, between fused steps."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph.fourier import FOURIER, LINE_BYTES, radices
from zyxf.lower.analysis.access import Element, fastest_axis
from zyxf.lower.analysis.splitting import power_of_two, powers_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index, Variable
from zyxf.lower.ir.instructions import Buffer, Register, Snippet
from zyxf.lower.kernels.any.butterflies import Butterflies, Complex
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# The complex numbers of float32 that lie across the banks of local memory.
_BANKS = 16
# The complex numbers that a GPU's group takes if its lines are short, and that each work-item takes.
_GROUP_ELEMENTS, _ITEM_ELEMENTS = 2048, 16
# The lines that a GPU's group takes if they lie across memory, so that it reads whole sectors.
_LINES_ACROSS = 8
# With fewer groups than this for each compute unit, the time is that of one group, so groups take less.
_BUSY_GROUPS, _IDLE_ITEM_ELEMENTS = 2, 4
# What one of a CPU's two buffers may take of its stack.
_CPU_BYTES = 2**17
# Fewer elements than this take less time than waking another core.
_CPU_LAUNCH_ELEMENTS = 2**14
# Where each part of a butterfly's `j`th input or result lies.
_Places = Callable[[int, int], tuple[Buffer, Index]]


def write_fourier(writer: KernelWriter) -> list[Step]:
    return [(_OnGpu if writer.target.is_gpu else _OnCpu)(writer).launch()]


class _Fourier:
    """The signal is [outer, n, inner]. A snippet takes the line at `outer` and `inner`, held in a `slot`."""

    def __init__(self, writer: KernelWriter) -> None:
        self.writer, self.fusion = writer, writer.fusion
        (self.node,) = writer.fusion.anchors
        signal, self.axis = self.node.operands[0].type, FOURIER.params(self.node)["axis"]
        self.shape, self.dtype, self.n = (
            signal.shape,
            dtypes.storage(signal.dtype),
            dims.fixed(signal.shape[self.axis]),
        )
        self.outers, self.inners = (
            dims.product(self.shape[: self.axis]),
            dims.product(self.shape[self.axis + 1 :]),
        )
        self.lines = self.outers * self.inners
        # How many places along a line the epilogue has.
        self.length = dims.fixed(self.fusion.size // (self.lines * self.fusion.interleaved))
        self.radices = radices(self.n) or ()
        self.context = {"kind": "fft", "n": self.n, "dtype": self.dtype, "radices": self.radices}

    def place(self, part: Index | int, slot: Index, position: Index) -> Index:
        """Where the real (0) or imaginary (1) part of an element lies in a buffer."""
        raise NotImplementedError

    def load(self, buffer: Buffer, slot: Index, outer: Index, position: Index, inner: Index) -> Snippet:
        places = [self.place(part, slot, position) for part in (0, 1)]
        return self.load_to(buffer, places, outer, position, inner)

    def load_to(
        self, buffer: Buffer, places: Sequence[Index], outer: Index, position: Index, inner: Index
    ) -> Snippet:
        elemental, axis = self.writer.elemental("signal"), self.axis
        indices = (
            *ix.unflatten(outer, self.shape[:axis]),
            position,
            *ix.unflatten(inner, self.shape[axis + 1 :]),
        )
        for place, operand in zip(places, self.node.operands[:2]):
            elemental.write(buffer, place, elemental.at(operand, indices))
        return elemental.emitter.snippet

    def inputs_in(self, source: Buffer, number: int, slot: Index, which: Index) -> _Places:
        """Where a butterfly of the pass of this `number` finds its inputs."""
        stride = self.n // self.radices[number]
        return lambda j, part: (source, self.place(part, slot, which + j * stride))

    def butterfly(self, number: int, which: Index, get: _Places, put: _Places) -> Snippet:
        """One of the pass of this `number`."""
        emitter, radix, span = Emitter(), self.radices[number], math.prod(self.radices[:number])
        butterflies, inputs = Butterflies(emitter), []
        for j in range(radix):
            z = Complex(*(emitter.load(*get(j, part)) for part in (0, 1)))
            if j and span > 1:
                table, at = (
                    self.writer.buffer_of(self.node.operands[2], "twiddle factors"),
                    which % span + j * span,
                )
                z = butterflies.times(z, Complex(emitter.load(table, at), emitter.load(table, at + self.n)))
            inputs.append(z)
        for j, z in enumerate(butterflies.transform(inputs)):
            for part, register in enumerate(z):
                emitter.store(*put(j, part), register)
        return emitter.snippet

    def destination(self, number: int, which: Index, j: int) -> Index:
        """The position of a butterfly's result."""
        span = math.prod(self.radices[:number])
        return which // span * (span * self.radices[number]) + which % span + j * span

    def store(self, buffer: Buffer, slot: Index, outer: Index, position: Index, inner: Index) -> Snippet:
        elemental, count = self.writer.elemental(), self.fusion.interleaved

        def transformed(element: Element) -> Register | None:
            if element.value is not self.node.result:
                return None
            place = self.place(element.indices[-1], slot, element.indices[self.axis])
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


class _OnGpu(_Fourier):
    """A pass goes through registers, so one buffer serves."""

    def __init__(self, writer: KernelWriter) -> None:
        super().__init__(writer)
        fastest = fastest_axis(self.node.operands[0], self.fusion.producers.get)
        self.loads_across, self.stores_across = fastest != self.axis and self.inners != 1, self.inners != 1
        target, lines = writer.target, dims.estimate(self.lines)
        most = min(LINE_BYTES // (2 * self.dtype.itemsize * self.n), 2 * lines - 1)
        wanted = max(_GROUP_ELEMENTS // self.n, _LINES_ACROSS if self.stores_across else 1)
        spread = max(lines // (_BUSY_GROUPS * target.compute_units), 1 + self.stores_across)
        is_busy = lines >= min(wanted, most) * _BUSY_GROUPS * target.compute_units
        options = powers_of_two(1, min(most, 4 * wanted))
        self.slots = writer.choose("slots", powers_of_two(1, min(wanted, most, spread))[-1], options)
        elements = self.slots * self.n
        items = power_of_two(elements // (_ITEM_ELEMENTS if is_busy else _IDLE_ITEM_ELEMENTS))
        sizes = powers_of_two(max(elements // (2 * _ITEM_ELEMENTS), 32), min(elements, target.max_group_size))
        self.group_size = writer.choose("group_size", min(max(items, 32), target.group_size), sizes)
        # Padding spreads a pass's strided stores, and neighbouring lines, over the banks.
        padded = self.n + (self.n - 1) // _BANKS
        shift = max(_BANKS // self.slots, 1)
        padded = padded + (shift - padded) % (2 * shift) if self.slots > 1 else padded
        self.is_padded = 2 * self.slots * padded * self.dtype.itemsize <= target.free_local_bytes
        self.pitch = padded if self.is_padded else self.n

    def place(self, part: Index | int, slot: Index, position: Index) -> Index:
        within = position + position // _BANKS if self.is_padded else position
        return (slot * self.pitch + within) * 2 + part

    def launch(self) -> Step:
        writer, slots, radix = self.writer, self.slots, self.radices[0]
        lines = Buffer("lines", self.dtype, 2 * slots * self.pitch, "local")
        slot, position = writer.index("slot", slots), writer.index("position", self.n)
        outer, inner = writer.index("outer", self.outers), writer.index("inner", self.inners)
        # The first pass reads memory itself, if that keeps the work-items busy and their loads together.
        run = slots if self.loads_across else self.n // radix
        is_direct = 2 * slots * self.n > radix * self.group_size and run >= _LINES_ACROSS // 2
        inputs = Buffer("inputs", self.dtype, 2 * radix, "register")
        if is_direct := writer.choose("direct", is_direct, [False, True]):
            first = writer.index("input", radix) * 2
            load = self.load_to(inputs, [first, first + 1], outer, position, inner)
        else:
            load = self.load(lines, slot, outer, position, inner)
        passes = [
            self._pass(number, lines, slot, inputs if is_direct and not number else None)
            for number in range(len(self.radices))
        ]
        return writer.launch(
            "fft_groups",
            dims.ceil_div(self.lines, slots),
            self.group_size,
            load=writer.finish(load),
            passes=passes,
            store=writer.finish(self.store(lines, slot, outer, writer.index("place", self.length), inner)),
            buffer=lines,
            slots=slots,
            count=self.lines,
            inners=self.inners,
            length=self.length,
            is_direct=is_direct,
            loads_across=self.loads_across,
            stores_across=self.stores_across,
            promises_alignment=True,
            **self.context,
        )

    def _pass(self, number: int, lines: Buffer, slot: Index, inputs: Buffer | None) -> dict[str, Any]:
        """It reads `inputs`, or failing those, `lines`."""
        writer, radix = self.writer, self.radices[number]
        turns = dims.fixed(dims.ceil_div(self.slots * self.n // radix, self.group_size))
        held = Buffer("held", self.dtype, turns * radix * 2, "register")
        first, which = writer.index("turn", turns) * (2 * radix), writer.index("butterfly", self.n // radix)

        def in_registers(buffer: Buffer, first: Index) -> _Places:
            return lambda j, part: (buffer, first + 2 * j + part)

        get = in_registers(inputs, ix.ZERO) if inputs else self.inputs_in(lines, number, slot, which)
        compute = self.butterfly(number, which, get, in_registers(held, first))
        emitter = Emitter()
        for j in range(radix):
            for part in (0, 1):
                place = self.place(part, slot, self.destination(number, which, j))
                emitter.store(lines, place, emitter.load(held, first + 2 * j + part))
        return {
            "radix": radix,
            "held": held,
            "compute": writer.finish(compute),
            "put": writer.finish(emitter.snippet),
        }


class _OnCpu(_Fourier):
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

    def place(self, part: Index | int, slot: Index, position: Index) -> Index:
        return (position + part * self.n) * self.slots + slot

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
        snippet = build(buffer, slot, outer, writer.index("position", length - step + 1) + along, inner)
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
            return target, self.place(part, slot, self.destination(number, which, j))

        get = self.inputs_in(source, number, slot, which)
        snippet = self.writer.finish(self.butterfly(number, which, get, put), lane)
        return {"radix": radix, "step": step, "snippet": snippet, "squares": squares}

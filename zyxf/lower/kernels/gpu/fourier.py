"""A GPU's kernel of a Fourier transform, or of a convolution by two, on lines that a group holds."""

from typing import Any

from zyxf.graph import dims
from zyxf.graph.fourier import LARGEST_BUTTERFLY_BYTES
from zyxf.lower.analysis.access import fastest_axis
from zyxf.lower.analysis.fourier_lines import (
    SECTOR_BYTES,
    Layout,
    Phase,
    layout_between,
    most_elements,
    room_for_lines,
)
from zyxf.lower.analysis.splitting import powers_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import Buffer, Snippet
from zyxf.lower.kernels.any.butterflies import Butterflies, Complex
from zyxf.lower.kernels.any.fourier import Line, Passes, store_results
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# The complex numbers that a group takes if its lines are short, and that each work-item takes.
_GROUP_ELEMENTS, _ITEM_ELEMENTS = 2048, 16
# The lines that a group takes if they lie across memory, so that it reads whole sectors.
_LINES_ACROSS = 8
# Lines of more bytes than this leave room for too few groups to hide their loads.
_ROOMY_BYTES = 2**16
# With fewer groups than this for each compute unit, the time is that of one group, so groups take less.
_BUSY_GROUPS, _IDLE_ITEM_ELEMENTS = 2, 4
# Multiplying two twiddle factors is cheaper than loading a third.
_TWIDDLE_STEP = 4
# A longer epilogue is not written out for each result of a butterfly.
_SHORT_EPILOGUE = 96
_WARP = 32


def write_fourier_groups(writer: KernelWriter) -> list[Step]:
    return [_Groups(writer).launch()]


class _Groups(Passes):
    """Each line has a slot in local memory. A pass goes through registers, so one buffer serves."""

    def __init__(self, writer: KernelWriter) -> None:
        super().__init__(writer)
        self.gains = self.node.operands[2:-1]
        fastest = fastest_axis(self.node.operands[0], self.fusion.producers.get)
        self.loads_across, self.stores_across = fastest != self.axis and self.inners != 1, self.inners != 1
        self.slots, self.group_size = self._shape()
        self.slot, self.position = writer.index("slot", self.slots), writer.index("position", self.n)
        self.outer, self.inner = writer.index("outer", self.outers), writer.index("inner", self.inners)
        self.place = writer.index("place", self.length)
        # The first and the last pass use memory themselves, if that keeps the work-items busy and together.
        loads = self._suits_memory(self.radices[0], self.loads_across, 2)
        self.loads_directly = writer.choose("direct", loads, [False, True])
        stores = self._suits_memory(self.radices[-1], self.stores_across, self.fusion.interleaved)
        self.stores_directly = self._reads_own_place() and writer.choose(
            "direct_store", stores, [False, True]
        )
        # The passes' numbers. A convolution's two transforms share the one in the middle.
        last = len(self.radices) - 1
        self.numbers = [*range(last + 1), *range(1, last + 1 if self.gains else 0)]
        self.layouts = self._layouts()
        # A real transform's last step reads one place too far and drops it. With room, it needs no mask.
        size = 2 * (self.slots * max(layout.pitch for layout in self.layouts) + 1)
        self.buffer = Buffer("lines", self.dtype, size, "local")

    def _shape(self) -> tuple[int, int]:
        """The lines and the work-items of a group."""
        writer, target, lines = self.writer, self.writer.target, dims.estimate(self.lines)
        most = max(min(most_elements(self.dtype, target) // self.n, 2 * lines - 1), 1)
        nbytes = 2 * self.dtype.itemsize
        across = max(min(_LINES_ACROSS, _ROOMY_BYTES // (nbytes * self.n)), SECTOR_BYTES // nbytes)
        wanted = max(_GROUP_ELEMENTS // self.n, across if self.stores_across else 1, 1)
        spread = max(lines // (_BUSY_GROUPS * target.compute_units), 1 + self.stores_across)
        is_busy = lines >= min(wanted, most) * _BUSY_GROUPS * target.compute_units
        options = powers_of_two(1, min(most, 4 * wanted))
        slots = writer.choose("slots", powers_of_two(1, min(wanted, most, spread))[-1], options)
        elements, each = slots * self.n, max(_ITEM_ELEMENTS, *self.radices)
        items = max(-(-elements // (radix * round(each / radix))) for radix in self.radices)
        spare = 0 if is_busy else min(elements // _IDLE_ITEM_ELEMENTS, target.group_size)
        # Only the smaller butterflies fit in the registers that each of 1,024 work-items has.
        largest = min(target.max_group_size, 1024 if 2 * each * nbytes <= LARGEST_BUTTERFLY_BYTES else 512)
        sizes = [min(-(-count // _WARP) * _WARP, largest) for count in (max(items, spare), items, 2 * items)]
        return slots, writer.choose("group_size", sizes[0], sizes)

    def _suits_memory(self, radix: int, across: bool, numbers: int) -> bool:
        """Whether a pass may load or store so many `numbers` for each of its elements."""
        is_together = across or self.n // radix * numbers * self.dtype.itemsize >= SECTOR_BYTES
        return is_together and 2 * self.slots * self.n > radix * self.group_size

    def _reads_own_place(self) -> bool:
        """Whether the epilogue is short, and needs at each place only the element there."""
        results, own = Buffer("results", self.dtype, 2, "register"), []

        def line(position: Index, part: Index | int) -> tuple[Buffer, Index]:
            own.append(position == self.place and not (ix.ZERO + part).terms)
            return results, ix.ZERO

        store = self.store(line, self.outer, self.place, self.inner)
        return all(own) and self.length <= self.n and len(store) <= _SHORT_EPILOGUE

    def _is_across(self, step: int) -> bool:
        if step == len(self.numbers) - 1 and self.stores_directly:
            return self.stores_across
        return step == 0 and self.loads_directly and self.loads_across

    def _number_after(self, step: int) -> int:
        """The pass whose results a step leaves."""
        return 0 if self.gains and step == len(self.radices) - 1 else self.numbers[step]

    def _layouts(self) -> list[Layout]:
        """That of the lines before each step, and after the last."""
        writing, reading = [Phase(self.n, self.loads_across)], []
        for step, number in enumerate(self.numbers):
            phase, after = (
                Phase(self.n // self.radices[number], self._is_across(step)),
                self._number_after(step),
            )
            reading.append(phase)
            writing.append(phase._replace(run=self.span(after), block=self.span(after + 1)))
        reading.append(Phase(self.length, self.stores_across))
        room = room_for_lines(self.writer.target) - 2 * self.dtype.itemsize
        layouts = [
            layout_between(*pair, self.n, self.slots, self.dtype.itemsize, room)
            for pair in zip(writing, reading)
        ]
        for at, is_unused in ((0, self.loads_directly), (-1, self.stores_directly)):
            layouts[at] = Layout(0, 1, 0) if is_unused else layouts[at]
        return layouts

    def _line(self, step: int) -> Line:
        pitch, block, gap = self.layouts[step]
        first = self.slot * pitch
        return lambda position, part: (self.buffer, (first + position + position // block * gap) * 2 + part)

    def launch(self) -> Step:
        writer, target = self.writer, self.writer.target
        first, last = self._line(0), self._line(len(self.numbers))
        if self.loads_directly:
            first = _at(self._inputs(), writer.index("input", self.radices[0]))
        if self.stores_directly:
            last = _at(self._held(len(self.numbers) - 1), writer.index("output", self.radices[-1]))
        nbytes = self.buffer.size * self.dtype.itemsize
        return writer.launch(
            "fft_groups",
            dims.ceil_div(self.lines, self.slots),
            self.group_size,
            load=writer.finish(self.load(first, self.outer, self.position, self.inner)),
            passes=[self._pass(step) for step in range(len(self.numbers))],
            store=writer.finish(self.store(last, self.outer, self.place, self.inner)),
            buffer=self.buffer,
            dynamic_local_bytes=nbytes if nbytes > target.free_local_bytes else 0,
            slots=self.slots,
            count=self.lines,
            inners=self.inners,
            length=self.length,
            is_convolution=bool(self.gains),
            loads_directly=self.loads_directly,
            stores_directly=self.stores_directly,
            loads_across=self.loads_across,
            stores_across=self.stores_across,
            promises_alignment=True,
            **self.context,
        )

    def _inputs(self) -> Buffer:
        return Buffer("inputs", self.dtype, 2 * self.radices[0], "register")

    def _turns(self, step: int) -> int:
        """The butterflies whose results a work-item holds at once."""
        if self.stores_directly and step == len(self.numbers) - 1:
            return 1
        return -(-self.slots * self.n // (self.radices[self.numbers[step]] * self.group_size))

    def _held(self, step: int) -> Buffer:
        return Buffer(
            "held", self.dtype, 2 * self._turns(step) * self.radices[self.numbers[step]], "register"
        )

    def _pass(self, step: int) -> dict[str, Any]:
        writer, number, after = self.writer, self.numbers[step], self._number_after(step)
        radix, held, elemental = self.radices[number], self._held(step), self.writer.elemental("gains")
        emitter, stride = elemental.emitter, self.n // radix
        which, turns = writer.index("butterfly", stride), self._turns(step)
        first = writer.index("turn", turns) * (2 * radix) if turns > 1 else ix.ZERO
        if step == 0 and self.loads_directly:
            loaded = self._inputs()
            inputs = [
                Complex(*(emitter.load(loaded, ix.constant(2 * j + part)) for part in (0, 1)))
                for j in range(radix)
            ]
        else:
            inputs = self.inputs(emitter, number, which, self._line(step))
        results = self.butterfly(emitter, number, which, inputs, _TWIDDLE_STEP)
        # Swapping the parts before and after the second transform makes it an inverse one.
        if after != number:
            gains = (
                self.element(elemental, self.gains, self.outer, which + j * stride, self.inner)
                for j in range(radix)
            )
            products = map(Butterflies(emitter, True).times, results, gains)
            results = self.butterfly(emitter, 0, which, [Complex(*z[::-1]) for z in products])
        elif self.gains and step == len(self.numbers) - 1:
            results = [Complex(*z[::-1]) for z in results]
        store_results(emitter, results, lambda j, part: (held, first + 2 * j + part))
        is_last = self.stores_directly and step == len(self.numbers) - 1
        return {
            "radix": radix,
            "held": held,
            "across": self._is_across(step),
            "is_middle": after != number,
            "compute": writer.finish(emitter.snippet),
            "put": None if is_last else writer.finish(self._put(step, which, first)),
        }

    def _put(self, step: int, which: Index, first: Index) -> Snippet:
        """Takes a butterfly's results from `first` in the registers to local memory."""
        emitter, number = Emitter(), self._number_after(step)
        held, line = self._held(step), self._line(step + 1)
        for j in range(self.radices[number]):
            for part in (0, 1):
                place = line(self.destination(number, which, j), part)
                emitter.store(*place, emitter.load(held, first + 2 * j + part))
        return emitter.snippet


def _at(registers: Buffer, number: Index) -> Line:
    """The one element that a snippet loads or stores is at this `number` among a butterfly's."""
    return lambda position, part: (registers, number * 2 + part)

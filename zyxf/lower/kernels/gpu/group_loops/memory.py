"""Where each array of a group's program lies: in registers, in local memory, or in device memory."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zyxf.graph import dims
from zyxf.graph.dims import Dim
from zyxf.lower.analysis.elemental import ElementalEmitter, memory_dtype
from zyxf.lower.analysis.primitives import GROUP_LOOP
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Mask
from zyxf.lower.ir.instructions import Buffer, Register
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.loops.groups.program import (
    Array,
    Barrier,
    Loop,
    Program,
    Step,
    bodies,
    exchanged_arrays,
    touched,
    walk,
)
from zyxf.lower.loops.groups.teams import Group

_ALIGNMENT = 16
# Rows of a multiple of this many elements would put a column in few banks, so each gets some more.
_BANK_ROW, _PADDING = 16, 4


class Block(NamedTuple):
    """Part of a group's local memory, or of its share of a buffer in device memory."""

    buffer: Buffer
    offset: int


@dataclasses.dataclass
class _Life:
    # Counted in barriers.
    first: int
    last: int


def _row(array: Array) -> int | None:
    """The length of its rows, if they are padded."""
    shape = [dims.fixed(dim) for dim in array.type.shape if dim != 1]
    return shape[-1] if len(shape) > 1 and shape[-1] and shape[-1] % _BANK_ROW == 0 else None


def _layout(array: Array) -> tuple[np.dtype, int]:
    row = _row(array)
    return memory_dtype(array.type.dtype), array.size + (array.size // row * _PADDING if row else 0)


def _nbytes(buffer: Buffer) -> int:
    return dims.fixed(dims.round_up(buffer.size * buffer.dtype.itemsize, _ALIGNMENT))


def _find_lives(steps: Sequence[Step], clock: list[int], lives: dict[Array, _Life]) -> None:
    for step in steps:
        if isinstance(step, Barrier):
            clock[0] += 1
            continue
        wholes = touched(step)
        for array in wholes:
            lives.setdefault(array, _Life(clock[0], clock[0]))
        for body in bodies(step):
            _find_lives(body, clock, lives)
        for array in wholes:
            lives[array].last = clock[0]


class GroupMemory:
    def __init__(self, writer: KernelWriter, program: Program, group: Group) -> None:
        (node,) = writer.fusion.anchors
        params, ports = GROUP_LOOP.params(node), (*program.operands, *program.results)
        self.index = functools.cache(writer.index)
        self.groups, self.group = params["groups"], self.index("group", params["groups"])
        self.thread = self.index("thread", group.size)
        self.loop_numbers = {
            x: at for at, x in enumerate(x for x in walk(program.steps) if isinstance(x, Loop))
        }
        for loop, number in self.loop_numbers.items():
            # Even a counter that indexes nothing decides how wide indices must be.
            self.index(f"step{number}", loop.length or 1)
        self._buffer_of, self._values = writer.buffer_of, dict(zip(ports, (*node.operands, *node.results)))
        self._runs = dict(zip(ports, params["runs"]))
        self._buffers: dict[Array, Buffer] = {}
        self.registers: list[Buffer] = []
        self.local: list[Block] = []
        self.spilled: list[Block] = []
        self.local_bytes = self.spilled_bytes = 0
        self._numbers = itertools.count()
        for buffer in sorted(self._shared_buffers(program), key=_nbytes):
            self._place(buffer, group.local_bytes)
        # What a pause must save. It lies before the constants.
        self.state_bytes = self.local_bytes
        # Each has two sides, so that a group may write the next round's while others read the last.
        self.exchanged: dict[Array, Block] = {}
        self.exchanged_bytes = 0
        for array in exchanged_arrays(program.steps):
            buffer = Buffer(
                f"exchanged{next(self._numbers)}", memory_dtype(array.type.dtype), 2 * array.size, "local"
            )
            self.exchanged[array] = Block(buffer, self.exchanged_bytes)
            self.exchanged_bytes += _nbytes(buffer)
        # The loop's constants are copied into the room that is left.
        self.copies: dict[Array, Array] = {}
        for constant in sorted(program.operands[: params["constants"]], key=lambda array: array.size):
            copy = Array(constant.type)
            fits = isinstance(copy.type.size, int) and self.local_bytes + 2 * copy.size < group.local_bytes
            if (
                fits
                and copy.size
                and self.local_bytes + _nbytes(Buffer("", *_layout(copy))) <= group.local_bytes
            ):
                self.copies[constant] = self._added(copy, "constant", group.local_bytes)

    def _shared_buffers(self, program: Program) -> Iterator[Buffer]:
        """Arrays of one size share a buffer if a barrier comes between their lives."""
        lives: dict[Array, _Life] = {}
        _find_lives(program.steps, [0], lives)
        ends: dict[tuple[np.dtype, int], dict[Buffer, int]] = {}
        for array, life in lives.items():
            if array.is_register:
                self._added(array, "scalar", 0)
                continue
            alike = ends.setdefault(_layout(array), {})
            buffer = next((buffer for buffer, end in alike.items() if end < life.first), None)
            if buffer is None:
                yield (buffer := Buffer(f"array{next(self._numbers)}", *_layout(array), "local"))
            self._buffers[array], alike[buffer] = buffer, life.last

    def _added(self, array: Array, stem: str, room: int) -> Array:
        name = f"{stem}{next(self._numbers)}"
        buffer = self._buffers[array] = Buffer(
            name, *_layout(array), "register" if array.is_register else "local"
        )
        if array.is_register:
            self.registers.append(buffer)
        else:
            self._place(buffer, room)
        return array

    def reserve(self, name: str, dtype: np.dtype, size: int) -> Buffer:
        """Device memory of the group's own."""
        self._place(buffer := Buffer(name, dtype, size, "local"), -1)
        return buffer

    def _place(self, buffer: Buffer, room: int) -> None:
        if self.local_bytes + _nbytes(buffer) <= room:
            self.local.append(Block(buffer, self.local_bytes))
            self.local_bytes += _nbytes(buffer)
        else:
            self.spilled.append(Block(buffer, self.spilled_bytes))
            self.spilled_bytes += _nbytes(buffer)

    def step(self, scan: Loop, name: str = "step") -> Index:
        """The row that a scan is at, when it has taken as many steps as the variable of this name."""
        assert scan.length is not None
        taken = self.index(f"{name}{self.loop_numbers[scan]}", scan.length)
        return -taken + (scan.length - 1) if scan.reverse else taken

    def locate(self, array: Array, position: Index, is_copy: bool = True) -> tuple[Buffer, Index]:
        """Unless `is_copy`, a constant is found in device memory even if the group has a copy."""
        while array.stack and (scan := array.scan):
            array, position = array.stack, self.step(scan) * array.type.size + position
        if array.whole.is_exchanged:
            buffer = self.exchanged[array.whole].buffer
            side = self.index(f"{buffer.name}_side", 2)
            if array.stack:
                side, position = -side + 1, self.group * array.size + position
            return buffer, side * array.whole.size + position
        array = self.copies.get(array, array) if is_copy else array
        if array.is_register:
            return self._buffers[array], ix.ZERO
        if not array.is_external:
            row = _row(array)
            return self._buffers[array], position + (position // row * _PADDING if row else 0)
        run: Dim | None = self._runs[array]
        if run:
            position = (position // run * self.groups + self.group) * run + position % run
        return self._buffer_of(self._values[array]), position

    def read(
        self,
        elemental: ElementalEmitter,
        array: Array,
        position: Index,
        mask: Mask = (),
        is_copy: bool = True,
    ) -> Register:
        is_inside = position.within(0, array.type.size - 1) or array.is_register
        return elemental.read(
            *self.locate(array, position, is_copy), array.type.dtype, () if is_inside else mask
        )

    def write(
        self, elemental: ElementalEmitter, array: Array, position: Index, number: Register, mask: Mask = ()
    ) -> None:
        """Where all groups have the same result, the first stores it."""
        if array.whole in self._runs and self._runs[array.whole] is None:
            mask = ix.conjoin(*mask, -self.group)
        elemental.write(*self.locate(array, position), number, mask)

"""Where each array of a group's program lies: in registers, in local memory, or in device memory."""

import bisect
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from zyxf.graph import dims
from zyxf.lower.analysis.elemental import ElementalEmitter, memory_dtype
from zyxf.lower.analysis.primitives import GROUP_LOOP
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Mask
from zyxf.lower.ir.instructions import Buffer, Register
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.loops.groups.lifetimes import PADDING, lifetimes, padded_row, padded_size
from zyxf.lower.loops.groups.program import (
    Array,
    Loop,
    Program,
    exchanged_arrays,
    walk,
)
from zyxf.lower.loops.groups.teams import Group
from zyxf.lower.plan.arenas import Lifetime, place

_ALIGNMENT = 16


class Block(NamedTuple):
    """Part of a group's local memory, or of its share of a buffer in device memory."""

    buffer: Buffer
    offset: int


def _layout(array: Array) -> tuple[np.dtype, int]:
    return memory_dtype(array.type.dtype), padded_size(array)


def _nbytes(buffer: Buffer) -> int:
    return dims.fixed(dims.round_up(buffer.size * buffer.dtype.itemsize, _ALIGNMENT))


def _packed(arrays: Sequence[Array], lives: Mapping[Array, Lifetime]) -> tuple[list[int], int]:
    """Their offsets, and the bytes that they take together."""
    slots, arenas = place(dict(enumerate(map(lives.__getitem__, arrays))), True, _ALIGNMENT)
    return [dims.fixed(slots[at].offset) for at in range(len(arrays))], dims.fixed(sum(arenas))


class GroupMemory:
    def __init__(self, writer: KernelWriter, program: Program, group: Group) -> None:
        (node,) = writer.fusion.anchors
        params, ports = GROUP_LOOP.params(node), (*program.operands, *program.results)
        self.index = functools.cache(writer.index)
        self.groups, group_number = params["groups"], self.index("group", params["groups"])
        counts = [deal.parts for deal in params["deals"]]
        # For each deal, which part this group has. Groups that differ only in the last are one crew.
        self.parts = ix.unflatten(group_number, tuple(counts))
        self.crew_size = counts[-1] if counts else 1
        self.thread = self.index("thread", group.size)
        self.loop_numbers = {
            x: at for at, x in enumerate(x for x in walk(program.steps) if isinstance(x, Loop))
        }
        for loop, number in self.loop_numbers.items():
            # Even a counter that indexes nothing decides how wide indices must be.
            self.index(f"step{number}", loop.length or 1)
        self._buffer_of, self._values = writer.buffer_of, dict(zip(ports, (*node.operands, *node.results)))
        self._deals = [(deal.parts, dict(zip(ports, deal.runs))) for deal in params["deals"]]
        self._buffers: dict[Array, Buffer] = {}
        self.registers: list[Buffer] = []
        self.local: list[Block] = []
        self.spilled: list[Block] = []
        self.local_bytes = self.spilled_bytes = 0
        self._numbers = itertools.count()
        self._place_own(lifetimes(program.steps), group.local_bytes)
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
            is_fixed = isinstance(copy.type.size, int) and copy.size > 0
            if is_fixed and self.local_bytes + _nbytes(Buffer("", *_layout(copy))) <= group.local_bytes:
                self.copies[constant] = self._added(copy, "constant", group.local_bytes)

    def _place_own(self, lives: Mapping[Array, Lifetime], room: int) -> None:
        """As many arrays as fit in the `room` go to local memory, the smallest first."""
        arrays = sorted((x for x in lives if not x.is_register), key=lambda x: dims.fixed(lives[x].nbytes))
        count = len(arrays)
        if _packed(arrays, lives)[1] > room:
            count = bisect.bisect(range(1, count), room, key=lambda count: _packed(arrays[:count], lives)[1])
        for array in lives:
            if array.is_register:
                self._added(array, "scalar", 0)
            else:
                self._buffers[array] = Buffer(f"array{next(self._numbers)}", *_layout(array), "local")
        offsets, self.local_bytes = _packed(arrays[:count], lives)
        self.local += map(Block, map(self._buffers.__getitem__, arrays[:count]), offsets)
        offsets, self.spilled_bytes = _packed(arrays[count:], lives)
        self.spilled += map(Block, map(self._buffers.__getitem__, arrays[count:]), offsets)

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
                side, position = -side + 1, self.parts[-1] * array.size + position
            return buffer, side * array.whole.size + position
        array = self.copies.get(array, array) if is_copy else array
        if array.is_register:
            return self._buffers[array], ix.ZERO
        if not array.is_external:
            row = padded_row(array)
            return self._buffers[array], position + (position // row * PADDING if row else 0)
        for part, (count, runs) in reversed(list(zip(self.parts, self._deals))):
            if run := runs[array]:
                position = (position // run * count + part) * run + position % run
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
        for part, (_, runs) in zip(self.parts, self._deals):
            if array.whole in runs and runs[array.whole] is None:
                mask = ix.conjoin(*mask, -part)
        elemental.write(*self.locate(array, position), number, mask)

"""Matrix multiply-accumulate, as `mma.sync` or as plain arithmetic. Both keep the sums in one layout."""

import itertools
from typing import NamedTuple

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import MatrixView, Register
from zyxf.lower.target import MMA

# A kernel is traced before its device is known, so its sums lie as MMA's do on every device.
_LANES_PER_ROW, _RUN = MMA.lanes_per_row, MMA.run
# The rows that a warp's lanes cover with one run each, and the sums of one instruction that a lane holds.
_BAND, _HELD = MMA.threads // _LANES_PER_ROW, MMA.rows * MMA.columns // MMA.threads
PTX_TYPES = {dtypes.as_dtype(name): spelling for name, spelling in MMA.operand_types}


def step_depth(dtype: np.dtype) -> int:
    """The elements of each row of the left operand that one instruction takes."""
    return MMA.depth_bytes // dtype.itemsize


class FragmentLayout(NamedTuple):
    """Warps lie in a grid over the sums, and each has a block of `down` by `across` tiles."""

    warps_across: int
    down: int
    across: int

    @staticmethod
    def of(rows: int, columns: int, group_size: int) -> "FragmentLayout | None":
        """The one that loads least, or None if the warps cannot share the sums evenly."""
        warps = group_size // MMA.threads
        layouts = [
            FragmentLayout(beside, rows // (MMA.rows * (warps // beside)), columns // (MMA.columns * beside))
            for beside in range(1, warps + 1)
            if group_size % (MMA.threads * beside) == 0
            and rows % (MMA.rows * (warps // beside)) == 0
            and columns % (MMA.columns * beside) == 0
        ]
        return min(layouts, key=lambda layout: 2 * layout.down + layout.across, default=None)

    @property
    def held(self) -> int:
        """The sums that one work-item holds."""
        return _HELD * self.down * self.across

    def corner(self, item: Index, tile: int) -> tuple[Index, Index]:
        """The first row and column of one of the tiles of a work-item's warp."""
        warp = item // MMA.threads
        row = warp // self.warps_across * self.down + tile // self.across
        column = warp % self.warps_across * self.across + tile % self.across
        return row * MMA.rows, column * MMA.columns

    def place(self, item: Index, number: int) -> tuple[Index, Index]:
        """The row and column of one of a work-item's sums."""
        row, column = self.corner(item, number // _HELD)
        row += item % MMA.threads // _LANES_PER_ROW + number % _HELD // _RUN * _BAND
        return row, column + item % _LANES_PER_ROW * _RUN + number % _RUN


def expand(
    emitter: Emitter, matmul: ir.MultiplyAccumulate, item: Index, group_size: int, has_tensor_cores: bool
) -> None:
    (rows, depth), dtype = matmul.left.shape, matmul.left.buffer.dtype
    layout = FragmentLayout.of(rows, matmul.right.shape[1], group_size)
    assert layout is not None
    uses_cores = has_tensor_cores and (dtype != dtypes.FLOAT32 or matmul.allows_tf32)
    write, stride = (_tensor_step, step_depth(dtype)) if uses_cores else (_plain_step, 1)
    step = ix.counter("depth", depth // stride)

    def body() -> list[Register]:
        write(emitter, matmul, layout, item, ix.of(step) * stride)
        return []

    emitter.loop([], body, step)


def _at(tile: MatrixView, row: Index, column: Index) -> Index:
    return tile.start + row * tile.strides[0] + column * tile.strides[1]


def _plain_step(
    emitter: Emitter, matmul: ir.MultiplyAccumulate, layout: FragmentLayout, item: Index, depth: Index
) -> None:
    def widened(tile: MatrixView, row: Index, column: Index) -> Register:
        return emitter.cast(emitter.load(tile.buffer, _at(tile, row, column)), dtypes.FLOAT32)

    rows, columns = zip(*(layout.place(item, number) for number in range(layout.held)))
    lefts = {row: widened(matmul.left, row, depth) for row in dict.fromkeys(rows)}
    rights = {column: widened(matmul.right, depth, column) for column in dict.fromkeys(columns)}
    for number, (row, column) in enumerate(zip(rows, columns)):
        term, place = emitter.compute(scalar.MUL, lefts[row], rights[column]), ix.constant(number)
        emitter.store(matmul.sums, place, emitter.compute(scalar.ADD, emitter.load(matmul.sums, place), term))


def _tensor_step(
    emitter: Emitter, matmul: ir.MultiplyAccumulate, layout: FragmentLayout, item: Index, depth: Index
) -> None:
    """Four work-items hold a line of each operand: a word each of its first 16 bytes, and of its last."""
    left, right, dtype = matmul.left, matmul.right, matmul.left.buffer.dtype
    line, in_a_word = item % MMA.threads // _LANES_PER_ROW, 4 // dtype.itemsize
    depths = [depth + (item % _LANES_PER_ROW + half * _LANES_PER_ROW) * in_a_word for half in (0, 1)]
    rows, columns = zip(*(layout.corner(item, tile) for tile in range(layout.down * layout.across)))
    lefts = {
        row: [
            _word(emitter, left, _at(left, row + line + lower, deep), 1)
            for deep, lower in itertools.product(depths, (0, _BAND))
        ]
        for row in dict.fromkeys(rows)
    }
    rights = {
        column: [_word(emitter, right, _at(right, deep, column + line), 0) for deep in depths]
        for column in dict.fromkeys(columns)
    }
    for tile, (row, column) in enumerate(zip(rows, columns)):
        elements = tuple(itertools.chain(*lefts[row], *rights[column]))
        emitter.add(ir.TensorStep(matmul.sums, _HELD * tile, PTX_TYPES[dtype], elements))


def _word(emitter: Emitter, tile: MatrixView, index: Index, depth_axis: int) -> list[Register]:
    """A float32, or two 16-bit floats along the depth."""
    buffer, stride = tile.buffer, tile.strides[depth_axis]
    if buffer.dtype == dtypes.FLOAT32:
        return [emitter.load(buffer, index)]
    if stride == 1 and (index + buffer.offset).is_multiple_of(2):
        pair = emitter.load(buffer, index, lanes=2)
        return [emitter.lane(pair, 0), emitter.lane(pair, 1)]
    return [emitter.load(buffer, index), emitter.load(buffer, index + stride)]

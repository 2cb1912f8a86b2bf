"""Matrix multiply-accumulate, as `mma.sync` or as plain arithmetic. Both keep the sums in one layout."""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import Register, Tile

WARP = 32
# What one instruction makes. Each work-item of a warp holds four of its sums.
TILE_ROWS, TILE_COLUMNS = 16, 8
ELEMENTS: dict[np.dtype, Literal["bf16", "f16", "tf32"]] = {
    dtypes.BFLOAT16: "bf16",
    dtypes.FLOAT16: "f16",
    dtypes.FLOAT32: "tf32",
}


def step_depth(dtype: np.dtype) -> int:
    """One instruction takes 32 bytes of each row of the left operand."""
    return 32 // dtype.itemsize


class FragmentLayout(NamedTuple):
    """Warps lie in a grid over the sums, and each has a block of `down` by `across` tiles."""

    warps_across: int
    down: int
    across: int

    @staticmethod
    def of(rows: int, columns: int, group_size: int) -> "FragmentLayout | None":
        """The one that loads least, or None if the warps cannot share the sums evenly."""
        warps = group_size // WARP
        layouts = [
            FragmentLayout(
                beside, rows // (TILE_ROWS * (warps // beside)), columns // (TILE_COLUMNS * beside)
            )
            for beside in range(1, warps + 1)
            if group_size % (WARP * beside) == 0
            and rows % (TILE_ROWS * (warps // beside)) == 0
            and columns % (TILE_COLUMNS * beside) == 0
        ]
        return min(layouts, key=lambda layout: 2 * layout.down + layout.across, default=None)

    @property
    def held(self) -> int:
        """The sums that one work-item holds."""
        return 4 * self.down * self.across

    def corner(self, item: Index, tile: int) -> tuple[Index, Index]:
        """The first row and column of one of the tiles of a work-item's warp."""
        warp = item // WARP
        row = warp // self.warps_across * self.down + tile // self.across
        column = warp % self.warps_across * self.across + tile % self.across
        return row * TILE_ROWS, column * TILE_COLUMNS

    def place(self, item: Index, number: int) -> tuple[Index, Index]:
        """The row and column of one of a work-item's sums."""
        row, column = self.corner(item, number // 4)
        return row + item % WARP // 4 + number // 2 % 2 * 8, column + item % 4 * 2 + number % 2


def expand(
    emitter: Emitter, product: ir.MultiplyAccumulate, item: Index, group_size: int, has_tensor_cores: bool
) -> None:
    (rows, depth), dtype = product.left.shape, product.left.buffer.dtype
    layout = FragmentLayout.of(rows, product.right.shape[1], group_size)
    assert layout is not None
    uses_cores = has_tensor_cores and (dtype != dtypes.FLOAT32 or product.allows_tf32)
    write, stride = (_tensor_step, step_depth(dtype)) if uses_cores else (_plain_step, 1)
    step = ix.counter("depth", depth // stride)

    def body() -> list[Register]:
        write(emitter, product, layout, item, ix.of(step) * stride)
        return []

    emitter.loop([], body, step)


def _at(tile: Tile, row: Index, column: Index) -> Index:
    return tile.start + row * tile.strides[0] + column * tile.strides[1]


def _plain_step(
    emitter: Emitter, product: ir.MultiplyAccumulate, layout: FragmentLayout, item: Index, depth: Index
) -> None:
    def widened(tile: Tile, row: Index, column: Index) -> Register:
        return emitter.cast(emitter.load(tile.buffer, _at(tile, row, column)), dtypes.FLOAT32)

    rows, columns = zip(*(layout.place(item, number) for number in range(layout.held)))
    lefts = {row: widened(product.left, row, depth) for row in dict.fromkeys(rows)}
    rights = {column: widened(product.right, depth, column) for column in dict.fromkeys(columns)}
    for number, (row, column) in enumerate(zip(rows, columns)):
        term, place = emitter.compute(scalar.MUL, lefts[row], rights[column]), ix.constant(number)
        emitter.store(
            product.sums, place, emitter.compute(scalar.ADD, emitter.load(product.sums, place), term)
        )


def _tensor_step(
    emitter: Emitter, product: ir.MultiplyAccumulate, layout: FragmentLayout, item: Index, depth: Index
) -> None:
    """Four work-items hold a line of each operand: a word each of its first 16 bytes, and of its last."""
    left, right, dtype = product.left, product.right, product.left.buffer.dtype
    line, in_a_word = item % WARP // 4, 4 // dtype.itemsize
    depths = [depth + (item % 4 + half * 4) * in_a_word for half in (0, 1)]
    rows, columns = zip(*(layout.corner(item, tile) for tile in range(layout.down * layout.across)))
    lefts = {
        row: [
            _word(emitter, left, _at(left, row + line + lower, deep), 1)
            for deep, lower in itertools.product(depths, (0, 8))
        ]
        for row in dict.fromkeys(rows)
    }
    rights = {
        column: [_word(emitter, right, _at(right, deep, column + line), 0) for deep in depths]
        for column in dict.fromkeys(columns)
    }
    for tile, (row, column) in enumerate(zip(rows, columns)):
        elements = tuple(itertools.chain(*lefts[row], *rights[column]))
        emitter.add(ir.TensorStep(product.sums, 4 * tile, ELEMENTS[dtype], elements))


def _word(emitter: Emitter, tile: Tile, index: Index, depth_axis: int) -> list[Register]:
    """A float32, or two 16-bit floats along the depth."""
    buffer, stride = tile.buffer, tile.strides[depth_axis]
    if buffer.dtype == dtypes.FLOAT32:
        return [emitter.load(buffer, index)]
    if stride == 1 and (index + buffer.offset).is_multiple_of(2):
        pair = emitter.load(buffer, index, lanes=2)
        return [emitter.lane(pair, 0), emitter.lane(pair, 1)]
    return [emitter.load(buffer, index), emitter.load(buffer, index + stride)]

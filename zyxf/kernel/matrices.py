"""Matrix multiply-accumulate, as a kernel's author sees it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from zyxf.graph import dtypes
from zyxf.kernel.arithmetic import from_index
from zyxf.kernel.recorder import Recorder, Scope
from zyxf.kernel.values import Value, Variable
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir import matrices
from zyxf.lower.ir.instructions import MatrixView


@dataclasses.dataclass(frozen=True)
class Matrix:
    """Two sliced axes of an array: an operand of `mma`."""

    name: str
    tile: MatrixView
    dtype: np.dtype
    scope: Scope
    # Whether that is proved of all its elements.
    is_inside: bool

    @property
    def T(self) -> Matrix:
        buffer, start, (rows, columns), (down, across) = self.tile
        return dataclasses.replace(self, tile=MatrixView(buffer, start, (columns, rows), (across, down)))


class Accumulator:
    """A float32 matrix that is spread over the registers of a group. It starts as zeros."""

    def __init__(self, recorder: Recorder, shape: tuple[int, ...]) -> None:
        layout = (
            matrices.FragmentLayout.of(shape[0], shape[1], recorder.group_size) if len(shape) == 2 else None
        )
        if layout is None:
            raise recorder.error(
                f"a group of {recorder.group_size} cannot hold an accumulator of shape {shape}. Each 32 "
                "work-items take an equal block of it, whose rows are a multiple of 16 and columns of 8."
            )
        self.shape, self._recorder, self._layout, self._scope = shape, recorder, layout, recorder.scope
        self._sums = recorder.allocate(dtypes.FLOAT32, layout.held, "register")
        for number in range(layout.held):
            recorder.emitter.store(
                self._sums, ix.constant(number), recorder.emitter.constant(0, dtypes.FLOAT32)
            )

    def __iter__(self) -> Iterator[tuple[Value, Value, Variable]]:
        """The row, the column and the variable of each element that this work-item holds."""
        recorder = self._recorder
        recorder.require_visible(self._scope)
        for number in range(self._layout.held):
            place = self._layout.place(ix.of(recorder.item), number)
            row, column = (Value(recorder, [from_index(recorder, index)]) for index in place)
            yield row, column, Variable(recorder, self._sums, dtypes.FLOAT32, (), number)

    def add_product(self, left: Any, right: Any, allows_tf32: bool) -> None:
        recorder = self._recorder
        recorder.require_visible(self._scope)
        for matrix in (left, right):
            self._check(matrix)
        (rows, depth), (other_depth, columns) = left.tile.shape, right.tile.shape
        if left.dtype != right.dtype or depth != other_depth or (rows, columns) != self.shape:
            raise recorder.error(
                f"k.mma cannot add {left.dtype}{left.tile.shape} @ {right.dtype}{right.tile.shape} to "
                f"sums of shape {self.shape}. The shapes must agree, and the operands' dtypes too."
            )
        if depth % (step := matrices.step_depth(left.dtype)):
            raise recorder.error(f"k.mma needs a depth of {left.dtype} that {step} divides, but got {depth}.")
        if allows_tf32 and left.dtype != dtypes.FLOAT32:
            raise recorder.error(f"tf32=True is for float32 operands, but these are {left.dtype}.")
        recorder.collective(ir.MultiplyAccumulate(self._sums, left.tile, right.tile, allows_tf32), "k.mma")

    def _check(self, matrix: Any) -> None:
        recorder = self._recorder
        if not isinstance(matrix, Matrix) or matrix.tile.buffer.scope == "register":
            raise recorder.error(
                "an operand of k.mma must be a matrix in local or device memory: an array with two axes, "
                "two slices of an array, or the .T of one."
            )
        recorder.require_visible(matrix.scope)
        if matrix.dtype not in matrices.PTX_TYPES:
            raise recorder.error(
                f"k.mma takes float16, bfloat16 or float32, but {matrix.name} is {matrix.dtype}."
            )
        if not matrix.is_inside:
            raise recorder.error(
                f"k.mma needs a slice of {matrix.name} that is provably in bounds. Copy it to a k.local "
                "array with .load(), which fills what lies outside."
            )
        if recorder.item in matrix.tile.start.variables:
            raise recorder.error(
                f"the group multiplies one slice of {matrix.name}, but this depends on k.item."
            )

"""What every matmul kernel shares: the snippets that load its operands and compute its epilogue."""

from typing import Any

import numpy as np

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph.dims import Dim
from zyxf.lower.analysis.access import Element, fastest_axis
from zyxf.lower.analysis.elemental import ElementalEmitter
from zyxf.lower.analysis.primitives import TENSOR_MATMUL
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Variable
from zyxf.lower.ir.instructions import Buffer, Register, Snippet
from zyxf.lower.kernels.writer import KernelWriter

# Error grows with the steps that one register adds up, so longer sums have two levels where there is room.
CHAIN = 128
OPERAND_ROLES = ("left operand", "right operand")


class Matmul:
    """The snippets of one matmul, at indices that a template chooses."""

    def __init__(self, writer: KernelWriter) -> None:
        self.writer = writer
        (self.node,) = writer.fusion.anchors
        self.a, self.b = self.node.operands[:2]
        *batch_shape, self.m, self.n = self.node.result.type.shape
        is_padded = self.node.primitive is TENSOR_MATMUL
        self.k = TENSOR_MATMUL.params(self.node)["depth"] if is_padded else self.a.type.shape[-1]
        self.batches = dims.product(batch_shape)
        self.batch = writer.index("batch", self.batches)
        leading = ix.unflatten(self.batch, tuple(batch_shape))
        # A matmul on the tensor cores has an axis in front for the parts of a split-K.
        is_split = len(leading) > self.a.type.ndim - 2
        self.split_k, self.split = (dims.fixed(batch_shape[0]), leading[0]) if is_split else (1, ix.ZERO)
        self.batch_indices = leading[is_split:]
        self.wide = array_ops.matmul_accumulator(self.a.type.dtype, self.node.result.type.dtype)
        # Integers are summed unsigned, where C lets them wrap around.
        self.dtype: np.dtype = (
            self.wide if dtypes.is_float(self.wide) else max(dtypes.unsigned(self.wide), dtypes.UINT32)
        )

    def is_contiguous_in_k(self, operand: int) -> bool:
        value = self.node.operands[operand]
        return fastest_axis(value, self.writer.fusion.producers.get) == value.type.ndim - 1 - operand

    def place_of_vector(self, extent: Dim, along_k: bool, lane: Variable) -> tuple[Index, Index]:
        """An operand's row or column, and its depth. The template's `outer` or `inner` counts vectors."""
        index, width = self.writer.index, lane.high + 1
        if along_k:
            return index("outer", extent), index("inner", self.k // width) * width + ix.of(lane)
        return index("outer", extent // width) * width + ix.of(lane), index("inner", self.k)

    def factor(self, elemental: ElementalEmitter, operand: int, outer: Index, k: Index) -> Register:
        place = (k, outer) if operand else (outer, k)
        return elemental.at(self.node.operands[operand], (*self.batch_indices, *place))

    def load(
        self,
        operand: int,
        outer: Index,
        k: Index,
        into: Buffer,
        slot: Index,
        lane: Variable | None,
        is_rounded: bool = False,
    ) -> Snippet:
        """Unless `is_rounded`, a 16-bit float that is computed on the way keeps a float32's bits."""
        elemental, value = self.writer.elemental(OPERAND_ROLES[operand]), self.node.operands[operand]
        number = self.factor(elemental, operand, outer, k)
        if is_rounded:
            number = elemental.emitter.rounded(number, dtypes.storage(value.type.dtype))
        elemental.write(into, slot, elemental.emitter.cast(number, self.wide))
        return self.writer.finish(elemental.emitter.snippet, lane)

    def epilogue(
        self, row: Index, column: Index, sums: Buffer, slot: Index, lane: Variable | None
    ) -> Snippet:
        return epilogue_at(self.writer, (self.batch * self.m + row) * self.n + column, sums, slot, lane)

    @property
    def shape(self) -> dict[str, Any]:
        sizes = {"m": self.m, "n": self.n, "k": self.k, "batches": self.batches, "split_k": self.split_k}
        return {**sizes, "split": self.split, "dtype": self.dtype}


def epilogue_at(
    writer: KernelWriter, point: Index, sums: Buffer, slot: Index, lane: Variable | None
) -> Snippet:
    """Computes and stores the fusion's roots at `point`. Each anchor has a part of `sums`, read at `slot`."""
    elemental, fusion = writer.elemental("for the epilogue"), writer.fusion
    places = {
        anchor.result: slot + number * (sums.size // len(fusion.anchors))
        for number, anchor in enumerate(fusion.anchors)
    }

    def intercept(element: Element) -> Register | None:
        place = places.get(element.value)
        return None if place is None else elemental.read(sums, place, element.value.type.dtype)

    elemental.intercept = intercept
    bindings = {fusion.point: point}
    writer.store_roots(elemental, {value: at.substitute(bindings) for value, at in fusion.roots.items()})
    return writer.finish(elemental.emitter.snippet, lane)


def vector_width(extent: Dim, most: int) -> int:
    return next(width for width in (4, 2, 1) if width <= most and dims.divides(width, extent))

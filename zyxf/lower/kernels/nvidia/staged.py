"""What the templates share that stage a matmul's operands in shared memory."""

from typing import Any, NamedTuple

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim, estimate
from zyxf.lower.analysis.primitives import TENSOR_MATMUL, ragged_axis
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.ir.matrices import PTX_TYPES
from zyxf.lower.kernels.matmul import OPERAND_ROLES, Matmul
from zyxf.lower.kernels.nvidia.k_tiles import Source, source_of
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.rewrite.packing import VECTOR_BYTES, copy_width, lies_in_vectors, line_width

SWIZZLE_ALIGNMENT = 1024
# The order of the tiles matters only if there are more than run at once.
_BANDED_SUMS = 2**22
OPERAND_TYPES = PTX_TYPES | {
    dtypes.as_dtype(name): spelling
    for name, spelling in [
        ("int8", "s8"),
        ("uint8", "u8"),
        ("float8_e4m3fn", "e4m3"),
        ("float8_e5m2", "e5m2"),
        ("float64", "f64"),
    ]
}


class Operand(NamedTuple):
    source: Source
    along_k: bool


class StagedMatmul(Matmul):
    def __init__(self, writer: KernelWriter) -> None:
        super().__init__(writer)
        self.element = dtypes.storage(self.a.type.dtype)
        if self.element == dtypes.FLOAT32 and TENSOR_MATMUL.params(self.node)["precision"] == "highest":
            self.dtype = dtypes.FLOAT64
        self.operand_type = OPERAND_TYPES[self.dtype if self.dtype == dtypes.FLOAT64 else self.element]
        self.ragged = ragged_axis(self.node)
        self.groups = self.node.operands[2].type.size - 2 if self.ragged else 0
        self.operands = self._operand(0), self._operand(1)
        # A K-tile is one line deep.
        self.k_tile_depth = line_width(self.element)
        self.k_tiles = dims.ceil_div(self.k, self.k_tile_depth)
        if self.ragged == "depth":
            self.k_tiles = dims.ceil_div(self.k_tiles, self.groups)

    def tiles_of_rows(self, rows: int) -> Dim:
        """If the rows are ragged, each group may need a tile more, and so may the rows in none."""
        return dims.ceil_div(self.m, rows) + (self.groups if self.ragged == "rows" else 0)

    def _operand(self, number: int) -> Operand:
        value, producer = self.node.operands[number], self.writer.fusion.producers.get
        last = value.type.ndim - 1
        whole = [axis for axis in (last, last - 1) if lies_in_vectors(value, axis, producer)]
        along_k = whole[0] == last - number if whole else self.is_contiguous_in_k(number)
        batch = self.batch_indices
        if self.ragged == "rows" and number:
            batch = (self.writer.index("own_group", self.groups),)
        elif self.ragged:
            along_k = self.ragged == "rows"
        source = source_of(self.writer, value, batch, along_k != bool(number), OPERAND_ROLES[number])
        if self.ragged == "depth" or (self.ragged and not number):
            source = source._replace(is_ragged=True)
        return Operand(source, along_k)

    def fills_lines(self, operand: Operand, span: int) -> bool:
        """Whether a K-tile of `span` rows, or columns, is whole lines."""
        return operand.along_k or span % self.k_tile_depth == 0

    def context(self, sum_dtype: np.dtype | None = None) -> dict[str, Any]:
        """`sum_dtype` is that in which the epilogue gets the sums, if they are rounded."""
        writer = self.writer
        widest = max(dtypes.storage(root.type.dtype).itemsize for root in writer.fusion.roots)
        width = next(w for w in (8, 4, 2, 1) if w * widest <= VECTOR_BYTES and dims.divides(w, self.n))
        lane, has_many_tiles = ix.counter("lane", width), estimate(self.m * self.n) >= _BANDED_SUMS
        column = writer.index("vector", self.n // width) * width + ix.of(lane)
        sums = Buffer("finished", sum_dtype or self.dtype, width, "register")
        return {
            **self.shape,
            "ragged": self.ragged,
            "bounds": writer.buffer_of(self.node.operands[2], "bounds of the groups")
            if self.ragged
            else None,
            "sum_dtype": sums.dtype,
            "element_dtype": self.element,
            "operand_type": self.operand_type,
            "copy_width": copy_width(self.element),
            "k_tile_depth": self.k_tile_depth,
            "k_tile_count": self.k_tiles,
            "a": self.operands[0],
            "b": self.operands[1],
            "width": width,
            "band_tiles": writer.choose("band", 8, [1, 16] if has_many_tiles else []),
            "epilogue": self.epilogue(writer.index("row", self.m), column, sums, ix.of(lane), lane),
        }

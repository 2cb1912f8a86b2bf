"""A matmul of narrow numbers as one half as deep, over words that each hold two of them."""

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Node
from zyxf.lower.analysis.elemental import ElementalEmitter
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import Register
from zyxf.lower.kernels.matmul import Matmul
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.target import Target


class PairedMatmul(Matmul):
    """A word pairs an element with the one half the depth further on, so that both are loaded as vectors."""

    def __init__(self, writer: KernelWriter) -> None:
        super().__init__(writer)
        self.k //= 2
        self.wide = self.dtype

    @staticmethod
    def suits(node: Node, target: Target) -> bool:
        a, columns = node.operands[0].type, node.result.type.shape[-1]
        is_narrow = a.dtype in (dtypes.INT8, dtypes.UINT8, dtypes.INT16)
        if a.dtype in dtypes.FLOAT8:
            # As bfloat16s, which hold them exactly.
            is_narrow = target.has_bfloat16_dot and dims.estimate(columns) >= target.vector_width
        return is_narrow and node.result.type.dtype.itemsize <= 4 and dims.divides(2, a.shape[-1])

    def factor(self, elemental: ElementalEmitter, operand: int, outer: Index, k: Index) -> Register:
        emitter, single = elemental.emitter, super().factor
        halves = [single(elemental, operand, outer, depth) for depth in (k, k + self.k)]
        if dtypes.is_float(self.dtype):
            narrow = dtypes.storage(self.a.type.dtype)
            exact = (emitter.cast(emitter.rounded(half, narrow), self.dtype) for half in halves)
            low, high = (emitter.compute(prim.BITCAST, half, dtype=dtypes.UINT32) for half in exact)
            low = emitter.compute(scalar.SHIFT_RIGHT, low, emitter.constant(16, dtypes.UINT32))
            return emitter.compute(prim.BITCAST, emitter.compute(scalar.OR, low, high), dtype=self.dtype)
        low, high = (emitter.cast(half, self.dtype) for half in halves)
        low = emitter.compute(scalar.AND, low, emitter.constant(0xFFFF, self.dtype))
        return emitter.compute(
            scalar.OR, low, emitter.compute(scalar.MUL, high, emitter.constant(2**16, self.dtype))
        )

"""A matmul of narrow integers as one half as deep, over words that each hold two of them."""

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Node
from zyxf.lower.analysis.elemental import ElementalEmitter
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import Register
from zyxf.lower.kernels.matmul import Matmul
from zyxf.lower.kernels.writer import KernelWriter


class PairedMatmul(Matmul):
    """A word pairs an element with the one half the depth further on, so that both are loaded as vectors."""

    def __init__(self, writer: KernelWriter) -> None:
        super().__init__(writer)
        self.k //= 2
        self.wide = self.dtype

    @staticmethod
    def suits(node: Node) -> bool:
        a = node.operands[0].type
        is_narrow = a.dtype in (dtypes.INT8, dtypes.UINT8, dtypes.INT16)
        return is_narrow and node.result.type.dtype.itemsize <= 4 and dims.divides(2, a.shape[-1])

    def factor(self, elemental: ElementalEmitter, operand: int, outer: Index, k: Index) -> Register:
        emitter, single = elemental.emitter, super().factor
        low, high = (
            emitter.cast(single(elemental, operand, outer, depth), self.dtype) for depth in (k, k + self.k)
        )
        low = emitter.compute(scalar.AND, low, emitter.constant(0xFFFF, self.dtype))
        return emitter.compute(
            scalar.OR, low, emitter.compute(scalar.MUL, high, emitter.constant(2**16, self.dtype))
        )

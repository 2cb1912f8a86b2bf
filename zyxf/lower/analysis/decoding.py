"""Decodes quantised arrays in the kernels that read them."""

from collections.abc import Sequence

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import fixed
from zyxf.graph.nodes import Node
from zyxf.graph.quantised import DEQUANTISE, Field
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index, Indices
from zyxf.lower.ir.instructions import Register


def _items(node: Node, indices: Indices) -> list[tuple[Field, Index]]:
    position = ix.flatten(indices, DEQUANTISE.params(node)["shape"])
    fields = DEQUANTISE.params(node)["format"].layout(fixed(node.result.type.size))[0]
    return [(field, position // field.served) for field in fields]


def word_positions(node: Node, indices: Indices) -> list[Index]:
    """The word of each field that an element needs."""
    return [item // (32 // field.bits) + field.start for field, item in _items(node, indices)]


def decode(emitter: Emitter, node: Node, indices: Indices, words: Sequence[Register]) -> Register:
    format = DEQUANTISE.params(node)["format"]

    def apply(op: scalar.ScalarOp, x: Register, number: Index | int) -> Register:
        return emitter.compute(op, x, emitter.position(ix.ZERO + number, dtypes.INT32))

    def extract(field: Field, item: Index, word: Register) -> Register:
        lowest, spare = item % (32 // field.bits) * field.bits, 32 - field.bits
        if field.is_signed:
            return apply(scalar.SHIFT_RIGHT, apply(scalar.SHIFT_LEFT, word, -lowest + spare), spare)
        if field.bits == 32:
            return emitter.compute(prim.BITCAST, word, dtype=dtypes.FLOAT32)
        return apply(scalar.AND, apply(scalar.SHIFT_RIGHT, word, lowest), 2**field.bits - 1)

    def product(*factors: Register) -> Register:
        total, *others = (emitter.cast(factor, dtypes.FLOAT32) for factor in factors)
        for other in others:
            total = emitter.compute(scalar.MUL, total, other)
        return total

    code, *terms = (extract(*item, word) for item, word in zip(_items(node, indices), words))
    if len(format.parts) > 1:
        code = emitter.compute(scalar.OR, code, apply(scalar.SHIFT_LEFT, terms.pop(0), format.parts[0].width))
    element = product(*terms[:2], code)
    return emitter.compute(scalar.SUB, element, product(*terms[2:])) if format.has_floor else element

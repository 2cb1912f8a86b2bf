"""Decodes quantised arrays in the kernels that read them."""

from collections.abc import Sequence

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import fixed
from zyxf.graph.nodes import Node
from zyxf.graph.quantised import DEQUANTISE, Field
from zyxf.lower.analysis.primitives import FMA
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index, Indices
from zyxf.lower.ir.instructions import Register

# In a float32 with this exponent, the last bit counts ones.
_EXPONENT_OF_UNITS = 150


def _items(node: Node, indices: Indices) -> list[tuple[Field, Index]]:
    position = ix.flatten(indices, DEQUANTISE.params(node)["shape"])
    fields = DEQUANTISE.params(node)["format"].layout(fixed(node.result.type.size))[0]
    return [(field, position // field.served) for field in fields]


def word_positions(node: Node, indices: Indices) -> list[Index]:
    """The word of each field that an element needs."""
    return [item // (32 // field.bits) + field.start for field, item in _items(node, indices)]


def decode(
    emitter: Emitter,
    node: Node,
    indices: Indices,
    words: Sequence[Register],
    hidden_zero: Index | None = None,
) -> Register:
    """A GPU that takes whole words at a time, so that each code's place is a constant, gives a `hidden_zero`.

    That keeps a constant in a register, since an instruction has room for only one.
    """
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

    def as_float(field: Field, item: Index, word: Register, zero: Index) -> Register:
        """The code is left where it lies in its half of the word, under an exponent that makes it units."""
        lowest, bias = item % (32 // field.bits) * field.bits, 2 ** (field.bits - 1) * field.is_signed
        ones, sign = (emitter.constant(number, dtypes.INT32) for number in (2**field.bits - 1, bias))
        hidden_unit = emitter.position((zero + 1) * 2**23, dtypes.INT32)
        exponent = apply(scalar.MUL, hidden_unit, -(lowest % 16) + _EXPONENT_OF_UNITS)
        origin = emitter.compute(scalar.OR, exponent, apply(scalar.SHIFT_LEFT, sign, lowest % 16))
        if field.is_signed:
            signs = sum(bias << place for place in range(0, 32, field.bits)) - 2**32
            word = emitter.compute(scalar.XOR, word, emitter.constant(signs, dtypes.INT32))
        half = apply(scalar.SHIFT_RIGHT, word, lowest // 16 * 16)
        bits = emitter.compute(scalar.AND, half, apply(scalar.SHIFT_LEFT, ones, lowest % 16))
        pair = emitter.compute(scalar.OR, bits, exponent), origin
        return emitter.compute(
            scalar.SUB, *(emitter.compute(prim.BITCAST, x, dtype=dtypes.FLOAT32) for x in pair)
        )

    items = _items(node, indices)
    code, *terms = (extract(*item, word) for item, word in zip(items, words))
    if len(format.parts) > 1:
        code = emitter.compute(scalar.OR, code, apply(scalar.SHIFT_LEFT, terms.pop(0), format.parts[0].width))
    elif hidden_zero is not None:
        code = as_float(*items[0], words[0], hidden_zero)
    if hidden_zero is not None and format.has_floor:
        # The product is exact, so fusing it changes no bit.
        floor = emitter.compute(scalar.NEG, product(*terms[2:]))
        return emitter.compute(FMA, product(*terms[:2]), product(code), floor)
    element = product(*terms[:2], code)
    return emitter.compute(scalar.SUB, element, product(*terms[2:])) if format.has_floor else element

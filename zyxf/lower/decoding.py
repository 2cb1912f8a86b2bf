"""Decodes quantised arrays in the kernels that read them."""

from collections.abc import Sequence

from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Node
from zyxf.graph.quantised import Format
from zyxf.lower import index as ix
from zyxf.lower.index import Index, Indices
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.instructions import Register


def plane_positions(node: Node, indices: Indices) -> list[Index]:
    """Where each plane has its part of an element."""
    format: Format = node.params["format"]
    position = ix.flatten(indices, node.params["shape"])
    words = [position // (b.run * b.per_word) * b.run + position % b.run for b in format.parts]
    return words + [position // served for _, served in format.planes[len(words) :]]


def decode(emitter: Emitter, node: Node, indices: Indices, items: Sequence[Register]) -> Register:
    """An element, from its item of each plane."""
    format: Format = node.params["format"]
    position = ix.flatten(indices, node.params["shape"])

    def with_number(op: scalar.ScalarOp, x: Register, number: int) -> Register:
        return emitter.compute(op, x, emitter.constant(number, dtypes.INT32)) if number else x

    pieces, place = [], 0
    for bits, word in zip(format.parts, items):
        piece = emitter.cast(word, dtypes.INT32)
        if bits.per_word > 1:
            shift = emitter.position(position // bits.run % bits.per_word * bits.count, dtypes.INT32)
            piece = with_number(
                scalar.AND, emitter.compute(scalar.SHIFT_RIGHT, piece, shift), 2**bits.count - 1
            )
        pieces.append(with_number(scalar.SHIFT_LEFT, piece, place))
        place += bits.count
    code = emitter.compute(scalar.OR, *pieces) if len(pieces) > 1 else pieces[0]
    level = emitter.cast(with_number(scalar.SUB, code, format.zero), dtypes.FLOAT32)

    def term(scale: Register, *factors: Register) -> Register:
        return (
            emitter.compute(scalar.MUL, scale, emitter.cast(factors[0], dtypes.FLOAT32)) if factors else scale
        )

    terms = items[len(format.parts) :]
    element = emitter.compute(scalar.MUL, term(*terms[:2]), level)
    return emitter.compute(scalar.SUB, element, term(*terms[2:])) if format.has_floor else element

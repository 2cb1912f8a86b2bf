"""GGUF's block formats, and the primitive that decodes them.

A file keeps each block's fields together, and interleaves the codes. Here each field of all the blocks is a
run of 32-bit words, with its items in order from the lowest bits up. So one load serves consecutive elements.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.nodes import Graph, Primitive, Value
from zyxf.graph.types import ArrayType

# Repacking goes a piece at a time, so that its temporaries stay in the cache.
_PIECE_ELEMENTS = 2**18


class Bits(NamedTuple):
    """Some bits of each code in a file. A `run` of bytes holds `run` codes lowest, then the next above."""

    # Where in a block they start.
    start: int
    count: int
    run: int


class Field(NamedTuple):
    # Its first word.
    start: int
    bits: int
    # How many consecutive elements one item serves.
    served: int
    is_signed: bool


class Format(NamedTuple):
    """An element is `scale * factor * code - floor * floor_factor`, with the terms that it has."""

    name: str
    block: int
    block_bytes: int
    # Of the code, lowest first.
    parts: tuple[Bits, ...]
    # Whether a file adds half the range to the code, which is signed.
    is_biased: bool
    # Where in a block its float16 scale lies. A floor follows it.
    scale_start: int = 0
    # The elements that share a factor, and where the factors start.
    group: int = 0
    factors_start: int = 0
    has_floor: bool = False

    def layout(self, size: int) -> tuple[list[Field], int]:
        """The code's parts and then the other terms in order, and the words that they take in all."""
        kinds = [(part.count, 1, part is self.parts[-1] and not self.has_floor) for part in self.parts]
        kinds += [(16, self.block, False), *[(8, self.group, True)] * bool(self.group)] * (1 + self.has_floor)
        fields, start = [], 0
        for bits, served, is_signed in kinds:
            fields.append(Field(start, bits, served, is_signed))
            start += -(-size // served * bits // 32)
        return fields, start

    def stored_type(self, shape: Sequence[Any]) -> ArrayType:
        return ArrayType((self.layout(math.prod(shape))[1],), dtypes.INT32)


FORMATS = {
    format.name: format
    for format in (
        Format("Q8_0", 32, 34, (Bits(2, 8, 1),), False),
        Format("Q4_0", 32, 18, (Bits(2, 4, 16),), True),
        Format("Q5_0", 32, 22, (Bits(6, 4, 16), Bits(2, 1, 1)), True),
        Format("Q4_K", 256, 144, (Bits(16, 4, 32),), False, 0, 32, 4, has_floor=True),
        Format("Q5_K", 256, 176, (Bits(48, 4, 32), Bits(16, 1, 32)), False, 0, 32, 4, has_floor=True),
        Format("Q6_K", 256, 210, (Bits(0, 4, 64), Bits(128, 2, 32)), True, 208, 16, 192),
    )
}


def repack(format: Format, raw: np.ndarray, words: np.ndarray) -> None:
    """Fill `words` from blocks as a file has them."""
    blocks, target = raw.reshape(-1, format.block_bytes), words.view(np.uint8)
    fields, step = format.layout(len(blocks) * format.block)[0], _PIECE_ELEMENTS // format.block
    target[:] = 0
    for first in range(0, len(blocks), step):
        for field, piece in zip(fields, _field_bytes(format, blocks[first : first + step]), strict=True):
            start = 4 * field.start + first * format.block // field.served * field.bits // 8
            target[start : start + piece.size] = piece.reshape(-1)


def _field_bytes(format: Format, blocks: np.ndarray) -> list[np.ndarray]:
    def take(start: int, count: int) -> np.ndarray:
        return np.ascontiguousarray(blocks[:, start : start + count])

    pieces = []
    for part in format.parts:
        packed = take(part.start, format.block * part.count // 8)
        pieces.append(packed if part.run == 1 else _joined(_apart(packed, part.count, part.run), part.count))
    if format.is_biased:
        # Flipping each code's top bit takes half the range away.
        pieces[-1] = pieces[-1] ^ {1: 0xFF, 2: 0xAA, 4: 0x88}[format.parts[-1].count]
    pieces.append(take(format.scale_start, 2))
    if format.has_floor:
        factors, floor_factors = _six_bit_factors(take(format.factors_start, 12))
        pieces += factors, take(format.scale_start + 2, 2), floor_factors
    elif format.group:
        pieces.append(take(format.factors_start, format.block // format.group))
    return pieces


def _apart(packed: np.ndarray, bits: int, run: int) -> np.ndarray:
    """A byte for each item."""
    runs = packed.reshape(-1, run)
    return np.stack([runs >> shift & 2**bits - 1 for shift in range(0, 8, bits)], 1).reshape(-1)


def _joined(items: np.ndarray, bits: int) -> np.ndarray:
    while bits < 8:
        pairs = items.view("<u2")
        items, bits = (pairs | pairs >> 8 - bits).astype(np.uint8), 2 * bits
    return items


def _six_bit_factors(packed: np.ndarray) -> list[np.ndarray]:
    """Two sets of eight in 12 bytes. The last four of a set keep their top bits in the first four's bytes."""
    first, second, nibbles = np.split(packed, 3, 1)
    sets = (first, nibbles & 15), (second, nibbles >> 4)
    return [np.hstack([own & 63, low | own >> 6 << 4]) for own, low in sets]


class Dequantise(Primitive):
    """The float32 array that repacked words stand for. Lowering computes it wherever it is read."""

    def infer(self, words: ArrayType, *, format: Format, shape: tuple[int, ...]) -> ArrayType:
        self.require(words == format.stored_type(shape), f"Expected {format.name} of shape {shape}", words)
        return ArrayType(shape, dtypes.FLOAT32)

    def evaluate(self, words: np.ndarray, *, format: Format, shape: tuple[int, ...]) -> np.ndarray:
        size, group = math.prod(shape), format.group or format.block

        def items(field: Field) -> np.ndarray:
            packed = words[field.start :].view(np.uint8)[: size // field.served * field.bits // 8]
            if field.bits == 16:
                return packed.view(np.float16).astype(np.float32)
            found, spare = _apart(packed, field.bits, 1).view(np.int8), 8 - field.bits
            return found << spare >> spare if field.is_signed else found

        def term(scale: np.ndarray, *factors: np.ndarray) -> np.ndarray:
            return (scale.repeat(format.block // group) * factors[0] if factors else scale)[:, None]

        found, count = list(map(items, format.layout(size)[0])), len(format.parts)
        codes = found[0] if count == 1 else found[0] | found[1] << format.parts[0].count
        elements = term(*found[count : count + 2]) * codes.reshape(-1, group)
        return (elements - term(*found[count + 2 :]) if format.has_floor else elements).reshape(shape)


DEQUANTISE = Dequantise("dequantise", internal=True)


def with_packed_inputs(graph: Graph, formats: Sequence[str | None]) -> Graph:
    """`graph`, taking the words of each input that has a format's name."""
    builder = GraphBuilder()
    inputs, arguments = [], []
    for type, name in zip(graph.input_types, formats, strict=True):
        value = Value(type if name is None else FORMATS[name].stored_type(type.shape))
        inputs.append(value)
        arguments.append(
            value if name is None else builder.emit(DEQUANTISE, value, format=FORMATS[name], shape=type.shape)
        )
    return builder.finish(inputs, builder.inline(graph, arguments))

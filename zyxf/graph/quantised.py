"""GGUF's block formats, and the primitive that decodes them.

A file keeps each block's fields together, and interleaves the codes. Here each field of all the blocks is a
run of 32-bit words, with its items in order from the lowest bits up. So one load serves consecutive elements.
Scales are widened to float32, since converting them would take a CPU longer than the codes do.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.nodes import Graph, Primitive, Value
from zyxf.graph.types import ArrayType


class Bits(NamedTuple):
    """Some bits of each code in a file. A `run` of bytes holds `run` codes lowest, then the next above."""

    # Where in a block they start.
    start: int
    width: int
    run: int


class Field(NamedTuple):
    # Its first word.
    start: int
    bits: int
    # How many consecutive elements one item serves.
    served: int
    is_signed: bool

    def bytes_in(self, words: np.ndarray, size: int) -> np.ndarray:
        """For an array of `size` elements."""
        return words[self.start :].view(np.uint8)[: size // self.served * self.bits // 8]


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
        kinds = [(part.width, 1, part is self.parts[-1] and not self.has_floor) for part in self.parts]
        kinds += [(32, self.block, False), *[(8, self.group, True)] * bool(self.group)] * (1 + self.has_floor)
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


def items_of(packed: np.ndarray, bits: int, run: int) -> np.ndarray:
    """Unpack items of a few bits, into a byte each."""
    runs = packed.reshape(-1, run)
    return np.stack([runs >> shift & 2**bits - 1 for shift in range(0, 8, bits)], 1).reshape(-1)


class DequantiseParams(TypedDict):
    format: Format
    shape: tuple[int, ...]


class Dequantise(Primitive[DequantiseParams]):
    """The float32 array that repacked words stand for. Lowering computes it wherever it is read."""

    def infer(self, words: ArrayType, *, format: Format, shape: tuple[int, ...]) -> ArrayType:
        self.require(words == format.stored_type(shape), f"Expected {format.name} of shape {shape}", words)
        return ArrayType(shape, dtypes.FLOAT32)

    def evaluate(self, words: np.ndarray, *, format: Format, shape: tuple[int, ...]) -> np.ndarray:
        size, group = math.prod(shape), format.group or format.block

        def items(field: Field) -> np.ndarray:
            packed = field.bytes_in(words, size)
            if field.bits == 32:
                return packed.view(np.float32)
            found, spare = items_of(packed, field.bits, 1).view(np.int8), 8 - field.bits
            return found << spare >> spare if field.is_signed else found

        def term(scale: np.ndarray, *factors: np.ndarray) -> np.ndarray:
            return (scale.repeat(format.block // group) * factors[0] if factors else scale)[:, None]

        found, count = list(map(items, format.layout(size)[0])), len(format.parts)
        codes = found[0] if count == 1 else found[0] | found[1] << format.parts[0].width
        elements = term(*found[count : count + 2]) * codes.reshape(-1, group)
        return (elements - term(*found[count + 2 :]) if format.has_floor else elements).reshape(shape)


DEQUANTISE = Dequantise("dequantise", internal=True)


def with_packed_inputs(graph: Graph, formats: Sequence[str | None]) -> Graph:
    """`graph`, taking the words of each input that has a format's name."""
    builder = GraphBuilder()
    inputs, arguments = [], []
    for type, name in zip(graph.input_types, formats, strict=True):
        if name is not None and not isinstance(type.size, int):
            raise ValueError(
                f"A quantised array cannot have a dynamic axis, as this {name} {type} does. "
                "Give None for it in dynamic_axes."
            )
        value = Value(type if name is None else FORMATS[name].stored_type(type.shape))
        inputs.append(value)
        arguments.append(
            value if name is None else builder.emit(DEQUANTISE, value, format=FORMATS[name], shape=type.shape)
        )
    packed = builder.finish(inputs, builder.inline(graph, arguments))
    return Graph(packed.inputs, packed.nodes, packed.outputs, graph.assumptions, graph.name)

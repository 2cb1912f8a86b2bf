"""GGUF's block formats, and the primitive that decodes them.

A file keeps each block's fields together. Here each field of all the blocks is a flat array, a *plane*, so
that kernels read aligned vectors.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.nodes import Graph, Primitive, Value
from zyxf.graph.types import ArrayType


class Bits(NamedTuple):
    """Some bits of every code. A `run` of words holds `run` codes in its lowest bits, then the next above."""

    # Where in a block's bytes the words start.
    start: int
    count: int
    run: int
    word: np.dtype = dtypes.UINT8

    @property
    def per_word(self) -> int:
        return 8 * self.word.itemsize // self.count


class Format(NamedTuple):
    """An element is `scale * factor * (code - zero) - floor * floor_factor`, with the terms that it has.

    The planes are the parts of the code, lowest first, and then the other terms in that order.
    """

    name: str
    block: int
    block_bytes: int
    parts: tuple[Bits, ...]
    zero: int
    # Where in a block's bytes its float16 scale lies. A floor follows it.
    scale_start: int = 0
    # The elements that share a factor, and where the factors start.
    group: int = 0
    factors_start: int = 0
    has_floor: bool = False

    @property
    def planes(self) -> list[tuple[np.dtype, int]]:
        """The dtype of each, and how many elements one of its items serves."""
        terms = [(dtypes.FLOAT16, self.block), *[(dtypes.INT8, self.group)] * bool(self.group)]
        return [(bits.word, bits.per_word) for bits in self.parts] + terms * (1 + self.has_floor)


FORMATS = {
    format.name: format
    for format in (
        Format("Q8_0", 32, 34, (Bits(2, 8, 1, dtypes.INT8),), 0),
        Format("Q4_0", 32, 18, (Bits(2, 4, 16),), 8),
        Format("Q5_0", 32, 22, (Bits(6, 4, 16), Bits(2, 1, 1, dtypes.UINT32)), 16),
        Format("Q4_K", 256, 144, (Bits(16, 4, 32),), 0, 0, 32, 4, has_floor=True),
        Format("Q5_K", 256, 176, (Bits(48, 4, 32), Bits(16, 1, 32)), 0, 0, 32, 4, has_floor=True),
        Format("Q6_K", 256, 210, (Bits(0, 4, 64), Bits(128, 2, 32)), 32, 208, 16, 192),
    )
}


def split_blocks(format: Format, raw: np.ndarray) -> list[np.ndarray]:
    """The planes of blocks as a file has them."""
    blocks = raw.reshape(-1, format.block_bytes)

    def field(start: int, count: int, dtype: np.dtype) -> np.ndarray:
        return np.array(blocks[:, start : start + count * dtype.itemsize]).view(dtype)

    planes = [field(bits.start, format.block // bits.per_word, bits.word) for bits in format.parts]
    planes.append(field(format.scale_start, 1, dtypes.FLOAT16))
    if format.has_floor:
        factors, floor_factors = _six_bit_factors(field(format.factors_start, 12, dtypes.UINT8))
        planes += factors, field(format.scale_start + 2, 1, dtypes.FLOAT16), floor_factors
    elif format.group:
        planes.append(field(format.factors_start, format.block // format.group, dtypes.INT8))
    return [plane.reshape(-1) for plane in planes]


def _six_bit_factors(packed: np.ndarray) -> list[np.ndarray]:
    """Two sets of eight in 12 bytes. The last four of a set lend their top bits to the first four's bytes."""
    first, second, nibbles = np.split(packed, 3, 1)
    sets = (first, nibbles & 15), (second, nibbles >> 4)
    return [np.hstack([own & 63, low | own >> 6 << 4]).view(np.int8) for own, low in sets]


class Dequantise(Primitive):
    """The float32 array that planes stand for. Lowering never stores it for the sake of a later kernel."""

    def infer(self, *planes: ArrayType, format: Format, shape: tuple[int, ...]) -> ArrayType:
        self.require(list(planes) == plane_types(format, shape), f"Expected {format.name}'s planes", *planes)
        return ArrayType(shape, dtypes.FLOAT32)

    def evaluate(self, *planes: np.ndarray, format: Format, shape: tuple[int, ...]) -> np.ndarray:
        codes: Any = 0
        place = 0
        for bits, words in zip(format.parts, planes):
            if bits.per_word > 1:
                shifts = np.arange(bits.per_word, dtype=bits.word)[:, None] * bits.count
                words = words.reshape(-1, 1, bits.run) >> shifts & (1 << bits.count) - 1
            codes = codes | words.reshape(-1).astype(np.int8) << place
            place += bits.count
        groups = (-1, format.block // (format.group or format.block), format.group or format.block)

        def term(scale: np.ndarray, *factors: np.ndarray) -> np.ndarray:
            wide = scale.astype(np.float32).reshape(-1, 1, 1)
            return wide * factors[0].reshape(*groups[:2], 1) if factors else wide

        terms = planes[len(format.parts) :]
        elements = term(*terms[:2]) * (codes - format.zero).reshape(groups)
        return (elements - term(*terms[2:]) if format.has_floor else elements).reshape(shape)


DEQUANTISE = Dequantise("dequantise", internal=True)


def plane_types(format: Format, shape: Sequence[Any]) -> list[ArrayType]:
    return [ArrayType((math.prod(shape) // served,), dtype) for dtype, served in format.planes]


def with_packed_inputs(graph: Graph, formats: Sequence[Format | None]) -> Graph:
    """`graph`, taking the planes of each input that has a format in its place."""
    builder = GraphBuilder()
    inputs: list[Value] = []
    arguments = []
    for type, format in zip(graph.input_types, formats, strict=True):
        if format is not None and not isinstance(type.size, int):
            raise ValueError(
                f"A quantised array cannot have a dynamic axis, as this {format.name} {type} does. "
                "Give None for it in dynamic_axes."
            )
        given = list(map(Value, [type] if format is None else plane_types(format, type.shape)))
        inputs += given
        arguments += (
            given if format is None else [builder.emit(DEQUANTISE, *given, format=format, shape=type.shape)]
        )
    return builder.finish(inputs, builder.inline(graph, arguments))

"""Quantised arrays. Tracing sees float32; only the graph that is about to run learns of their planes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zyxf.core.array import ConcreteArray
from zyxf.graph import dtypes
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.nodes import NAME, Graph
from zyxf.graph.quantised import (
    DEQUANTISE,
    FORMATS,
    Format,
    join_blocks,
    plane_types,
    split_blocks,
    with_packed_inputs,
)
from zyxf.graph.types import ArrayType
from zyxf.runtime.device import Buffer, Device

# For each operand its format, or None if it is not packed.
Formats = tuple[Format | None, ...]


class PackedArray(ConcreteArray):
    """A float32 array that is stored in one of GGUF's block formats."""

    __slots__ = ("_blocks", "_planes", "format")

    def __init__(
        self,
        format: Format,
        shape: tuple[int, ...],
        contents: np.ndarray | Sequence[ConcreteArray],
        committed: Device | None = None,
    ) -> None:
        """`contents` are its planes, or the bytes of its blocks, which are not read until they are needed."""
        super().__init__(ArrayType(shape, dtypes.FLOAT32), None, None, committed)
        self.format = format
        self._blocks = contents if isinstance(contents, np.ndarray) else None
        self._planes = () if isinstance(contents, np.ndarray) else tuple(contents)

    @property
    def planes(self) -> tuple[ConcreteArray, ...]:
        if (blocks := self._blocks) is not None:
            types = plane_types(self.format, self.shape)
            self._planes = tuple(map(ConcreteArray, types, split_blocks(self.format, blocks)))
            self._blocks = None
        if not self._planes:
            self._live_buffer()
        return self._planes

    def blocks(self) -> np.ndarray:
        """The bytes that a GGUF file would have."""
        if (blocks := self._blocks) is not None:
            return blocks
        return join_blocks(self.format, [plane.read() for plane in self.planes])

    @property
    def nbytes(self) -> int:
        """As it is stored."""
        return sum(math.prod(self.shape) // served * dtype.itemsize for dtype, served in self.format.planes)

    @property
    def device(self) -> Device:
        return self._planes[0].device if self._planes and not self.committed else super().device

    def read(self) -> np.ndarray:
        planes = [plane.read() for plane in self.planes]
        return evaluate_primitive(DEQUANTISE, planes, {"format": self.format, "shape": self.shape})[0]

    def buffer_on(self, device: Device) -> Buffer:
        """A decoded copy, for what cannot take planes."""
        return device.upload(self.read())

    def block_until_ready(self) -> PackedArray:
        if self._blocks is None:
            self.planes[0].block_until_ready()
        return self

    def _discard(self, why: str) -> None:
        self._blocks, self._planes = None, ()
        super()._discard(why)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.format.name, self.shape, self.planes)


def _unpickle(name: str, shape: tuple[int, ...], planes: Sequence[ConcreteArray]) -> PackedArray:
    return PackedArray(FORMATS[name], shape, planes)


def formats_of(operands: Sequence[Any]) -> Formats | None:
    """None if no operand is packed."""
    if PackedArray not in map(type, operands):
        return None
    return tuple([operand.format if type(operand) is PackedArray else None for operand in operands])


def as_planes(operands: Sequence[Any]) -> list[Any]:
    """`operands`, with the planes of each packed one in its place."""
    flat: list[Any] = []
    for operand in operands:
        if type(operand) is PackedArray:
            flat += operand._planes or operand.planes
        else:
            flat.append(operand)
    return flat


def taking_planes(graph: Graph, formats: Formats, donated: frozenset[int]) -> tuple[Graph, frozenset[int]]:
    """The graph that takes `as_planes` of its operands, and the places there of those that are donated.

    No result is packed, so a packed operand has nothing to be donated to.
    """
    key = tuple([format and format.name for format in formats]), donated
    if key not in graph.derived:
        places, place = [], 0
        for position, format in enumerate(formats):
            places += [place] * (format is None and position in donated)
            place += 1 if format is None else len(format.planes)
        graph.derived[key] = with_packed_inputs(graph, formats), frozenset(places)
        graph.derived[key][0].derived[NAME] = graph.derived.get(NAME, "a graph")
    return graph.derived[key]

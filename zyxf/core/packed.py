"""Quantised arrays. Tracing sees float32; only the graph that is about to run learns that they are packed."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from zyxf.core.array import ConcreteArray
from zyxf.graph import dtypes
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.nodes import Graph
from zyxf.graph.quantised import DEQUANTISE, FORMATS, Format, with_packed_inputs
from zyxf.graph.repacking import blocks_to_words, words_to_blocks
from zyxf.graph.types import ArrayType
from zyxf.runtime.interface.device import Buffer, Device
from zyxf.runtime.process.aligned import aligned_empty

# For each operand the name of its format, or None if it is not packed.
Formats = tuple[str | None, ...]
_packing_of = operator.attrgetter("_packing")


class PackedArray(ConcreteArray):
    """A float32 array in one of GGUF's block formats. Its buffer holds words, and `_read` decodes them."""

    __slots__ = ("_packing", "_source")
    _packing: str

    def __init__(
        self,
        format: Format,
        shape: tuple[int, ...],
        contents: np.ndarray | Buffer,
        committed: Device | None = None,
    ) -> None:
        """`contents` are its words, or a file's bytes, which are not read until they are needed."""
        buffer = contents if isinstance(contents, Buffer) else None
        super().__init__(ArrayType(shape, dtypes.FLOAT32), None, buffer, committed)
        self._packing = format.name
        self._source = None if isinstance(contents, Buffer) else contents

    @property
    def _format(self) -> Format:
        return FORMATS[self._packing]

    @property
    def nbytes(self) -> Any:
        """The bytes that it takes when packed, not as float32."""
        return self._format.stored_type(self.shape).nbytes

    def _words(self) -> np.ndarray:
        source, shape = self._source, (self.nbytes // 4,)
        if source is None:
            return self._live_buffer().read(shape, dtypes.INT32)
        if source.dtype == dtypes.INT32:
            return source
        blocks_to_words(self._format, source, words := aligned_empty(shape, dtypes.INT32))
        return words

    def _blocks(self) -> np.ndarray:
        """The bytes that a GGUF file would have."""
        source = self._source
        if source is not None and source.dtype == dtypes.UINT8:
            return source
        return words_to_blocks(self._format, self._words(), self.size)

    def _read(self) -> np.ndarray:
        return evaluate_primitive(DEQUANTISE, [self._words()], {"format": self._format, "shape": self.shape})[
            0
        ]

    def _buffer_on(self, device: Device) -> Buffer:
        buffer = self._buffer
        if buffer is None or buffer.device is not device:
            buffer = self._buffer = device.upload(self._words())
            self._source = None
        return buffer

    def block_until_ready(self) -> PackedArray:
        if self._source is None:
            super().block_until_ready()
        return self

    def _discard(self, why: Any) -> None:
        self._source = None
        super()._discard(why)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._packing, self.shape, self._words())


def _unpickle(name: str, shape: tuple[int, ...], words: np.ndarray) -> PackedArray:
    return PackedArray(FORMATS[name], shape, words.copy())


def formats_of(operands: Sequence[Any]) -> Formats | None:
    """The quantisation format of each operand, or None if no operand is quantised."""
    formats = tuple(map(_packing_of, operands))
    return formats if any(formats) else None


def taking_words(graph: Graph, formats: Formats, donated: frozenset[int]) -> tuple[Graph, frozenset[int]]:
    """The graph for packed operands, and those that are still donated: no result is packed."""
    known = graph.derived.get((formats, donated))
    if known is None:
        packed = with_packed_inputs(graph, formats)
        known = graph.derived[formats, donated] = packed, frozenset(at for at in donated if not formats[at])
    return known

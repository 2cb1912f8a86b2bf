"""What a CPU's and a GPU's thin products share: the snippets that fetch their rows and their matrices."""

import itertools
from typing import Any

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph.nodes import Value, producers_of
from zyxf.graph.quantised import DEQUANTISE
from zyxf.lower.analysis.access import Element, word_elements
from zyxf.lower.analysis.decoding import decode
from zyxf.lower.analysis.elemental import ElementalEmitter
from zyxf.lower.analysis.rounding import before_steps
from zyxf.lower.analysis.thin_matmul import THIN_MATMUL, matrices_of
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Indices, Variable
from zyxf.lower.ir.instructions import Buffer, Register, Snippet, first_load
from zyxf.lower.kernels.writer import KernelWriter

_CODES_IN_A_WORD = 8


class ThinMatmul:
    def __init__(self, writer: KernelWriter) -> None:
        self.writer, self.anchors = writer, writer.fusion.anchors
        params = THIN_MATMUL.params(self.anchors[0])
        self.prologue, self.reading, self.splits = params["prologue"], params["reading"], params["splits"]
        (self.rows,) = self.prologue.outputs
        self.m, self.k = map(dims.fixed, self.rows.type.shape)
        self.extents = [dims.fixed(matrix.type.shape[1]) for matrix in matrices_of(self.anchors[0])]
        self.totals = [node for node in self.prologue.nodes if node.primitive is array_ops.REDUCE]
        self.element = (
            dtypes.storage(self.rows.type.dtype) if self.reading.on_tensor_cores else dtypes.FLOAT32
        )

    def parts(self) -> list[list[tuple[str, Value]]]:
        """For each run of the result's columns, its matrix and that of a twin, with the templates' names."""
        return [list(zip("bc", part)) for part in zip(*map(matrices_of, self.anchors))]

    def layout(self, span: int) -> dict[str, Any]:
        """For `thin_parts.j2`. Each part has its own tiles, of `span` columns."""
        tiles = (-(-extent // span) for extent in self.extents)
        return {
            **{"m": self.m, "k": self.k, "extents": self.extents, "split_k": self.splits, "span": span},
            "tile_starts": [0, *itertools.accumulate(tiles)],
            "column_starts": [0, *itertools.accumulate(self.extents)],
        }

    def fetching(
        self, matrix: Value, place: Indices, into: Buffer, slot: Index, lane: Variable
    ) -> dict[str, Any]:
        writer, elemental = self.writer, self.writer.elemental("right operand")

        def decoded(element: Element) -> Register | None:
            node = writer.fusion.producers.get(element.value)
            if node is None or node.primitive is not DEQUANTISE or self.reading.width < _CODES_IN_A_WORD:
                return None
            words = list(map(elemental.element, word_elements(node, element.indices)))
            return decode(elemental.emitter, node, element.indices, words, writer.index("zero", 2))

        elemental.intercept = decoded
        elemental.write(into, slot, elemental.at(matrix, place))
        fetch = writer.finish(elemental.emitter.snippet, lane)
        return {"name": into.name, "fetch": fetch, "first_load": first_load(fetch)}

    def of_prologue(self, value: Value, name: str, size: int, width: int) -> Snippet:
        """Computes a vector of `value`, which has the rows' size. It reads the template's `totals`."""
        writer, lane = self.writer, ix.counter("lane", width)
        outer, sources = (
            writer.elemental("left operand"),
            dict(zip(self.prologue.inputs, self.anchors[0].operands)),
        )
        totals, numbers = Buffer("totals", dtypes.FLOAT32, len(self.totals), "register"), self.totals
        inner = ElementalEmitter(
            producers_of(self.prologue.nodes), writer.buffer_of, outer.emitter, before_steps(self.prologue)
        )

        def given(element: Element) -> Register | None:
            if element.value in sources:
                return outer.element(element._replace(value=sources[element.value]))
            node = inner.producers[element.value]
            return (
                outer.read(totals, ix.constant(numbers.index(node)), totals.dtype)
                if node in numbers
                else None
            )

        inner.intercept = given
        depth = writer.index("inner", self.k // width) * width + ix.of(lane)
        number = inner.at_position(value, writer.index("row", self.m) * self.k + depth)
        inner.write(
            Buffer(name, self.element, size, "register"), writer.index("slot", size) + ix.of(lane), number
        )
        return writer.finish(inner.emitter.snippet, lane)

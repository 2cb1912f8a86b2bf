"""The primitive that an associative scan is lowered to."""

from collections.abc import Sequence
from typing import TypedDict

from zyxf.graph.nodes import Graph, Primitive
from zyxf.graph.types import ArrayType


class ScanChunksParams(TypedDict):
    combine: Graph
    axis: int
    reverse: bool
    chunk: int
    gives_totals: bool


class ScanChunks(Primitive[ScanChunksParams]):
    """Combines the elements of each chunk in turn, counting the chunks in the order of the scan.

    If it `gives_totals`, the results have those of each chunk but the last. Otherwise they have the running
    totals, and unless there is one chunk, the running totals of the chunks follow the arrays as operands.
    """

    several_results = has_subgraphs = True

    def infer(
        self, *operands: ArrayType, combine: Graph, axis: int, reverse: bool, chunk: int, gives_totals: bool
    ) -> Sequence[ArrayType]:
        arrays = operands[: len(combine.outputs)]
        length = (arrays[0].shape[axis] - 1) // chunk if gives_totals else arrays[0].shape[axis]
        return [x.with_shape((*x.shape[:axis], length, *x.shape[axis + 1 :])) for x in arrays]


SCAN_CHUNKS = ScanChunks("scan_chunks", internal=True)

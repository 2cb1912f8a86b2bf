"""Lowers an associative scan to two passes over chunks, which compute the elements and store only results."""

from collections.abc import Sequence

from zyxf.graph import dims
from zyxf.graph.associative import ASSOCIATIVE_SCAN
from zyxf.graph.nodes import Node, Value
from zyxf.lower.analysis.scan_chunks import SCAN_CHUNKS, ScanChunksParams
from zyxf.lower.rewrite.inlining import Inliner

# So few steps in turn round about as little as a tree does. The last level may have twice as many.
_CHUNK = 32


def lower_associative_scan(graph: Inliner, node: Node, arrays: Sequence[Value]) -> Sequence[Value]:
    params = ASSOCIATIVE_SCAN.params(node)
    combine, axis = Inliner().rebuild(params["combine"]), params["axis"]

    def scanned(arrays: Sequence[Value], reverse: bool) -> Sequence[Value]:
        length = dims.fixed(arrays[0].type.shape[axis])
        chunk = _CHUNK if length > 2 * _CHUNK else length
        running = ScanChunksParams(
            combine=combine, axis=axis, reverse=reverse, chunk=chunk, gives_totals=False
        )
        if chunk == length:
            return graph.add(SCAN_CHUNKS, arrays, running)
        totals = graph.add(SCAN_CHUNKS, arrays, {**running, "gives_totals": True})
        return graph.add(SCAN_CHUNKS, [*arrays, *scanned(totals, False)], running)

    return scanned(arrays, params["reverse"])

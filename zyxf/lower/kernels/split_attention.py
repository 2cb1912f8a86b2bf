"""The kernel in which each group attends to one chunk of the keys."""

import math
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.split_attention import SPLIT_ATTENTION, THREADS_PER_KEY
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import Buffer, Snippet, first_load
from zyxf.lower.kernels.gpu.attention import ScoreFunction
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step
from zyxf.lower.rewrite.packing import copy_width

_RESULTS = ("weighted values of each chunk", "peak score of each chunk", "total weight of each chunk")
# Below this many elements of the cache, a second core would wake too late.
_LEAST_SHARED_ELEMENTS = 2**18


def write_split_attention(writer: KernelWriter) -> list[Step]:
    (node,), target = writer.fusion.anchors, writer.target
    params, (q, k, v, start, end, *extras) = SPLIT_ATTENTION.params(node), node.operands
    *batch_shape, queries, _ = q.type.shape
    keys, chunks, sharing = k.type.shape[-2], node.results[0].type.shape[0], params["sharing"]
    caches, rows = dims.product(batch_shape) // sharing, dims.fixed(queries) * sharing
    cache, key = writer.index("cache", caches), writer.index("key", keys)
    row = cache * rows + writer.index("row", rows)
    query, head = ix.unflatten(row, q.type.shape[:-1]), ix.unflatten(cache * sharing, tuple(batch_shape))

    def fetching(x: Value, leading: tuple[Index, ...], role: str, width: int) -> dict[str, Any]:
        """Puts one vector of features in the template's `fetched`."""
        features, lane, elemental = (
            dims.fixed(x.type.shape[-1]),
            ix.counter("lane", width),
            writer.elemental(role),
        )
        number = elemental.at(x, (*leading, writer.index("vector", features // width) * width + ix.of(lane)))
        elemental.write(Buffer("fetched", dtypes.FLOAT32, width, "register"), ix.of(lane), number)
        fetch = writer.finish(elemental.emitter.snippet, lane)
        return {
            "features": features,
            "width": width,
            "vectors": features // width,
            "fetch": fetch,
            "first_load": first_load(fetch),
        }

    def streaming(x: Value, role: str) -> dict[str, Any]:
        widest = copy_width(x.type.dtype) if target.is_gpu else max(target.vector_width, 4)
        return fetching(x, (*head, key), role, math.gcd(widest, dims.fixed(x.type.shape[-1])))

    def storing(result: Value, role: str) -> Snippet:
        features, elemental = dims.product(result.type.shape[q.type.ndim :]), writer.elemental()
        position = (writer.index("part", chunks) * caches * rows + row) * features + writer.index(
            "feature", features
        )
        finished = elemental.read(Buffer("finished", dtypes.FLOAT32, 1, "register"), ix.ZERO, dtypes.FLOAT32)
        elemental.write(writer.buffer_of(result, role), position, finished)
        return writer.finish(elemental.emitter.snippet)

    bounding, bounds = (
        writer.elemental("range of unmasked keys"),
        Buffer("bounds", dtypes.INT32, 2, "register"),
    )
    for number, bound in enumerate((start, end)):
        bounding.write(bounds, ix.constant(number), bounding.at(bound, query))
    blocks = dims.ceil_div(rows, params["rows"])
    launch = writer.launch(
        "attention_chunks" if target.is_gpu else "attention_chunks_vectors",
        caches * chunks * blocks,
        params["group_size"],
        kind="attention_chunks",
        is_small=dims.estimate((k.type.size + v.type.size) // sharing) < _LEAST_SHARED_ELEMENTS,
        bound=writer.finish(bounding.emitter.snippet),
        q=fetching(q, query, "queries", 1),
        k=streaming(k, "keys"),
        v=streaming(v, "values"),
        score=ScoreFunction(writer, params["score"], "score", extras, (*query, key), {}).write(),
        stores=list(map(storing, node.results, _RESULTS)),
        **{"caches": caches, "keys": keys, "chunk": params["chunk"], "chunks": chunks},
        **{"all_rows": rows, "rows": params["rows"], "blocks": blocks, "threads_per_key": THREADS_PER_KEY},
        inf=math.inf,
        resident_groups=writer.choose(
            "groups", (768 if params["rows"] <= 4 else 384) // params["group_size"], [2, 3, 4, 5]
        ),
        most_held=writer.choose("held", 2, [4, 8]),
        key_unroll=writer.choose("key_unroll", 2, [1, 4]),
        unroll=writer.choose("unroll", 4, [8, 16]),
    )
    return [launch]

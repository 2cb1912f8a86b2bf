"""The kernel in which each group attends to one chunk of the keys."""

import math
from typing import Any, NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.split_attention import SPLIT_ATTENTION, THREADS_PER_KEY
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Indices
from zyxf.lower.ir.instructions import Buffer, Load, Snippet, first_load
from zyxf.lower.kernels.gpu.attention import ScoreFunction
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step
from zyxf.lower.rewrite.packing import copy_width

_RESULTS = ("weighted values of each chunk", "peak score of each chunk", "total weight of each chunk")
# Below this many elements of the cache, a second core would wake too late.
_LEAST_SHARED_ELEMENTS = 2**18


class Tokens(NamedTuple):
    """Queries, keys or values. `fetch` puts a `vector` of a token's features in the template's `fetched`."""

    features: int
    width: int
    fetch: Snippet
    first_load: Load | None

    @property
    def vectors(self) -> int:
        return self.features // self.width


def write_split_attention(writer: KernelWriter) -> list[Step]:
    return [_Chunks(writer).launch()]


class _Chunks:
    def __init__(self, writer: KernelWriter) -> None:
        self.writer, self.target = writer, writer.target
        (self.node,) = writer.fusion.anchors
        self.params = SPLIT_ATTENTION.params(self.node)
        q, k = (operand.type.shape for operand in self.node.operands[:2])
        sharing, self.keys, self.chunks = self.params["sharing"], k[-2], self.node.results[0].type.shape[0]
        self.caches, self.rows = dims.product(q[:-2]) // sharing, dims.fixed(q[-2]) * sharing
        cache, self.key = writer.index("cache", self.caches), writer.counter("key", self.keys)
        self.row = cache * self.rows + writer.index("row", self.rows)
        self.query, self.head = ix.unflatten(self.row, q[:-1]), ix.unflatten(cache * sharing, q[:-2])

    def _tokens(self, x: Value, token: Indices, role: str, widest: int) -> Tokens:
        writer, features = self.writer, dims.fixed(x.type.shape[-1])
        width, elemental = math.gcd(widest, features), writer.elemental(role)
        lane, vector = ix.counter("lane", width), writer.counter("vector", features // width)
        number = elemental.at(x, (*token, ix.of(vector) * width + ix.of(lane)))
        elemental.write(Buffer("fetched", dtypes.FLOAT32, width, "register"), ix.of(lane), number)
        fetch = writer.finish(elemental.emitter.snippet, lane)
        return Tokens(features, width, fetch, first_load(fetch))

    def _cached(self, x: Value, role: str) -> Tokens:
        widest = copy_width(x.type.dtype) if self.target.is_gpu else max(self.target.vector_width, 4)
        return self._tokens(x, (*self.head, ix.of(self.key)), role, widest)

    def _storing(self, result: Value, role: str) -> Snippet:
        writer, features = self.writer, dims.product(result.type.shape[len(self.query) + 1 :])
        row, elemental = (
            writer.index("part", self.chunks) * self.caches * self.rows + self.row,
            writer.elemental(),
        )
        finished = elemental.read(Buffer("finished", dtypes.FLOAT32, 1, "register"), ix.ZERO, dtypes.FLOAT32)
        elemental.write(
            writer.buffer_of(result, role), row * features + writer.index("feature", features), finished
        )
        return writer.finish(elemental.emitter.snippet)

    def _bounding(self) -> Snippet:
        elemental, bounds = self.writer.elemental("range of unmasked keys"), self.node.operands[3:5]
        for number, bound in enumerate(bounds):
            place = Buffer("bounds", dtypes.INT32, len(bounds), "register"), ix.constant(number)
            elemental.write(*place, elemental.at(bound, self.query))
        return self.writer.finish(elemental.emitter.snippet)

    def _for_a_gpu(self) -> dict[str, Any]:
        # While some groups are between their phases, the others keep memory busy. So few registers are best.
        choose, threads = self.writer.choose, 768 if self.params["rows"] <= 4 else 384
        return {
            "threads_per_key": THREADS_PER_KEY,
            "resident_groups": choose("groups", threads // self.params["group_size"], [2, 3, 4, 5]),
            "most_held": choose("held", 2, [4, 8]),
            "key_unroll": choose("key_unroll", 2, [1, 4]),
            "unroll": choose("unroll", 4, [8, 16]),
        }

    def launch(self) -> Step:
        writer, params, (q, k, v, _, _, *extras) = self.writer, self.params, self.node.operands
        blocks, place = dims.ceil_div(self.rows, params["rows"]), (*self.query, ix.of(self.key))
        groups, keys, values = (
            self.caches * self.chunks * blocks,
            self._cached(k, "keys"),
            self._cached(v, "values"),
        )
        return writer.launch(
            "attention_chunks" if self.target.is_gpu else "attention_chunks_vectors",
            groups,
            params["group_size"],
            kind="attention_chunks",
            is_small=dims.estimate((k.type.size + v.type.size) // params["sharing"]) < _LEAST_SHARED_ELEMENTS,
            bound=self._bounding(),
            score=ScoreFunction(writer, params["score"], "score", extras, place, {}).write(),
            stores=list(map(self._storing, self.node.results, _RESULTS)),
            **{"q": self._tokens(q, self.query, "queries", 1), "k": keys, "v": values, "inf": math.inf},
            **{"caches": self.caches, "keys": self.keys, "chunk": params["chunk"], "chunks": self.chunks},
            **{"all_rows": self.rows, "rows": params["rows"], "blocks": blocks},
            **(self._for_a_gpu() if self.target.is_gpu else {}),
        )

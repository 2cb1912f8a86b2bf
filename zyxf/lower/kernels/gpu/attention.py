"""The three kernels of flash attention: its output, its queries' gradient, and its keys' and values'."""

from collections.abc import Mapping, Sequence
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.nodes import Graph, Value
from zyxf.lower.analysis.elemental import ElementalEmitter
from zyxf.lower.analysis.primitives import ATTENTION_PASS, tables_of
from zyxf.lower.analysis.rounding import before_steps
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Indices
from zyxf.lower.ir.instructions import Buffer, Register, Snippet
from zyxf.lower.ir.matrices import PTX_TYPES
from zyxf.lower.kernels.nvidia.k_tiles import Source, source_of
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.legalise.attention import PORTABLE_GROUP, STREAMED_TOKENS
from zyxf.lower.plan.steps import Step
from zyxf.lower.target import WGMMA

# For each role of a kernel: a word for its name, and what its header calls its results.
_RESULTS = {
    "output": ("forward", ("attention", "peak score of each query", "total weight of each query")),
    "queries": ("backward_queries", ("gradient of the queries",)),
    "keys": ("backward_keys", ("gradient of the keys", "gradient of the values")),
}
_MATRICES = {"q": "queries", "k": "keys", "v": "values", "cotangent": "gradient of the output"}
_TABLES = ("ranges of unmasked tiles", "the softmax's statistics")


def write_attention(writer: KernelWriter) -> list[Step]:
    (node,) = writer.fusion.anchors
    params = ATTENTION_PASS.params(node)
    role, tables = params["role"], node.operands[: tables_of(node)]
    cotangents = node.operands[len(tables) : 2 * len(tables) - 1]
    q, k, v, *extras = node.operands[len(tables) + len(cotangents) :]
    *batch_shape, queries, key_features = q.type.shape
    keys, value_features = v.type.shape[-2:]
    batches = dims.product(batch_shape)
    batch_index = writer.index("batch", batches)
    batch = ix.unflatten(batch_index, tuple(batch_shape))
    place = (*batch, writer.index("query", queries), writer.index("key", keys))

    word, result_roles = _RESULTS[role]

    def functions(is_clear: bool) -> dict[str, Snippet]:
        known = dict([params["condition"]] if is_clear and params["condition"] else [])
        graphs = {"score": params["score"], "slope": params.get("slope")}
        return {
            name: ScoreFunction(writer, graph, name, extras, place, known).write()
            for name, graph in graphs.items()
            if graph is not None
        }

    own_tokens = keys if role == "keys" else queries

    def storing(number: int) -> Snippet:
        """Writes two neighbouring features of a result, or one number for a query."""
        result, elemental = node.results[number], writer.elemental()
        features = result.type.shape[-1] if result.type.ndim == q.type.ndim else 1
        lane = ix.counter("lane", 1 if features == 1 else 2)
        feature = writer.index("pair", dims.ceil_div(features, 2)) * 2 + ix.of(lane)
        position = (batch_index * own_tokens + writer.index("token", own_tokens)) * features + feature
        finished = elemental.read(
            Buffer("finished", dtypes.FLOAT32, 2, "register"), ix.of(lane), dtypes.FLOAT32
        )
        elemental.write(writer.buffer_of(result, result_roles[number]), position, finished)
        return writer.finish(elemental.emitter.snippet, lane)

    own, matrices = params["own"], dict(zip(_MATRICES, (q, k, v, *cotangents)))
    tiles = dims.ceil_div(own_tokens, own)
    sizes = {"queries": queries, "keys": keys, "key_features": key_features, "value_features": value_features}
    context: dict[str, Any] = {
        "role": role,
        "batches": batches,
        "table_rows": dims.round_up(queries, STREAMED_TOKENS),
        "tables": list(map(writer.buffer_of, tables, _TABLES)),
        "variants": [functions(True), functions(False)] if params["condition"] else [functions(False)],
        "stores": [storing(number) for number in range(len(node.results))],
        **{"shape": sizes, "tiles": tiles, "own": own, "streamed": STREAMED_TOKENS},
    }
    if params["template"] == "flash_attention_portable":
        sources = {
            name: _as_floats(writer, value, batch, _MATRICES[name]) for name, value in matrices.items()
        }
        context |= {"sources": sources, "needs_registers": True, "kind": f"flash_attention_{word}_portable"}
        return [writer.launch("flash_attention_portable", batches * tiles, PORTABLE_GROUP, **context)]
    staging, element = params["staging"], dtypes.storage(v.type.dtype)
    context |= {
        "unit": "wgmma" if writer.target.matrix_unit == WGMMA and element != dtypes.FLOAT32 else "mma",
        "element_dtype": element,
        "operand_type": PTX_TYPES[element],
        "sources": {
            name: source_of(writer, value, batch, True, _MATRICES[name]) for name, value in matrices.items()
        },
        "staging": staging,
        "resident_groups": params["resident_groups"],
    }
    return [
        writer.launch(
            "flash_attention",
            batches * tiles,
            2 * own,
            kind=f"flash_attention_{word}_{context['unit']}",
            dynamic_local_bytes=staging.local_bytes,
            **context,
        )
    ]


def _as_floats(writer: KernelWriter, value: Value, batch: Indices, role: str) -> Source:
    """Fetches four features of a token."""
    line, vector = (
        writer.counter("line", value.type.shape[-2]),
        writer.counter("vector", value.type.shape[-1] // 4),
    )
    elemental, lane = writer.elemental(role), ix.counter("lane", 4)
    feature = elemental.at(value, (*batch, ix.of(line), ix.of(vector) * 4 + ix.of(lane)))
    elemental.write(Buffer("fetched", dtypes.FLOAT32, 4, "register"), ix.of(lane), feature)
    return Source(line, vector, writer.finish(elemental.emitter.snippet, lane), None)


class ScoreFunction:
    """A graph at one score. It reads the template's `raw`, and a slope reads its `change` too."""

    def __init__(
        self,
        writer: KernelWriter,
        graph: Graph,
        name: str,
        extras: Sequence[Value],
        place: Indices,
        known: Mapping[int, bool],
    ) -> None:
        """`known` has the extras, by number, that are the same throughout the tile."""
        self.writer, self.graph, self.name, self.place = writer, graph, name, place
        raw, *others = graph.inputs
        self.held = {raw: "raw", **dict.fromkeys(others[len(extras) :], "change")}
        self.extras = dict(zip(others, extras))
        self.known = {others[number]: value for number, value in known.items()}
        self.outer = writer.elemental("for the scores")
        producers = {result: node for node in graph.nodes for result in node.results}
        self.inner = ElementalEmitter(producers, writer.buffer_of, self.outer.emitter, before_steps(graph))
        self.inner.intercept = lambda element: self._given(element.value) or self._quicker(element.value)

    def write(self) -> Snippet:
        self.inner.write(_scalar(self.name), ix.ZERO, self.inner.at(self.graph.outputs[0], ()))
        return self.writer.finish(self.inner.emitter.snippet)

    def _given(self, value: Value) -> Register | None:
        if value in self.held:
            return self.outer.read(_scalar(self.held[value]), ix.ZERO, dtypes.FLOAT32)
        if value in self.known:
            return self.outer.emitter.constant(self.known[value], dtypes.BOOL)
        return self.outer.at(self.extras[value], self.place) if value in self.extras else None

    def _quicker(self, value: Value) -> Register | None:
        elemental, node = self.inner, self.inner.producers[value]
        if not node.operands or not dtypes.is_float(node.operands[0].type.dtype):
            return None
        # No score is ever stored, so none is rounded to be widened. The template rounds a slope itself.
        is_final = self.name == "slope" and value is self.graph.outputs[0]
        if node.primitive is prim.CAST and (value.type.dtype == dtypes.FLOAT32 or is_final):
            return elemental.emitter.cast(elemental.at(node.operands[0], ()), dtypes.FLOAT32)
        if node.primitive is scalar.DIV and node.operands[1] in self.extras:
            # A scale's reciprocal is taken once. Its rounding is lost in that of the weights.
            x, scale = (elemental.at(operand, ()) for operand in node.operands)
            reciprocal = elemental.combine(scalar.DIV, elemental.emitter.constant(1, scale.type.dtype), scale)
            return elemental.combine(scalar.MUL, x, reciprocal)
        return None


def _scalar(name: str) -> Buffer:
    return Buffer(name, dtypes.FLOAT32, 1, "register")

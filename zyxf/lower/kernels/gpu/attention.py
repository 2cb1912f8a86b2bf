"""The kernels of flash attention: one for its output, and up to three for its gradients."""

from collections.abc import Mapping, Sequence
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Graph, Value
from zyxf.lower.analysis.elemental import ElementalEmitter
from zyxf.lower.analysis.primitives import ATTENTION_PASS, tables_of
from zyxf.lower.analysis.rounding import before_steps
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Indices
from zyxf.lower.ir.instructions import Buffer, Load, Register, Snippet, Type
from zyxf.lower.ir.matrices import PTX_TYPES
from zyxf.lower.kernels.any.elementwise import Purpose, launch_map
from zyxf.lower.kernels.nvidia.k_tiles import Source, source_of
from zyxf.lower.kernels.nvidia.tensor_maps import map_source
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.legalise.attention.operands import WORD_BITS
from zyxf.lower.legalise.attention.tilings import (
    ALL_GRADIENTS,
    OUTPUT,
    PORTABLE,
    PORTABLE_GROUP,
    STAGED,
    STATISTICS_ROWS,
    TMA,
    Tiling,
    owns_keys,
)
from zyxf.lower.plan.steps import Step
from zyxf.lower.target import WGMMA

_RESULTS = {
    "output": "attention",
    "peak": "peak score of each query",
    "total": "total weight of each query",
    **{name: f"gradient of the {name}" for name in ALL_GRADIENTS},
}
_MATRICES = {"q": "queries", "k": "keys", "v": "values", "cotangent": "gradient of the output"}
_TABLES = ("ranges of unmasked tiles", "the softmax's statistics")


def write_attention(writer: KernelWriter) -> list[Step]:
    return _Pass(writer).steps()


class _Pass:
    def __init__(self, writer: KernelWriter) -> None:
        (node,) = writer.fusion.anchors
        self.writer, self.params = writer, ATTENTION_PASS.params(node)
        self.makes, self.tables = self.params["makes"], node.operands[: tables_of(node)]
        self.tiling: Tiling = self.params["tiling"]
        cotangents = node.operands[len(self.tables) : 2 * len(self.tables) - 1]
        q, k, v, *self.extras = node.operands[len(self.tables) + len(cotangents) :]
        self.matrices = dict(zip(_MATRICES, (q, k, v, *cotangents)))
        names = ("output", "peak", "total") if self.makes == OUTPUT else self.makes
        self.results, self.learned = dict(zip(names, node.results)), node.results[len(names) :]
        *batch_shape, queries, key_features = q.type.shape
        keys, value_features = v.type.shape[-2:]
        self.shape = {
            "queries": queries,
            "keys": keys,
            "key_features": key_features,
            "value_features": value_features,
        }
        self.batches, self.own_tokens = dims.product(batch_shape), keys if owns_keys(self.makes) else queries
        self.has_edge = not dims.divides(self.tiling.streamed, queries if owns_keys(self.makes) else keys)
        self.head = writer.index("batch", self.batches)
        self.batch = ix.unflatten(self.head, tuple(batch_shape))
        self.place = (*self.batch, writer.index("query", queries), writer.index("key", keys))

    def steps(self) -> list[Step]:
        writer, tiling = self.writer, self.tiling
        tiles = dims.ceil_div(self.own_tokens, tiling.own)
        context: dict[str, Any] = {
            "makes": self.makes,
            "batches": self.batches,
            "table_rows": dims.round_up(self.shape["queries"], STATISTICS_ROWS),
            "tables": list(map(writer.buffer_of, self.tables, _TABLES)),
            "clear": self._functions(is_clear=True),
            "general": self._functions(is_clear=False) if self.params["condition"] or self.has_edge else None,
            "has_mask": self.params["condition"] is not None,
            "has_edge": self.has_edge,
            "slope_count": len(slope.outputs) if (slope := self.params["slope"]) else 0,
            "learned": self._storing_learned() if self.learned else None,
            **{"shape": self.shape, "tiles": tiles, "own": tiling.own, "streamed": tiling.streamed},
        }
        part = "" if self.makes == ALL_GRADIENTS else f"_{self.makes[0]}"
        kind = "flash_attention_" + ("forward" if self.makes == OUTPUT else f"backward{part}")
        if tiling.template == PORTABLE:
            sources = {
                name: _as_floats(writer, x, self.batch, _MATRICES[name]) for name, x in self.matrices.items()
            }
            context |= {"sources": sources, "stores": self._stores(2), "needs_registers": True}
            return [
                writer.launch(
                    PORTABLE, self.batches * tiles, PORTABLE_GROUP, kind=f"{kind}_portable", **context
                )
            ]
        element = dtypes.storage(self.matrices["v"].type.dtype)
        unit = "wgmma" if writer.target.matrix_unit == WGMMA and element != dtypes.FLOAT32 else "mma"
        sources = {
            name: source_of(writer, x, self.batch, True, _MATRICES[name]) for name, x in self.matrices.items()
        }
        context |= {
            "unit": unit,
            "element_dtype": element,
            "operand_type": PTX_TYPES[element],
            "tiling": tiling,
            "regions": tiling.regions(self.makes),
            "only_scales": self.params["only_scales"] and writer.target.dialect == "cuda",
            "resident_groups": tiling.resident_groups,
            "dynamic_local_bytes": tiling.local_bytes(self.makes),
        }
        if tiling.template == TMA:
            return self._with_tma(sources, tiles, kind=f"{kind}_tma", **context)
        context |= {"sources": sources, "stores": self._stores(2), "kind": f"{kind}_{unit}"}
        return [writer.launch(STAGED, self.batches * tiles, 2 * tiling.own, **context)]

    def _with_tma(self, sources: Mapping[str, Source], count: Dim, /, **context: Any) -> list[Step]:
        writer, tiling, mappings, copies = self.writer, self.tiling, [], []
        for name, source in sources.items():
            is_own = (name in ("k", "v")) == owns_keys(self.makes)
            lines = tiling.own if is_own else tiling.streamed
            if (mapping := map_source(source, lines)) is None:
                copy, copying = self._copied(name)
                mapping = map_source(copy, lines)
                copies += copying
            assert mapping is not None
            mappings.append(mapping)
        # The count of tickets, and then for each streamed tile how many terms its queries' gradient has had.
        streamed_tiles = dims.ceil_div(self.shape["queries"], tiling.streamed)
        board, clearing = writer.cleared(
            "board", dtypes.UINT32, 1 + self.batches * streamed_tiles * bool(tiling.adders)
        )
        sums = writer.buffer_of(self.results.pop("queries"), _RESULTS["queries"]) if tiling.adders else None
        launch = writer.launch(
            TMA,
            dims.minimum(self.batches * count, writer.target.compute_units),
            2 * tiling.own + WGMMA.threads,
            mapped=[(mapping.buffer, mapping.tensor_map) for mapping in mappings],
            **{"mappings": mappings, "board": board, "sums": sums, "streamed_tiles": streamed_tiles},
            stores=self._stores(8),
            **context,
        )
        return [*copies, clearing, launch]

    def _copied(self, name: str) -> tuple[Source, list[Step]]:
        """A matrix that no tensor map describes, as a plain array, and the launch that fills that."""
        writer, value = self.writer, self.matrices[name]
        *_, tokens, features = shape = value.type.shape
        copy = writer.scratch_array(f"{name}_copy", dtypes.storage(value.type.dtype), shape)
        elemental, point = writer.elemental(_MATRICES[name]), ix.counter("point", value.type.size)
        elemental.write(copy, ix.of(point), elemental.at_position(value, ix.of(point)))
        purpose = Purpose("copy", f"Copies attention's {_MATRICES[name]} to where the TMA can read them.")
        copying = launch_map(writer, elemental.emitter.snippet, point, purpose)
        line, vector = writer.counter("line", tokens), writer.counter("vector", features // 8)
        position = (self.head * tokens + ix.of(line)) * features + ix.of(vector) * 8
        load = Load(Register(Type(copy.dtype, 8)), copy, position, ())
        return Source(line, vector, (load,), load), copying

    def _functions(self, is_clear: bool) -> dict[str, Snippet]:
        condition = self.params["condition"]
        known = dict([condition] if is_clear and condition else [])
        place, side = list(self.place), -2 if owns_keys(self.makes) else -1
        tokens = self.shape["queries" if owns_keys(self.makes) else "keys"]
        if self.params["dropout"] and (is_clear or not self.has_edge) and dims.provably_le(WORD_BITS, tokens):
            # In a whole tile, the compiler can then see which scores share a word of dropout's bits.
            word, bit = self.writer.index("word", tokens // WORD_BITS), self.writer.index("bit", WORD_BITS)
            place[side] = word * WORD_BITS + bit
        graphs = {
            "score": self.params["score"],
            "slope": self.params["slope"],
            "dropout": self.params["dropout"],
        }
        return {
            name: ScoreFunction(self.writer, graph, name, self.extras, tuple(place), known).write()
            for name, graph in graphs.items()
            if graph is not None
        }

    def _stores(self, width: int) -> dict[str, Snippet]:
        return {name: self._storing(name, result, width) for name, result in self.results.items()}

    def _storing(self, name: str, result: Value, width: int) -> Snippet:
        """Writes `width` neighbouring features of a result, or one number for a query."""
        writer, elemental = self.writer, self.writer.elemental()
        token, is_matrix = writer.index("token", self.own_tokens), name in self.makes
        lane = ix.counter("lane", width if is_matrix else 1)
        position = self.head * self.own_tokens + token
        if is_matrix:
            *_, heads, features = result.type.shape
            feature = writer.index("run", features // width) * width + ix.of(lane)
            position = ix.flatten((self.head // heads, token, self.head % heads, feature), result.type.shape)
        buffer = writer.buffer_of(result, _RESULTS[name])
        # The TMA's template has rounded its matrices already.
        dtype = buffer.dtype if self.tiling.template == TMA else dtypes.FLOAT32
        finished = elemental.emitter.load(Buffer("finished", dtype, width, "register"), ix.of(lane))
        elemental.write(buffer, position, finished)
        return writer.finish(elemental.emitter.snippet, lane)

    def _storing_learned(self) -> Snippet:
        """Writes the learned extras' gradients at one score."""
        elemental, slopes = self.writer.elemental(), _registers("slope", 1 + len(self.learned))
        for number, result in enumerate(self.learned, 1):
            buffer = self.writer.buffer_of(result, "gradient of a term of the scores")
            slope = elemental.read(slopes, ix.constant(number), dtypes.FLOAT32)
            elemental.write(buffer, ix.flatten(self.place, result.type.shape), slope)
        return self.writer.finish(elemental.emitter.snippet)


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
    """A graph at one score. It reads the template's `raw`, and a slope reads its `change` too.

    Dropout is taken at a weight of 1, which gives its factor.
    """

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
        if name == "dropout":
            self.held, self.known = {}, {raw: True}
        self.outer = writer.elemental("for the scores")
        producers = {result: node for node in graph.nodes for result in node.results}
        self.inner = ElementalEmitter(producers, writer.buffer_of, self.outer.emitter, before_steps(graph))
        self.inner.intercept = lambda element: self._given(element.value) or self._quicker(element.value)

    def write(self) -> Snippet:
        results = _registers(self.name, len(self.graph.outputs))
        for number, output in enumerate(self.graph.outputs):
            self.inner.write(results, ix.constant(number), self.inner.at(output, ()))
        return self.writer.finish(self.inner.emitter.snippet)

    def _given(self, value: Value) -> Register | None:
        if value in self.held:
            return self.outer.read(_registers(self.held[value]), ix.ZERO, dtypes.FLOAT32)
        if value in self.known:
            return self.outer.emitter.constant(self.known[value], dtypes.arithmetic(value.type.dtype))
        return self.outer.at(self.extras[value], self.place) if value in self.extras else None

    def _quicker(self, value: Value) -> Register | None:
        elemental, node = self.inner, self.inner.producers[value]
        if not node.operands or not dtypes.is_float(node.operands[0].type.dtype):
            return None
        # No score is ever stored, so none is rounded to be widened. The template rounds slopes and weights.
        is_final = self.name == "dropout" or (self.name == "slope" and value in self.graph.outputs)
        if node.primitive is prim.CAST and (value.type.dtype == dtypes.FLOAT32 or is_final):
            return elemental.emitter.cast(elemental.at(node.operands[0], ()), dtypes.FLOAT32)
        if node.primitive is scalar.DIV and node.operands[1] in self.extras:
            # A scale's reciprocal is taken once. Its rounding is lost in that of the weights.
            x, scale = (elemental.at(operand, ()) for operand in node.operands)
            reciprocal = elemental.combine(scalar.DIV, elemental.emitter.constant(1, scale.type.dtype), scale)
            return elemental.combine(scalar.MUL, x, reciprocal)
        return None


def _registers(name: str, count: int = 1) -> Buffer:
    return Buffer(name, dtypes.FLOAT32, count, "register")

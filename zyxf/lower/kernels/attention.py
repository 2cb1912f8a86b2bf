"""The three kernels of attention: its output, and the gradients of its queries and of its keys and values."""

from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph.nodes import Graph
from zyxf.lower import index as ix
from zyxf.lower.access import Element
from zyxf.lower.attention import OWN_TOKENS, STREAMED_TOKENS, Staging, tables_of
from zyxf.lower.body import Body
from zyxf.lower.ir.instructions import Buffer, Fragment, Register
from zyxf.lower.kernels.slabs import PTX_TYPES, source_of
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan import Step

RESIDENT = {}


def write_attention(writer: KernelWriter) -> list[Step]:
    (node,) = writer.group.anchors
    role, tables = node.params["role"], node.operands[: tables_of(node)]
    cotangents = node.operands[len(tables) : 2 * len(tables) - 1]
    q, k, v, *extras = node.operands[len(tables) + len(cotangents) :]
    *batch_shape, queries, key_features = q.type.shape
    keys, value_features = v.type.shape[-2:]
    batches = dims.product(batch_shape)
    batch_index = writer.index("batch", batches)
    batch = ix.unflatten(batch_index, tuple(batch_shape))
    place = (*batch, writer.index("query", queries), writer.index("key", keys))

    def scalar_function(graph: Graph, result: str) -> Fragment:
        """`graph` at one score. It reads the template's `raw`, and a slope reads its `change` too."""
        outer = writer.body()
        inner = Body({r: n for n in graph.nodes for r in n.results}, writer.buffer_of, outer.emitter)
        raw, *others = graph.inputs
        held = {raw: "raw", **dict.fromkeys(others[len(extras) :], "change")}

        def intercept(element: Element) -> Register | None:
            if element.value in held:
                return outer.read(_scalar(held[element.value]), ix.ZERO, dtypes.FLOAT32)
            return outer.at(extras[others.index(element.value)], place) if element.value in others else None

        inner.intercept = intercept
        inner.write(_scalar(result), ix.ZERO, inner.at(graph.outputs[0], ()))
        return writer.finish(inner.emitter.fragment)

    own_tokens = keys if role == "keys" else queries

    def storing(number: int) -> Fragment:
        """Writes two neighbouring features of a result, or one number for a query."""
        result, body = node.results[number], writer.body()
        features = result.type.shape[-1] if result.type.ndim == q.type.ndim else 1
        lane = ix.counter("lane", 1 if features == 1 else 2)
        feature = writer.index("pair", dims.ceil_div(features, 2)) * 2 + ix.of(lane)
        position = (batch_index * own_tokens + writer.index("token", own_tokens)) * features + feature
        finished = body.read(Buffer("finished", dtypes.FLOAT32, 2, "register"), ix.of(lane), dtypes.FLOAT32)
        body.write(writer.buffer_of(result), position, finished)
        return writer.finish(body.emitter.fragment, lane)

    staging = Staging.of(k.type, v.type, role == "output", writer.target)
    assert staging is not None
    tiles, element = dims.ceil_div(own_tokens, OWN_TOKENS), dtypes.storage(v.type.dtype)
    matrices = dict(zip(("q", "k", "v", "cotangent"), (q, k, v, *cotangents)))
    context: dict[str, Any] = {
        "role": role,
        "unit": "mma" if element == dtypes.FLOAT32 else writer.target.matrix_unit,
        "element_dtype": element,
        "operand_type": PTX_TYPES[element],
        "table_rows": dims.round_up(queries, OWN_TOKENS),
        "sources": {name: source_of(writer, value, batch, True) for name, value in matrices.items()},
        "tables": [writer.buffer_of(table) for table in tables],
        "functions": {
            name: scalar_function(node.params[name], name)
            for name in ("score", "slope")
            if name in node.params
        },
        "stores": [storing(number) for number in range(len(node.results))],
        "staging": staging,
        "shape": {
            "queries": queries,
            "keys": keys,
            "key_features": key_features,
            "value_features": value_features,
        },
        "tiles": tiles,
        "resident_groups": RESIDENT.get(role),
        "own": OWN_TOKENS,
        "streamed": STREAMED_TOKENS,
    }
    return [
        writer.launch(
            "attention",
            batches * tiles,
            2 * OWN_TOKENS,
            dynamic_local_bytes=staging.local_bytes,
            **context,
        )
    ]


def _scalar(name: str) -> Buffer:
    return Buffer(name, dtypes.FLOAT32, 1, "register")

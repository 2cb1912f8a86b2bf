"""A CPU's kernels that sort or select by the keys of a row. One work-item takes the whole row."""

from typing import Any

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.graph.array_ops import PARTIAL_ARGSORT
from zyxf.graph.dims import Dim, estimate
from zyxf.lower.analysis.elemental import memory_dtype
from zyxf.lower.analysis.primitives import DIGIT_BITS
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer, Snippet
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# Fewer keys than this take less time than waking another core.
_ITEM_KEYS = 2**14
_ITEMS_PER_UNIT = 4
# A selection's first histogram has a bin for about every 8 keys, within these powers of two.
_LEAST_BIN_BITS, _MOST_BIN_BITS = 5, 11


class _Rows:
    """How the rows of keys are dealt to work-items."""

    def __init__(self, writer: KernelWriter) -> None:
        (self.node,), self.writer = writer.fusion.anchors, writer
        keys = self.node.operands[0].type
        self.length, self.count = keys.shape[-1], dims.product(keys.shape[:-1])
        self.dtype = dtypes.storage(keys.dtype)
        most = min(_ITEMS_PER_UNIT * writer.target.compute_units, max(estimate(keys.size) // _ITEM_KEYS, 1))
        self.items = dims.minimum(self.count, most)

    def scratch(self, name: str, dtype: np.dtype, size: Dim) -> Buffer:
        """An array with `size` elements for each work-item."""
        return self.writer.scratch_array(name, dtype, (self.items, size))

    def loading(self, name: str, column: str) -> Snippet:
        """Puts an element of the second operand in the register `name`."""
        writer, value = self.writer, self.node.operands[1]
        elemental, columns = writer.elemental(), value.type.shape[-1]
        position = writer.index("row", self.count) * columns + writer.index(column, columns)
        register = Buffer(name, memory_dtype(value.type.dtype), 1, "register")
        elemental.write(register, ix.ZERO, elemental.at_position(value, position))
        return writer.finish(elemental.emitter.snippet)

    def launch(self, template: str, **context: Any) -> list[Step]:
        writer, node = self.writer, self.node
        context |= {
            "keys": writer.buffer_of(node.operands[0], "keys"),
            "result": writer.buffer_of(node.result),
            "rows": self.count,
            "length": self.length,
            "items": self.items,
        }
        return [writer.launch(template, self.items, 1, names_ops=False, **context)]


def write_radix_sort(writer: KernelWriter) -> list[Step]:
    rows = _Rows(writer)
    # Two arrays of pairs of a key and a value, which C pads to the wider of the two.
    wider = max(rows.dtype, dtypes.unsigned(rows.node.result.type.dtype), key=lambda dtype: dtype.itemsize)
    pairs = rows.scratch("pairs", wider, 4 * rows.length)
    return rows.launch(
        "sort_radix", pairs=pairs, digit_bits=DIGIT_BITS, load_value=rows.loading("value", "column")
    )


def write_insertion_select(writer: KernelWriter) -> list[Step]:
    rows = _Rows(writer)
    return rows.launch("select_insertion", count=PARTIAL_ARGSORT.params(rows.node)["count"])


def write_radix_select(writer: KernelWriter) -> list[Step]:
    rows = _Rows(writer)
    # The last candidate is followed by one that is written and not kept.
    context: dict[str, Any] = {
        "kept_keys": rows.scratch("kept_keys", rows.dtype, rows.length + 1),
        "kept_positions": rows.scratch("kept_positions", dtypes.INT32, rows.length + 1),
    }
    count, bits = rows.node.result.type.shape[-1], (estimate(rows.length) // 8).bit_length()
    context["bin_bits"] = min(max(bits, _LEAST_BIN_BITS), _MOST_BIN_BITS)
    return rows.launch("select_radix", count=count, load_rank=rows.loading("rank", "wanted"), **context)

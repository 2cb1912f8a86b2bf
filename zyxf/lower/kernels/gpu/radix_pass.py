"""The kernel that moves elements in one pass of a GPU's radix sort."""

from zyxf.graph import dtypes
from zyxf.graph.primitives import BITCAST
from zyxf.lower.analysis.primitives import DIGITS, RADIX_PASS
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step


def write_radix_pass(writer: KernelWriter) -> list[Step]:
    """A group has a work-item for each digit."""
    (node,) = writer.fusion.anchors
    (starts, digits, *words), steps = node.operands, RADIX_PASS.params(node)["tile"] // DIGITS
    (rows, length), tiles = digits.type.shape, starts.type.shape[2]
    row, column, step = writer.index("row", rows), writer.index("column", length), writer.index("step", steps)

    loading, names = writer.elemental(), [f"words{number}" for number in range(len(words))]
    for name, value in zip(["digits", *names], [digits, *words]):
        bits = loading.emitter.compute(BITCAST, loading.at(value, (row, column)), dtype=dtypes.UINT32)
        loading.write(Buffer(name, dtypes.UINT32, steps, "register"), step, bits)
    starting = writer.elemental("where each digit starts")
    start = starting.at(starts, (row, writer.index("thread", DIGITS), writer.index("tile", tiles)))
    starting.write(Buffer("start", dtypes.INT32, 1, "register"), ix.ZERO, start)
    context = {
        "load": writer.finish(loading.emitter.snippet),
        "load_start": writer.finish(starting.emitter.snippet),
        "result": writer.buffer_of(node.result),
        "names": names,
        "shape": {"rows": rows, "length": length, "tiles": tiles, "steps": steps},
    }
    return [writer.launch("sort_radix_pass", rows * tiles, DIGITS, names_ops=False, **context)]

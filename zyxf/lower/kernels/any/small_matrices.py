"""Kernels that factorise or solve small matrices: by a team each, or one in each lane of a vector."""

import dataclasses
from typing import Any

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.small_matrices import SMALL_MATRICES, padded, teams_for
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer, Snippet, Type
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step
from zyxf.lower.render.folding import fold

# Fewer steps than this, over all of a CPU's vectors, take less time than waking another core.
_CPU_LAUNCH_STEPS = 2**15


@dataclasses.dataclass
class _Held:
    """An array that a template holds for each matrix. Calling it spells an element."""

    name: str
    pitch: int
    # From one matrix of a group to the next.
    stride: int
    # For a CPU: the C type of a lane, and how many a vector has.
    lane: tuple[str, int] | None

    def __call__(self, row: Any, column: Any = None) -> str:
        """In the team's own matrix. On a CPU that is a vector, of every matrix."""
        if self.lane is None:
            return f"{self.name}[{fold('slot * {} + {}', str(self.stride), self._position(row, column))}]"
        return f"{self.name}[{self._position(row, column)}]"

    def one(self, row: Any, column: Any = None) -> str:
        """In the matrix at `slot`."""
        if self.lane is None or self.lane[1] == 1:
            return self(row, column)
        ctype, lanes = self.lane
        return f"(({ctype}*){self.name})[{fold('{} * {} + slot', self._position(row, column), str(lanes))}]"

    def _position(self, row: Any, column: Any) -> str:
        return str(row) if column is None else fold("{} * {} + {}", str(row), str(self.pitch), str(column))


def write_small_matrices(writer: KernelWriter) -> list[Step]:
    (node,), target = writer.fusion.anchors, writer.target
    params, first = SMALL_MATRICES.params(node), node.operands[0].type
    teams = teams_for([x.type for x in node.operands], params, target)
    assert teams is not None
    count, dtype = dims.product(first.shape[:-2]), dtypes.storage(first.dtype)
    lane = None if target.is_gpu else ("float" if dtype == dtypes.FLOAT32 else "double", teams.slots)
    arrays = {
        name: _Held(name, padded(n, target), padded(rows * padded(n, target), target), lane)
        for name, (rows, n) in teams.arrays.items()
        if rows
    }
    matrix = writer.index("matrix", count)

    def load(operand: Value) -> Snippet:
        """Puts the element at `row` and `column` in `number`."""
        elemental, shape = writer.elemental(), operand.type.shape
        place = writer.index("row", shape[-2]), writer.index("column", shape[-1])
        number = elemental.at(operand, (*ix.unflatten(matrix, shape[:-2]), *place))
        elemental.write(Buffer("number", dtype, 1, "register"), ix.ZERO, number)
        return writer.finish(elemental.emitter.snippet)

    m, n = map(dims.fixed, first.shape[-2:])
    groups, threads = dims.ceil_div(count, teams.slots), teams.slots * teams.members
    is_jacobi = params["algorithm"] in ("eigh", "svd")
    launch = writer.launch(
        f"matrix_{params['algorithm']}",
        groups,
        min(dims.fixed(dims.round_up(threads, 32)), target.group_size),
        is_small=dims.provably_le(
            groups * m * n * (min(m, n) * 16**is_jacobi + teams.slots), _CPU_LAUNCH_STEPS
        ),
        held=arrays,
        loads=list(map(load, node.operands)),
        results=[writer.buffer_of(result) for result in node.results],
        shapes=teams.arrays,
        members=teams.members,
        slots=teams.slots,
        count=count,
        m=m,
        n=n,
        dtype=dtype,
        limits=np.finfo(dtype),
        nan=np.nan,
        number_type=Type(dtype, 1 if target.is_gpu else teams.slots),
        **dict(params["options"]),
    )
    return [launch]

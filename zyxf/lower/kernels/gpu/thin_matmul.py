"""The kernel of a few rows times large matrices, which it streams through registers."""

import math
from typing import Any, NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.splitting import power_of_two, powers_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer, Load
from zyxf.lower.ir.matrices import PTX_TYPES
from zyxf.lower.kernels.matmul import epilogue_at
from zyxf.lower.kernels.thin_matmul import ThinMatmul
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# What a work-item takes across the axis that its vectors lie along, so that many loads are in flight.
_LINES = 8
_MOST_SUMS = 32
# So many vectors are a line of the cache, and so few are a sector of one.
_LINE_THREADS, _NARROWEST = 8, 2
_GROUP_SIZE = 256
# In a warp on the tensor cores, so many work-items share each column.
_MMA_DEPTH_THREADS, _MMA_COLUMN_THREADS = 4, 8


class Tiling(NamedTuple):
    """At each step a work-item takes `columns` by `depths` of a matrix. A group is a grid of work-items."""

    columns: int
    depths: int
    column_threads: int
    depth_threads: int

    @property
    def span(self) -> int:
        return self.columns * self.column_threads

    @property
    def group_size(self) -> int:
        return self.column_threads * self.depth_threads


def write_thin_matmul(writer: KernelWriter) -> list[Step]:
    return [_Streaming(writer).launch()]


class _Streaming(ThinMatmul):
    def __init__(self, writer: KernelWriter) -> None:
        super().__init__(writer)
        self.choose, self.target, reading = writer.choose, writer.target, self.reading
        tile = (
            self._on_mma if reading.on_tensor_cores else self._along if reading.along_depth else self._across
        )
        self.tiling = tile()
        self.width = reading.width if reading.along_depth else min(reading.width, self.tiling.columns)

    def _contributors(self, tiling: Tiling) -> int:
        """The parts of each sum that meet in local memory."""
        return tiling.depth_threads // (_MMA_DEPTH_THREADS if self.reading.on_tensor_cores else 1)

    def _filling(self, count: int, columns_each: int) -> int:
        """`count`, halved until tiles of so many times `columns_each` keep most compute units busy."""
        lines = sum(self.extents) * self.splits
        while count > _NARROWEST and 3 * lines < 2 * count * columns_each * self.target.compute_units:
            count //= 2
        return count

    def _with_depth_threads(self, columns: int, depths: int, across: int, wanted: int, least: int) -> Tiling:
        def fits(threads: int) -> bool:
            tiling = Tiling(columns, depths, across, threads)
            floats = self._contributors(tiling) * (self.m * tiling.span + 1) + 2 * tiling.group_size
            most = min(self.target.max_group_size, 2 * _GROUP_SIZE)
            return 4 * floats <= self.target.free_local_bytes and tiling.group_size <= most

        useful = max(power_of_two(self.k // self.splits // depths), least)
        options = list(filter(fits, powers_of_two(least, useful)))
        default = max(threads for threads in options if threads <= max(wanted, least))
        return Tiling(columns, depths, across, self.choose("depth_threads", default, options[-4:]))

    def _on_mma(self) -> Tiling:
        columns = self.choose("columns", self._filling(_LINES, _MMA_COLUMN_THREADS), [2, 4, 8])
        across = _MMA_COLUMN_THREADS * self.choose("column_warps", 1, [2, 4])
        wanted = _GROUP_SIZE // across // len(self.anchors)
        return self._with_depth_threads(columns, _LINES, across, wanted, _MMA_DEPTH_THREADS)

    def _along(self) -> Tiling:
        most, lines = _MOST_SUMS // power_of_two(self.m), _LINES * (1 + self.reading.is_quantised)
        columns = self._filling(min(lines // len(self.anchors), most), 2)
        columns = self.choose("columns", columns, powers_of_two(1, min(2 * most, 16)))
        teams = self.choose("teams", 1, [2, 4] if self.m == 1 else [])
        return self._with_depth_threads(columns, self.reading.width, teams, _GROUP_SIZE // teams, 32)

    def _across(self) -> Tiling:
        width = self.reading.width
        across = self._filling(_LINE_THREADS * (1 if width >= 4 else 4), width)
        across = self.choose("column_threads", across, powers_of_two(_NARROWEST, 32))
        depths = self.choose("depths", _LINES if self.m * len(self.anchors) <= 2 else _LINES // 2, [2, 4, 8])
        return self._with_depth_threads(width, depths, across, _GROUP_SIZE // across, 32 // across)

    def _matrix(self, matrix: Value, name: str) -> dict[str, Any]:
        """Fetches one vector, of which the template's `column` or `inner` counts whole ones."""
        index, width, n = self.writer.index, self.width, matrix.type.shape[1]
        lane, size = ix.counter("lane", width), self.tiling.columns * self.tiling.depths
        if self.reading.along_depth:
            place, stride = (index("inner", self.k // width) * width + ix.of(lane), index("column", n)), 1
        else:
            place = index("inner", self.k), index("column", n // width) * width + ix.of(lane)
            stride = self.tiling.depths
        slot = index("slot", size) + ix.of(lane) * stride
        fetching = self.fetching(matrix, place, Buffer(name, self.element, size, "register"), slot, lane)
        load, *others = fetching["fetch"]
        is_plain = (
            isinstance(load, Load) and len(others) == 1 and load.index == ix.flatten(place, (self.k, n))
        )
        is_skewed = self.reading.on_tensor_cores and width == 1 and self.tiling.columns == _LINES and is_plain
        # Such a step reads on into the next row, so the last one is left to plain loads.
        is_skewed = is_skewed and dims.divides(_LINES, load.buffer.offset) and n > 2 * self.tiling.span
        return {**fetching, "is_skewed": is_skewed and not self.reading.along_depth}

    def launch(self) -> Step:
        writer, tiling, reading = self.writer, self.tiling, self.reading
        layout, on_mma = self.layout(tiling.span), reading.on_tensor_cores
        groups = self.splits * layout["tile_starts"][-1]
        own_rows = -(-self.m // _MMA_COLUMN_THREADS) if on_mma else self.m
        row_width, n = math.gcd(self.k, tiling.depths, 8), sum(self.extents)
        row = writer.index("split", self.splits) * self.m + writer.index("row", self.m)
        finished = Buffer("finished", dtypes.FLOAT32, len(self.anchors), "register")
        is_short = self.k // self.splits <= 2 * tiling.depths * tiling.depth_threads
        parts = [[self._matrix(x, name) for name, x in part] for part in self.parts()]
        is_skewed = any(matrix["is_skewed"] for part in parts for matrix in part)
        is_heavy = reading.is_quantised or is_skewed or (on_mma and len(self.anchors) > 1)
        # Unless it is told how many registers it has, the compiler spreads the loads out to save some.
        threads = 256 if is_skewed else 384 if on_mma and is_heavy else 512 if is_heavy or self.m > 1 else 768
        return writer.launch(
            "matmul_thin",
            groups,
            tiling.group_size,
            kind="matmul_mma_thin" if on_mma else "matmul_thin",
            promises_alignment=reading.is_quantised,
            parts=parts,
            whole_steps=(self.k - is_skewed) // (tiling.depths * tiling.depth_threads),
            fetch_rows=self.of_prologue(self.rows, "a", own_rows * tiling.depths, row_width),
            terms=[self.of_prologue(node.operands[0], "terms", row_width, row_width) for node in self.totals],
            epilogue=epilogue_at(writer, row * n + writer.index("column", n), finished, ix.ZERO, None),
            unroll=self.choose("unroll", 1 if is_short or is_heavy else 2, [1, 2, 4]),
            resident_groups=self.choose(
                "groups", min(max(threads // tiling.group_size, 1), 16), [1, 2, 3, 4]
            ),
            operand_type=PTX_TYPES[self.element],
            contributors=self._contributors(tiling),
            **{"tiling": tiling, "reading": reading, "own_rows": own_rows, "row_width": row_width},
            **{"element_dtype": self.element, "width": self.width, **layout},
        )

"""The kernel of a few rows times large matrices, which it streams through registers."""

import math
from typing import Any, NamedTuple

from zyxf.graph import dtypes
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.splitting import power_of_two, powers_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.ir.matrices import PTX_TYPES
from zyxf.lower.kernels.matmul import epilogue_at
from zyxf.lower.kernels.thin_matmul import ThinMatmul
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

# What a work-item takes across the axis that its vectors lie along, so that many loads are in flight.
_LINES = 8
_MOST_SUMS = 32
_LINE_THREADS, _SECTOR_THREADS = 8, 2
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
        self.tiling = self._tiling()

    def _contributors(self, tiling: Tiling) -> int:
        """The parts of each sum that meet in local memory."""
        return tiling.depth_threads // (_MMA_DEPTH_THREADS if self.reading.on_tensor_cores else 1)

    def _tiling(self) -> Tiling:
        reading, target, choose = self.reading, self.writer.target, self.writer.choose
        depth, lines = self.k // self.splits, sum(self.extents) * self.splits

        def is_sparse(span: int) -> bool:
            return 4 * lines < 3 * span * target.compute_units

        def fitting(tiling: Tiling, least: int) -> Tiling:
            def fits(threads: int) -> bool:
                other = tiling._replace(depth_threads=threads)
                sums = self._contributors(other) * (self.m * other.span + 1) + 2 * other.group_size
                return 4 * sums <= target.free_local_bytes and other.group_size <= min(
                    target.max_group_size, 512
                )

            options = list(
                filter(fits, powers_of_two(least, max(power_of_two(depth // tiling.depths), least)))
            )
            default = max(threads for threads in options if threads <= max(tiling.depth_threads, least))
            return tiling._replace(depth_threads=choose("depth_threads", default, options[-4:]))

        if reading.on_tensor_cores:
            narrower = [_LINES // 2] if reading.along_depth else []
            columns = _LINES // 2 if narrower and is_sparse(_LINES * _MMA_COLUMN_THREADS) else _LINES
            columns = choose("columns", columns, [_LINES, *narrower])
            across = _MMA_COLUMN_THREADS * choose("column_warps", 1, [2, 4])
            depth_threads = 256 // across // len(self.anchors)
            return fitting(Tiling(columns, _LINES, across, depth_threads), _MMA_DEPTH_THREADS)
        if reading.along_depth:
            columns = min(
                _LINES // len(self.anchors) * (1 + reading.is_quantised), _MOST_SUMS // power_of_two(self.m)
            )
            while columns > 2 and is_sparse(2 * columns):
                columns //= 2
            columns = choose(
                "columns", columns, powers_of_two(1, 2 * _MOST_SUMS // max(power_of_two(self.m), 4))
            )
            return fitting(Tiling(columns, reading.width, 1, 256), 32)
        across = _LINE_THREADS * (1 if reading.width >= 4 else 4)
        while across > _SECTOR_THREADS and is_sparse(across * reading.width):
            across //= 2
        across = choose("column_threads", across, powers_of_two(_SECTOR_THREADS, 32))
        depths = choose("depths", _LINES if self.m * len(self.anchors) <= 2 else _LINES // 2, [2, 4, 8])
        return fitting(Tiling(reading.width, depths, across, 256 // across), max(32 // across, 1))

    def _matrix(self, matrix: Value, name: str) -> dict[str, Any]:
        """Fetches one vector, of which the template's `column` or `inner` counts whole ones."""
        writer, width, n = self.writer, self.reading.width, matrix.type.shape[1]
        lane, size = ix.counter("lane", width), self.tiling.columns * self.tiling.depths
        if self.reading.along_depth:
            place = writer.index("inner", self.k // width) * width + ix.of(lane), writer.index("column", n)
        else:
            place = writer.index("inner", self.k), writer.index("column", n // width) * width + ix.of(lane)
        slot = writer.index("slot", size) + ix.of(lane) * (
            1 if self.reading.along_depth else self.tiling.depths
        )
        return self.fetching(matrix, place, Buffer(name, self.element, size, "register"), slot, lane)

    def launch(self) -> Step:
        writer, tiling, reading = self.writer, self.tiling, self.reading
        layout = self.layout(tiling.span)
        own_rows = -(-self.m // _MMA_COLUMN_THREADS) if reading.on_tensor_cores else self.m
        row_width, n = math.gcd(self.k, tiling.depths, 8), sum(self.extents)
        row = writer.index("split", self.splits) * self.m + writer.index("row", self.m)
        finished = Buffer("finished", dtypes.FLOAT32, len(self.anchors), "register")
        is_short = self.k // self.splits <= 2 * tiling.depths * tiling.depth_threads
        on_mma = reading.on_tensor_cores
        is_heavy = reading.is_quantised or (on_mma and len(self.anchors) > 1)
        # Unless it is told how many registers it has, the compiler spreads the loads out to save some.
        threads = 384 if on_mma and is_heavy else 512 if is_heavy or self.m > 1 else 768
        return writer.launch(
            "matmul_thin",
            self.splits * layout["tile_starts"][-1],
            tiling.group_size,
            kind="matmul_mma_thin" if reading.on_tensor_cores else "matmul_thin",
            promises_alignment=reading.is_quantised,
            parts=[[self._matrix(x, name) for name, x in part] for part in self.parts()],
            fetch_rows=self.of_prologue(self.rows, "a", own_rows * tiling.depths, row_width),
            terms=[self.of_prologue(node.operands[0], "terms", row_width, row_width) for node in self.totals],
            epilogue=epilogue_at(writer, row * n + writer.index("column", n), finished, ix.ZERO, None),
            unroll=writer.choose("unroll", 1 if is_short or is_heavy else 2, [1, 2, 4]),
            resident_groups=writer.choose(
                "groups", min(max(threads // tiling.group_size, 1), 16), [1, 2, 3, 4]
            ),
            operand_type=PTX_TYPES[self.element],
            contributors=self._contributors(tiling),
            **{"tiling": tiling, "reading": reading, "own_rows": own_rows, "row_width": row_width},
            **{"element_dtype": self.element, **layout},
        )

"""When a long axis is cut into chunks, so that every compute unit has work and sums stay accurate."""

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim, Shape, estimate
from zyxf.graph.dtypes import DType
from zyxf.graph.scalar_ops import ADD, MUL, ScalarOp
from zyxf.lower.analysis.thin_matmul import Reading
from zyxf.lower.target import MMA, Target

# A CPU sums a contraction in blocks of a few hundred steps, and at most about this many steps in one chunk.
_CPU_CONTRACTION = 2**17
# A CPU's work-item needs about this many sums to pay for packing its operands.
_CPU_ITEM_SUMS = 2**11
_CPU_LEAST_EXACT_CHUNK = 256
# A CPU reads runs of this many elements about as fast as longer ones.
CPU_LEAST_ROW_BLOCK = 256
# A table of this many float64s stays in a core's own cache.
_CPU_CACHED_ENTRIES = 2**15
# A core applies this many updates in the time that another takes to wake.
_CPU_ITEM_UPDATES = 2**16
# Up to this many terms may be added in turn in float32.
_CHAIN = 256
# A tuner leaves a longer sum in two kernels, for its accuracy.
_LONGEST_WHOLE = 2**14
# One group scans a row of this length in the time of a second launch.
_LONGEST_ROW_OF_A_GROUP = 2**14
_LEAST_SPLIT_MATRIX = 2**22


def power_of_two(least: int) -> int:
    """The first power of two that is at least `least`."""
    return 1 << max(least - 1, 0).bit_length()


def powers_of_two(least: int, most: int) -> list[int]:
    return [1 << power for power in range(most.bit_length()) if 1 << power >= least]


def cpu_widths(target: Target, extent: int = 16) -> list[int]:
    """The lanes that a tuner may try. Some CPUs run 8 faster than the 16 that their registers hold."""
    return powers_of_two(min(target.vector_width, 8), min(extent, 16))


def _chunk(length: Dim, count: int, least: int) -> int | None:
    """About `count` chunks, if that makes at least 4 of at least `least`."""
    chunk = max(power_of_two(estimate(length) // max(count, 1)), least)
    return chunk if estimate(length) >= 4 * chunk else None


def reduction_chunk(rows: Dim, columns: Dim, along_rows: bool, target: Target) -> int | None:
    """`along_rows` says that the elements which are combined lie next to each other in memory."""
    results, units = estimate(rows), target.compute_units
    if results * estimate(columns) < 2**17:
        return None
    if along_rows and target.is_gpu and 4 * results <= units and 2**15 <= estimate(columns) <= 2**17:
        # So few groups would leave most of the GPU idle, for longer than a second kernel takes.
        return _chunk(columns, 2 * units // results, 4096) if results * estimate(columns) >= 2**19 else None
    if along_rows and target.is_gpu:
        # Up to here one group keeps a whole row, and with it a softmax, in one kernel.
        return _chunk(columns, 8 * units // results, 8192) if estimate(columns) > 2**17 else None
    if along_rows:
        return (
            _chunk(columns, estimate(columns), 8192)
            if results < 4 * units and estimate(columns) > 2**17
            else None
        )
    if target.is_gpu:
        return _chunk(columns, 8 * units // -(-results // 128), 64)
    chunk = _chunk(columns, estimate(columns), 1024) if results < CPU_LEAST_ROW_BLOCK * units else None
    # One that divides the length needs no mask on its loads.
    return chunk and next((n for n in range(chunk, chunk // 2, -8) if dims.divides(n, columns)), chunk)


def other_chunks(chunk: int | None, length: Dim, along_rows: bool) -> list[int | None]:
    """What a tuner may try in place of `chunk`. A row that one group can keep is left whole."""
    if chunk is None:
        others = [] if along_rows else [32, 128, 512, 2048]
    else:
        others = [chunk // 4, chunk // 2, 2 * chunk, 4 * chunk]
    whole = [None] if estimate(length) <= _LONGEST_WHOLE else []
    return [*whole, *(other for other in others if 16 <= other <= estimate(length) // 2)]


def other_split_k(splits: int, most: int) -> list[int]:
    others = {splits // 4, splits // 2, splits + 1, 3 * splits // 2, 2 * splits, 4 * splits, 8 * splits}
    return sorted(other for other in others if 1 <= other <= most)


def is_long_chain(op: ScalarOp | None, dtype: DType, count: Dim) -> bool:
    """Whether a scatter would lose accuracy by applying so many updates to one place in turn.

    A million equal terms would be 1% off.
    """
    return op is ADD and dtype == dtypes.FLOAT32 and not dims.provably_le(count, _CHAIN)


def suits_float64_table(entries: Dim, updates: Dim) -> bool:
    """Whether a CPU widens a whole array for a long chain: it is small, or all its places are busy."""
    return estimate(entries) <= max(_CPU_CACHED_ENTRIES, estimate(updates) // 64)


def scatter_items(updates: Dim, target: Target) -> int:
    """How many of a CPU's work-items may share a scatter's updates."""
    return min(4 * target.compute_units, max(estimate(updates) // _CPU_ITEM_UPDATES, 1))


def running_dtype(op: ScalarOp, dtype: DType, target: Target) -> DType:
    """For a cumulative op. A run's product is the ratio of two results, so it needs twice their range."""
    is_wide = op is MUL and dtypes.is_float(dtype) and target.has_float64
    return dtypes.FLOAT64 if is_wide else dtypes.arithmetic(dtype)


def is_single_pass(shape: Shape, axis: int, target: Target) -> bool:
    """Whether several groups share each row of a cumulative op, and pass totals on within the launch."""
    is_long = dims.product(shape[axis + 1 :]) == 1 and estimate(shape[axis]) > _LONGEST_ROW_OF_A_GROUP
    return target.can_wait_for_groups and _has_few_rows(shape, axis, target) and is_long


def _has_few_rows(shape: Shape, axis: int, target: Target) -> bool:
    return estimate(dims.product(shape[:axis])) < 4 * target.compute_units


def cumulative_chunk(shape: Shape, axis: int, target: Target) -> int | None:
    length, lines = shape[axis], estimate(dims.product(shape) // shape[axis])
    if not target.is_gpu:
        return _chunk(length, estimate(length), 2048)
    if dims.product(shape[axis + 1 :]) == 1:
        is_cut = _has_few_rows(shape, axis, target) and not target.can_wait_for_groups
        return _chunk(length, estimate(length), 2048) if is_cut else None
    return _chunk(length, estimate(length), 64) if lines < 512 * target.compute_units else None


def contraction_chunk(batch: Dim, m: Dim, k: Dim, n: Dim, target: Target) -> Dim | None:
    if not target.is_gpu:
        return _cpu_contraction_chunk(estimate(batch * m * n), k, target)
    tiles = estimate(batch * dims.ceil_div(m, 64) * dims.ceil_div(n, 64))
    if estimate(k) > 4096:
        return _chunk(k, 4 * target.compute_units // tiles, 512)
    # With few tiles, the time is that of their steps in turn.
    is_sparse = 4 * tiles <= target.compute_units and estimate(k) >= 1024
    return _chunk(k, 2 * target.compute_units // tiles, 128) if is_sparse else None


def _cpu_contraction_chunk(sums: int, k: Dim, target: Target) -> Dim | None:
    length = estimate(k)
    for_cores = min(2 * target.compute_units * _CPU_ITEM_SUMS // sums, length // 2048)
    count = max(for_cores, -(-length // _CPU_CONTRACTION))
    if count <= 1:
        return None
    if not isinstance(k, int):
        # Whole images need no padding. Other chunks grow with the size, so a short one is not mostly padding.
        unit = dims.common_factor(k)
        return (
            unit
            if _CPU_LEAST_EXACT_CHUNK <= unit <= length // count
            else unit * dims.ceil_div(k // unit, count)
        )
    # Chunks that divide the contraction need no padding, and so no copy of the operands.
    exact = next((more for more in range(count, min(8 * count, k // 256)) if k % more == 0), None)
    return -(-k // (exact or count)) if exact or k > _CPU_CONTRACTION else None


def staged_split_k(batch: Dim, m: Dim, k_tiles: Dim, n: Dim, target: Target, is_narrow: bool) -> int:
    """Split-K for a contraction of `k_tiles` steps on the tensor cores. A compute unit can hold several
    groups with narrow tiles, which it needs to hide their loads. If it `is_narrow`, it has no others."""
    tiles = estimate(batch * dims.ceil_div(m, 128) * dims.ceil_div(n, 128))
    resident = 2 if is_narrow or target.matrix_unit == MMA or estimate(n) <= 128 else 1
    return max(min(resident * target.compute_units // tiles, estimate(k_tiles) // 16), 1)


def unstaged_split_k(batch: Dim, m: Dim, k: Dim, n: Dim, target: Target) -> int:
    tiles = estimate(batch * dims.ceil_div(m, 16) * dims.ceil_div(n, 16))
    return max(min(2 * target.compute_units // tiles, estimate(k) // 1024), 1) if estimate(k) > 4096 else 1


def thin_split_k(k: int, n: int, reading: Reading, target: Target) -> int:
    """Only a large matrix is split, as adding up the parts may take a kernel. Its tiles can then be wide."""
    is_wide = reading.on_tensor_cores or not reading.along_depth
    if not (target.is_gpu and is_wide) or k * n < _LEAST_SPLIT_MATRIX:
        return 1
    return max(min(target.compute_units // -(-n // 64), k // 512), 1)

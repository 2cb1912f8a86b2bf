"""Lowers depthwise and narrowly grouped convolutions, filters, and their gradients, to direct convolutions.

A kernel's gradient is a convolution with few results and many taps, so its sums are split into parts.
"""

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.convolution import WindowGeometry
from zyxf.graph.dims import Dim, Shape, estimate, product
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Value
from zyxf.graph.types import inverse_permutation
from zyxf.lower.analysis import access, splitting
from zyxf.lower.analysis.direct_convolution import DIRECT_CONVOLUTION, Blocking
from zyxf.lower.analysis.matmul_shapes import LEAST_EXTENT
from zyxf.lower.rewrite.inlining import TargetedInliner
from zyxf.lower.rewrite.packing import views_of

# With fewer multiplications for each compute unit, a reduction is as quick, and fuses with more.
_LEAST_WORK = 2**13
# A group with more input channels has work enough for the tensor cores.
_MOST_INPUTS = 32
# With no groups, the tensor cores win from more outputs than this, or if the channels are last.
_MOST_FILTERS = 8
# Of results or taps in a work-item's registers.
_LONGEST_RUN = 8
# Results or taps that are further apart than this share too few pixels to be held together.
_WIDEST_STEP = 2
_GPU_LANES, _LEAST_CPU_LANES, _MOST_LANES = 4, 8, 16
# The terms that one register may add up, for the sum's accuracy.
_LONGEST_CHAIN = 1024
# A shorter part would spend more on storing its sums than on finding them.
_LEAST_STEPS = 16
# The work-items that keep a compute unit busy.
_GPU_ITEMS, _CPU_ITEMS = 1024, 8
_WARP = 32


def as_direct(
    graph: TargetedInliner, x: Value, kernel: Value, shape: Shape, dtype: DType, geometry: WindowGeometry
) -> Value | None:
    """The convolution as a direct one, if that suits it."""
    (groups, batch, *_), outputs = x.type.shape, kernel.type.shape[-1]
    is_filter = graph.target.is_gpu and estimate(outputs) <= _MOST_FILTERS
    is_narrow = estimate(outputs) <= LEAST_EXTENT if estimate(groups) > 1 else is_filter
    if not (is_narrow and dtypes.is_float(x.type.dtype) and shape and 0 not in shape):
        return None
    blocking = _blocking(graph, x, kernel, shape, geometry)
    is_large = estimate(batch * product(shape) * kernel.type.size) >= _LEAST_WORK * graph.target.compute_units
    if blocking is None or not graph.knobs.choose("direct", is_large, [False, True]):
        return None
    blocking = _split(graph, blocking, kernel.type.shape, groups * batch * product(shape) * outputs)
    wide = dtype if blocking.chunk is None else array_ops.matmul_accumulator(x.type.dtype, dtype)
    params = {"shape": shape, "dtype": wide, "geometry": geometry, "blocking": blocking}
    parts, order = graph.emit(DIRECT_CONVOLUTION, x, kernel, **params), blocking.order(len(shape))
    totals = graph.cast(graph.reduce(parts, op=scalar.ADD, axes=(order.index(0),)), dtype)
    return graph.transpose(totals, inverse_permutation(tuple(axis - 1 for axis in order if axis)))


def _blocking(
    graph: TargetedInliner, x: Value, kernel: Value, shape: Shape, geometry: WindowGeometry
) -> Blocking | None:
    """None if its groups are wide, or neighbouring lanes could not read neighbouring memory."""
    (groups, *taps, _, outputs), target, views = (
        kernel.type.shape,
        graph.target,
        views_of(graph.producers.get),
    )
    fastest = access.fastest_axis(x, views)
    channels_last = fastest not in range(2, 2 + len(shape))
    # In a kernel's gradient, a group's input channels have changed places with the batch.
    ends = (1, x.type.ndim - 1)
    if min(estimate(x.type.shape[axis]) for axis in ((fastest,) if fastest in ends else ends)) > _MOST_INPUTS:
        return None
    is_apart = fastest != 0 and access.affine_run(x, (0, fastest), views) != groups * x.type.shape[fastest]
    channels = groups * outputs if channels_last else outputs
    widest = _GPU_LANES if target.is_gpu else target.vector_width
    widths = splitting.powers_of_two(1, min(2 * widest, _MOST_LANES))
    fitting = [width for width in widths if dims.divides(width, channels)]
    has_vectors = channels_last and outputs == 1 and fitting[-1] >= min(_LEAST_CPU_LANES, widest)
    if (channels_last and (is_apart or groups == 1)) or not (target.is_gpu or has_vectors):
        return None
    lanes = graph.knobs.choose("lanes", min(fitting[-1], widest), fitting[-3:])

    def merit(axis: int) -> tuple[bool, bool, int]:
        """Work-items lie along the fastest axis, so each slides along another if it can."""
        return min(estimate(taps[axis]), estimate(shape[axis])) > 1, axis + 2 != fastest, axis

    axis = max(range(len(shape)), key=merit)
    results = _run(shape[axis], geometry.strides[axis])
    results = graph.knobs.choose("results", results, [-(-results // 2)])
    return Blocking(axis, results, _run(taps[axis], geometry.kernel_dilations[axis]), lanes, channels_last)


def _run(count: Dim, step: int) -> int:
    """The length of the fewest equal runs that cover `count`."""
    runs = -(-estimate(count) // (_LONGEST_RUN // step if step <= _WIDEST_STEP else 1))
    return -(-estimate(count) // runs)


def _split(graph: TargetedInliner, blocking: Blocking, kernel: Shape, sums: Dim) -> Blocking:
    """Long sums are cut into parts, for their accuracy and to give every compute unit work."""
    target, steps = graph.target, estimate(product(blocking.steps(kernel)))
    items = -(-estimate(sums) // (blocking.results * blocking.lanes))
    wanted = target.compute_units * (_GPU_ITEMS if target.is_gpu else _CPU_ITEMS)
    chunk = max(-(-steps * items // wanted), _LEAST_STEPS)
    if steps < 4 * chunk and steps * blocking.taps <= _LONGEST_CHAIN:
        return blocking
    chunk = min(chunk, _LONGEST_CHAIN // blocking.taps)
    chunk = graph.knobs.choose("part_steps", chunk, [chunk // 2, 2 * chunk])
    return blocking._replace(chunk=chunk, interleaved=1 if blocking.channels_last else _WARP)

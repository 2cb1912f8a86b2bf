"""Lowers a convolution that is not direct to matmuls by implicit im2col: its windows are only an index."""

import itertools
import math
from typing import Any, NamedTuple

from zyxf.graph import dims
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.convolution import WindowGeometry, decompose, patches
from zyxf.graph.dims import Shape, estimate, product
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.access import fastest_axis
from zyxf.lower.analysis.matmul_shapes import is_worth_staging, staged_dtype
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.legalise.products.direct_convolution import as_direct
from zyxf.lower.legalise.products.matmul import in_staged_dtype, legalise_matmul
from zyxf.lower.rewrite.inlining import TargetedInliner
from zyxf.lower.rewrite.outer_products import matmul_terms
from zyxf.lower.rewrite.packing import copy_width, packed

# Each phase is a kernel of its own, so there must be few of them and much to save.
_MOST_PHASES = 9
_WORK_FOR_PHASES = 2**22
# Fewer would not fill a vector.
_LEAST_GROUPS = 8
# Joining a row of taps takes a larger copy, so it must leave at most this share of the padded depth.
_MOST_JOINED_SHARE = 0.5


def legalise_convolution(
    graph: TargetedInliner,
    x: Value,
    kernel: Value,
    *,
    shape: Shape,
    dtype: DType,
    precision: str,
    **steps: Any,
) -> Value:
    # A cast of the windows would store them.
    x, kernel = (
        in_staged_dtype(graph, operand, dtype, precision, is_windowed=True) for operand in (x, kernel)
    )
    convolution, geometry = _Convolution(graph, dtype, precision), WindowGeometry(**steps)
    if product(kernel.type.shape[1:-1]) == 0:
        return convolution.windowed(x, kernel, shape, geometry)
    if (direct := as_direct(graph, x, kernel, shape, dtype, geometry)) is not None:
        return direct
    if estimate(product(kernel.type.shape[1:-2])) > estimate(product(shape)):
        return convolution.exchanged(x, kernel, shape, geometry)
    has_phases = _has_phases(x, kernel, shape, geometry, graph.target.compute_units)
    if graph.knobs.choose("by_phases", has_phases, [False, _has_phases(x, kernel, shape, geometry, 0)]):
        return convolution.by_phases(x, kernel, shape, geometry)
    return convolution.windowed(x, kernel, shape, geometry)


def _has_phases(x: Value, kernel: Value, shape: Shape, geometry: WindowGeometry, units: int) -> bool:
    is_plain = all(step == 1 for step in (*geometry.strides, *geometry.kernel_dilations))
    is_known = all(isinstance(dim, int) for dim in (*geometry.offsets, *kernel.type.shape[1:-2]))
    is_large = estimate(x.type.shape[1] * product(shape) * kernel.type.size) >= _WORK_FOR_PHASES * units
    return is_plain and is_known and is_large and 1 < math.prod(geometry.input_dilations) <= _MOST_PHASES


class _Windows(NamedTuple):
    """What `patches` takes."""

    images: Value
    shape: Shape
    taps: Shape
    geometry: WindowGeometry

    def with_rows_joined(self, graph: TargetedInliner) -> "_Windows":
        """The same, with the taps along the last axis as more channels, so that few channels fill vectors."""
        groups, batch, *space, channels = self.images.type.shape
        others = len(space) - 1
        still = WindowGeometry(*((step,) * len(space) for step in (1, 0, 1, 1)))

        def spliced(leading: WindowGeometry, last: WindowGeometry) -> WindowGeometry:
            return WindowGeometry._make((*a[:-1], b[-1]) for a, b in zip(leading, last))

        shape, taps = (*space[:-1], self.shape[-1]), (*[1] * others, self.taps[-1])
        rows = patches(graph, self.images, shape, taps, spliced(still, self.geometry))
        images = graph.reshape(rows, (groups, batch, *shape, self.taps[-1] * channels))
        return _Windows(images, self.shape, (*self.taps[:-1], 1), spliced(self.geometry, still))


class _Convolution:
    def __init__(self, graph: TargetedInliner, dtype: DType, precision: str) -> None:
        self.graph, self.dtype, self.precision = graph, dtype, precision

    def matmul(self, a: Value, b: Value, **params: Any) -> Value:
        """Where a depthwise convolution has its channels last in memory, so do its sums."""
        graph, groups = self.graph, estimate(a.type.shape[0])
        if b.type.shape[-1] != 1 or groups < _LEAST_GROUPS or fastest_axis(a, graph.producers.get) != 0:
            return legalise_matmul(graph, a, b, **params)
        terms = graph.transpose(matmul_terms(graph, a, b, self.dtype), (1, 2, 3, 0))
        sums = graph.cast(graph.reduce(terms, op=scalar.ADD, axes=(1,)), self.dtype)
        return graph.transpose(sums, (2, 0, 1))

    def _in_vectors(self, windows: _Windows, outputs: dims.Dim, is_transposed: bool = False) -> _Windows:
        """With channels that the tensor cores can copy, so that the windows need never be stored."""
        graph, (x, shape, taps, _) = self.graph, windows
        groups, batch, *_, channels = x.type.shape
        rows, depth = batch * product(shape), product(taps) * channels
        rows, depth = (depth, rows) if is_transposed else (rows, depth)
        allowed = staged_dtype(x.type.dtype, self.dtype, self.precision, graph.target) is not None
        staged = allowed and is_worth_staging(groups, rows, depth, outputs, graph.target)
        if not graph.knobs.choose("pads_channels", staged, [False] * staged):
            return windows
        width, across = copy_width(x.type.dtype), estimate(product(taps[-1:]))
        apart, joined = (dims.round_up(estimate(channels) * count, width) for count in (1, across))
        share = estimate(joined) / estimate(apart * across)
        if graph.knobs.choose("joins_taps", share <= _MOST_JOINED_SHARE, [False, share < 1]):
            windows = windows.with_rows_joined(graph)
        return windows._replace(images=packed(graph, windows.images, x.type.ndim - 1))

    def windowed(self, x: Value, kernel: Value, shape: Shape, geometry: WindowGeometry) -> Value:
        graph, (groups, *taps, _, outputs) = self.graph, kernel.type.shape
        x, _, new_taps, geometry = self._in_vectors(_Windows(x, shape, tuple(taps), geometry), outputs)
        if new_taps != tuple(taps):
            kernel = graph.reshape(kernel, (groups, *new_taps, product(kernel.type.shape[-3:-1]), outputs))
        kernel = graph.padded(kernel, kernel.type.ndim - 2, 0, x.type.shape[-1], 0)
        params = {"shape": shape, "dtype": self.dtype, "precision": self.precision, **geometry._asdict()}
        return decompose(graph, self.matmul, x, kernel, **params)

    def exchanged(self, x: Value, kernel: Value, shape: Shape, geometry: WindowGeometry) -> Value:
        """A kernel's gradient has many taps and few results. With those roles, and those of the batch and
        the channels, exchanged again, its left operand is the forward pass's windows, transposed."""
        graph, last = self.graph, x.type.ndim - 1
        groups, *taps, inputs, outputs = kernel.type.shape
        batch, depth = x.type.shape[1], inputs * product(taps)
        images = graph.transpose(x, (0, last, *range(2, last), 1))
        if not graph.target.is_gpu:
            # Padding them again takes little time, and keeping the forward pass's would take much memory.
            images = graph.emit(COPY, images)
        geometry = geometry._replace(strides=geometry.kernel_dilations, kernel_dilations=geometry.strides)
        windows = self._in_vectors(
            _Windows(images, tuple(taps), shape, geometry), outputs, is_transposed=True
        )
        window = (*windows.taps, windows.images.type.shape[-1])
        left = swap_last_axes(
            graph, graph.reshape(patches(graph, *windows), (groups, depth, product(window)))
        )
        right = graph.transpose(kernel, (0, last - 1, *range(1, last - 1), last))
        sums = self.matmul(
            left, graph.reshape(right, (groups, depth, outputs)), dtype=self.dtype, precision=self.precision
        )
        unpadded = batch if windows.taps == shape else batch * shape[-1]
        sums = graph.sliced(graph.reshape(sums, (groups, *window, outputs)), last - 1, 0, unpadded)
        sums = graph.reshape(sums, (groups, *shape, batch, outputs))
        return graph.transpose(sums, (0, last - 1, *range(1, last - 1), last))

    def by_phases(self, x: Value, kernel: Value, shape: Shape, geometry: WindowGeometry) -> Value:
        """Over a dilated input, each residue of the result's position meets only every so many taps. It
        gets a convolution with those alone, which multiplies no zeros."""
        graph, steps, rank = self.graph, geometry.input_dilations, len(shape)
        counts = tuple(dims.ceil_div(dim, step) for dim, step in zip(shape, steps))
        leading, outputs = x.type.shape[:2], kernel.type.shape[-1]
        phases = [
            graph.reshape(self._phase(x, kernel, counts, geometry, residues), (*leading, *counts, 1, outputs))
            for residues in itertools.product(*map(range, steps))
        ]
        joined = graph.emit(prim.CONCATENATE, *phases, axis=rank + 2)
        pairs = [axis for count in range(2, rank + 2) for axis in (count, count + rank)]
        woven = graph.transpose(
            graph.reshape(joined, (*leading, *counts, *steps, outputs)), (0, 1, *pairs, 2 * rank + 2)
        )
        result = graph.reshape(
            woven, (*leading, *(count * step for count, step in zip(counts, steps)), outputs)
        )
        for axis, dim in enumerate(shape, 2):
            result = graph.sliced(result, axis, 0, dim)
        return result

    def _phase(
        self, x: Value, kernel: Value, counts: Shape, geometry: WindowGeometry, residues: tuple[int, ...]
    ) -> Value:
        groups, *taps, inputs, outputs = kernel.type.shape
        steps, shifts = (
            geometry.input_dilations,
            [offset - r for offset, r in zip(geometry.offsets, residues)],
        )
        firsts = [shift % step for shift, step in zip(shifts, steps)]
        met = [dims.ceil_div(size - first, step) for size, first, step in zip(taps, firsts, steps)]
        if 0 in met:
            return self.graph.full(0, self.dtype, (*x.type.shape[:2], *counts, outputs))
        window = {"starts": (0, *firsts, 0, 0), "strides": (1, *steps, 1, 1)}
        part = self.graph.emit(prim.SLICE, kernel, shape=(groups, *met, inputs, outputs), **window)
        offsets = tuple(shift // step for shift, step in zip(shifts, steps))
        return self.windowed(
            x, part, counts, geometry._replace(offsets=offsets, input_dilations=geometry.strides)
        )

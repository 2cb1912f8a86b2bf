"""Rounds a float32 convolution's right operand in memory, so that Hopper's wgmma can multiply it.

That instruction truncates what it reads from shared memory, and the TMA, which rounds, copies no windows.
"""

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.dims import estimate, round_up
from zyxf.graph.nodes import Value
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.ir import index as ix
from zyxf.lower.rewrite.inlining import TargetedInliner
from zyxf.lower.rewrite.packing import copy_width, locate
from zyxf.lower.target import WGMMA

_DROPPED_BITS = 13
# The copy is cheap beside a matmul that uses each element this often.
_LEAST_REUSE = 512


def is_worth_rounding(graph: TargetedInliner, a: Value, precision: str) -> bool:
    """Whether the left operand `a` is windows of an image in TF32, with rows enough to pay for a copy."""
    if graph.target.matrix_unit != WGMMA or a.type.dtype != dtypes.FLOAT32 or precision == "highest":
        return False
    anywhere = tuple(ix.of(ix.counter("any", dim)) for dim in a.type.shape)
    if not locate(Element(a, anywhere), graph.producers.get).is_windowed:
        return False
    return graph.knobs.choose("rounds_ahead", estimate(a.type.shape[-2]) >= _LEAST_REUSE, [False, True])


def rounded_along_depth(graph: TargetedInliner, b: Value) -> Value:
    """A right operand, rounded to nearest and stored with its depth contiguous, in whole vectors."""
    lines, last = swap_last_axes(graph, b), b.type.ndim - 1
    lines = graph.padded(lines, last, 0, round_up(b.type.shape[-2], copy_width(b.type.dtype)), 0)
    bits = graph.emit(prim.BITCAST, lines, dtype=dtypes.UINT32)
    is_odd = graph.with_number(scalar.AND, graph.with_number(scalar.SHIFT_RIGHT, bits, _DROPPED_BITS), 1)
    raised = graph.emit(scalar.ADD, graph.with_number(scalar.ADD, bits, 2 ** (_DROPPED_BITS - 1) - 1), is_odd)
    kept = graph.with_number(scalar.AND, raised, 2**32 - 2**_DROPPED_BITS)
    # A NaN's bits could carry into its sign, or all be dropped.
    choices = graph.full(np.nan, b.type.dtype), graph.emit(prim.BITCAST, kept, dtype=b.type.dtype)
    rounded = graph.emit(scalar.SELECT, graph.emit(scalar.NE, lines, lines), *choices)
    return swap_last_axes(graph, graph.emit(COPY, rounded))

"""Chooses how padding is computed."""

from typing import Any

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Value
from zyxf.lower.rewrite.inlining import TargetedInliner

_SPARSE_STRIDE, _SPARSE_ELEMENTS = 64, 2**17


def legalise_pad(graph: TargetedInliner, x: Value, fill: Value, **params: Any) -> Value:
    """On a CPU, elements that are few or far apart are scattered, which spares dividing for the others."""
    shape, starts, strides = params["shape"], params["starts"], params["strides"]
    if not shape:
        return x
    is_thin = strides[-1] > 1 and estimate(shape[-1]) >= _SPARSE_STRIDE * estimate(x.type.shape[-1])
    is_sparse = estimate(dims.product(shape)) >= _SPARSE_ELEMENTS and (
        is_thin or strides[-1] >= _SPARSE_STRIDE
    )
    if (
        graph.target.is_gpu
        or not is_sparse
        or shape[:-1] != x.type.shape[:-1]
        or not dims.provably_lt(shape[-1], 2**31)
    ):
        return graph.emit(prim.PAD, x, fill, **params)
    steps = graph.with_number(scalar.MUL, graph.iota(x.type.shape[-1:], 0), strides[-1])
    places, last = graph.emit(scalar.ADD, steps, graph.number(starts[-1], dtypes.INT32)), len(shape) - 1
    updates = graph.transpose(x, (last, *range(last)))
    return graph.emit(
        array_ops.SCATTER,
        graph.broadcast_to(fill, shape),
        updates,
        places,
        op=None,
        axes=(last,),
        unique=True,
    )

"""Measures a device's roofs: the rates of a large copy, and of large matrix products."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from zyxf.core import eager
from zyxf.debug.page.timing import time_once
from zyxf.graph import array_ops, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Primitive, Value
from zyxf.graph.types import ArrayType
from zyxf.runtime.driver.device import DriverDevice
from zyxf.runtime.execution.runner import PlanRunner

# With its copy, this is more than the last cache holds.
_CPU_COPY_BYTES, _GPU_COPY_BYTES = 2**26, 2**28
_SMALLEST_SIDE, _LARGEST_SIDE = 512, 4096
_LONGEST_PRODUCT_SECONDS = 0.03
_MOST_RUNS, _BUDGET_SECONDS = 10, 0.2


class Roofs(NamedTuple):
    bytes_per_second: float
    # Operations per second, by the kind of product.
    flops: Mapping[str, float]


@functools.cache
def roofs_of(device: DriverDevice) -> Roofs:
    products = {"float32": (dtypes.FLOAT32, "highest")}
    if device.target.matrix_unit:
        products |= {
            "TF32": (dtypes.FLOAT32, "default"),
            "bfloat16": (dtypes.BFLOAT16, "default"),
        }
    return Roofs(_copy_rate(device), {name: _product_rate(device, *kind) for name, kind in products.items()})


def _copy_rate(device: DriverDevice) -> float:
    wanted = _CPU_COPY_BYTES if device.shares_host_memory else _GPU_COPY_BYTES
    nbytes = min(wanted, device.target.largest_allocation // 4) // 2**16 * 2**16
    # A plain copy would be the driver's work, and not a kernel's.
    return 2 * nbytes / _seconds(device, scalar.NEG, [ArrayType((nbytes // 4,), dtypes.FLOAT32)])


def _product_rate(device: DriverDevice, dtype: DType, precision: str) -> float:
    """A small product tells how large a one the device can do quickly."""

    def rate(side: int) -> float:
        types = [ArrayType((side, side), dtype)] * 2
        return 2 * side**3 / _seconds(device, array_ops.MATMUL, types, dtype=dtype, precision=precision)

    side, first = _SMALLEST_SIDE, rate(_SMALLEST_SIDE)
    while side < _LARGEST_SIDE and 2 * (2 * side) ** 3 / first <= _LONGEST_PRODUCT_SECONDS:
        side *= 2
    return first if side == _SMALLEST_SIDE else max(first, rate(side))


def _seconds(device: DriverDevice, primitive: Primitive, types: list[ArrayType], **params: Any) -> float:
    builder, inputs = GraphBuilder(), [Value(type) for type in types]
    graph = builder.finish(inputs, builder.add(primitive, inputs, params))
    graph = dataclasses.replace(graph, name=f"the roofline's {primitive}")
    runner = eager.compiled(graph, device, autotune=False)
    assert isinstance(runner, PlanRunner)
    # A GPU multiplies zeros faster, since they draw less power.
    pattern = np.random.default_rng(0).standard_normal(2**14 + 1, np.float32)
    shapes: list[Any] = [type.shape for type in types]
    buffers = [
        device.upload(np.resize(pattern.astype(dtypes.storage(t.dtype)), shape))
        for t, shape in zip(types, shapes)
    ]
    # A roof is the best that the device did. That also leaves out the first run, which is cold.
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < _MOST_RUNS and sum(seconds) < _BUDGET_SECONDS):
        seconds.append(sum(step.seconds for step in time_once(runner, buffers, {}).steps.values()))
    return min(seconds)

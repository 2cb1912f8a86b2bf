"""How a batch norm, a relu and pooling are fused, forwards and backwards."""

import ml_dtypes
import numpy as np
import pytest

import zyxf
from tests.devices import H100
from tests.lower.harness import check_kernels, plan_of
from tests.support import sample
from zyxf import lax


def batch_norm(x, gain):
    wide, axes = x.astype(np.float32), (0, 1, 2)
    mean = wide.mean(axes)
    return ((wide - mean) * lax.rsqrt((wide * wide).mean(axes) - mean * mean + 1e-5) * gain).astype(x.dtype)


def with_gradients(layer):
    def function(x, gain, cotangent):
        y, pull_back = zyxf.vjp(layer, x, gain)
        return y, pull_back(cotangent)

    return function


def stem(window):
    def layer(x, gain):
        y = zyxf.nn.relu(batch_norm(x, gain))
        return lax.reduce_window(y, -np.inf, lax.max, (1, window, window, 1), (1, 2, 2, 1), "SAME")

    return with_gradients(layer)


def large_plan(function, stride=1, dtype=np.float32):
    x, gain = zyxf.ShapeDtypeStruct((64, 112, 112, 64), dtype), zyxf.ShapeDtypeStruct((64,), np.float32)
    return plan_of(function, x, gain, zyxf.ShapeDtypeStruct((64, 112 // stride, 112 // stride, 64), dtype))


def over_images(plan):
    return [step for step in plan.steps if "[64, 112, 112, 64]" in step.kernel.source]


@pytest.mark.parametrize("window", [3, 7])
def test_pooling_and_its_gradient_run_along_the_channels_and_fill_the_device(window):
    steps = over_images(large_plan(stem(window), stride=2))
    assert steps and not any(step.kernel.name.startswith(("row_reduce", "transpose")) for step in steps)
    assert min(step.groups for step in steps) >= H100.compute_units


def test_each_direction_takes_one_reduction_and_one_map():
    kinds = [step.kernel.name.split("_")[0] for step in over_images(large_plan(with_gradients(batch_norm)))]
    assert kinds.count("column") == 2 and len(kinds) <= 4


def test_no_map_over_the_images_computes_a_channels_statistics():
    for step in over_images(large_plan(with_gradients(batch_norm))):
        assert not (step.kernel.name.startswith("elementwise") and "rsqrt" in step.kernel.source)


def test_images_of_16_bits_are_never_stored_wider():
    def residual(x, gain):
        return zyxf.nn.relu(batch_norm(x, gain) + batch_norm(x[::-1], -gain))

    steps = over_images(large_plan(with_gradients(residual), dtype=ml_dtypes.bfloat16))
    assert steps and not any("float32[64, 112, 112, 64]" in step.kernel.source for step in steps)


@pytest.mark.slow
def test_the_results_are_right_where_reductions_are_moved():
    check_kernels(stem(3), sample((5, 47, 41, 32)), sample((32,)), sample((5, 24, 21, 32)), tolerance=1e-3)

"""Depthwise and grouped convolutions. The data are small whole numbers, so every order of a sum agrees."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, SMALL_GPU, kernel_devices
from tests.lower.harness import check_kernels, plan_of
from tests.support import assert_close
from zyxf import lax
from zyxf.lower.legalise.products import direct_convolution

NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")
slow = pytest.mark.slow


def whole(shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(jnp.dtype(dtype))


def convolver(groups, layout=NHWC, strides=None, padding="SAME", **options):
    steps = strides or (1,) * (len(layout[0]) - 2)
    options |= {"dimension_numbers": layout, "feature_group_count": groups}
    return lambda x, kernel: lax.conv_general_dilated(x, kernel, steps, padding, **options)


def with_gradients(convolve):
    def function(x, kernel):
        y, pull_back = zyxf.vjp(convolve, x, kernel)
        return y, *pull_back(jnp.clip(y, -1, 1))

    return function


def count_direct(function, *arguments, target):
    steps = plan_of(function, *arguments, target=target).steps
    return sum(step.kernel.name.startswith("convolution_direct") for step in steps)


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(direct_convolution, "_LEAST_WORK", 0)


CASES = {
    "depthwise": (convolver(16), (5, 19, 21, 16), (3, 5, 1, 16)),
    "grouped": (convolver(3, strides=(2, 2)), (3, 17, 19, 6), (3, 3, 2, 12)),
}
RARER_CASES = {
    "a filter": (convolver(1, NCHW), (1, 1, 37, 41), (2, 1, 5, 3)),
    "channels first": (convolver(3, NCHW), (5, 3, 19, 21), (3, 1, 3, 4)),
    "multiplier": (convolver(8, padding=((-1, 4), (2, -1))), (3, 17, 19, 8), (2, 3, 1, 16)),
    "strided": (convolver(16, strides=(2, 3)), (6, 31, 35, 16), (5, 4, 1, 16)),
    "dilated kernel": (convolver(16, rhs_dilation=(5, 2)), (2, 17, 19, 16), (3, 3, 1, 16)),
    "transposed": (convolver(6, padding=((2, 1), (0, 3)), lhs_dilation=(3, 2)), (3, 9, 11, 6), (4, 3, 1, 6)),
    "grouped, channels first": (convolver(3, NCHW, (2, 1)), (3, 6, 21, 37), (12, 2, 3, 3)),
    "long, in one axis": (
        convolver(16, ("NWC", "WIO", "NWC"), padding=((30, 0),)),
        (7, 163, 16),
        (31, 1, 16),
    ),
    "one axis, channels first": (convolver(5, ("NCW", "OIW", "NCW")), (7, 5, 263), (5, 1, 4)),
    "three axes": (convolver(4, ("NDHWC", "DHWIO", "NDHWC")), (2, 7, 9, 11, 4), (2, 3, 3, 1, 4)),
}


@pytest.mark.parametrize("case", [*CASES, *(pytest.param(case, marks=slow) for case in RARER_CASES)])
def test_a_convolution_and_its_gradients_are_direct(case):
    convolve, *shapes = (CASES | RARER_CASES)[case]
    function, arguments = with_gradients(convolve), [whole(shape) for shape in shapes]
    assert count_direct(function, *arguments, target=SMALL_GPU) == 3
    check_kernels(function, *arguments, tolerance=0)


@slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_other_floats(dtype):
    convolve, *shapes = CASES["depthwise"]
    with zyxf.enable_x64(dtype == "float64"):
        check_kernels(with_gradients(convolve), *(whole(shape, dtype) for shape in shapes))


@slow
def test_what_follows_is_the_epilogue():
    def layer(x, kernel, bias):
        return x + zyxf.nn.relu(convolver(16)(x, kernel) + bias)

    check_kernels(layer, whole((2, 13, 19, 16)), whole((3, 3, 1, 16)), whole((16,)), tolerance=0)
    large = [zyxf.ShapeDtypeStruct(shape, "float32") for shape in [(8, 56, 56, 16), (3, 3, 1, 16), (16,)]]
    for target in (H100, CPU):
        assert (
            len(plan_of(layer, *large, target=target).steps)
            == count_direct(layer, *large, target=target)
            == 1
        )


def test_an_infinite_pixel_reaches_only_the_windows_that_hold_it():
    x, kernel = whole((4, 120, 16)), np.ones((11, 1, 16), np.float32)
    x[:, 60] = np.inf
    check_kernels(convolver(16, ("NWC", "WIO", "NWC")), x, kernel, tolerance=0)


@slow
@pytest.mark.parametrize("case", ["depthwise", "grouped"])
def test_one_plan_serves_every_size_of_batch_and_image(case):
    convolve, (*_, channels), kernel = CASES[case]
    function = with_gradients(convolve)
    for device in kernel_devices():
        compiled = zyxf.jit(function, dynamic_axes=({0: "n", 1: "h", 2: "w"}, None), device=device)
        for sizes in [(3, 18, 21), (5, 7, 4), (2, 33, 40)]:
            arguments = whole((*sizes, channels)), whole(kernel)
            for actual, expected in zip(
                compiled(*arguments), zyxf.jit(function, backend="numpy")(*arguments)
            ):
                assert_close(actual, expected, 0)

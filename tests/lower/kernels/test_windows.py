"""Dynamic slices, pooling and convolution as kernels."""

import functools

import numpy as np
import pytest

import zyxf
from tests.devices import CPU, H100
from tests.lower.harness import check_kernels, plan_of
from tests.support import sample
from zyxf import lax

convolve = functools.partial(
    lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"), precision="highest"
)


def with_gradients(function):
    def program(*args):
        result, pullback = zyxf.vjp(function, *args)
        return result, pullback(zyxf.numpy.sin(result))

    return program


def test_dynamic_slices():
    def move_block(x, starts):
        return lax.dynamic_update_slice(x, -lax.dynamic_slice(x, starts[::-1], (3, 5, 17)), starts)

    starts = np.int32([[0, 1, 2], [-30, 40, -4]])
    check_kernels(zyxf.vmap(move_block), sample((2, 3, 9, 20)), starts)


def test_max_pooling():
    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2, 1), (1, 2, 2, 1), "SAME")

    check_kernels(with_gradients(pool), np.round(sample((2, 9, 8, 5))))


def test_dilated_sums():
    def pool(x):
        return lax.reduce_window(x, 0.0, lax.add, (11, 2), (2, 1), [(3, -1), (0, 2)], (2, 1), (1, 3))

    check_kernels(with_gradients(pool), sample((13, 10)))


@pytest.mark.slow
def test_convolution_with_every_option():
    def layer(x, kernel):
        return convolve(x, kernel, (2, 1), [(2, -1), (-1, 3)], (1, 2), (2, 1), feature_group_count=2)

    check_kernels(with_gradients(layer), sample((2, 9, 6, 10)), sample((3, 2, 5, 14), seed=1) / 8)


def test_depthwise_convolution():
    def layer(x, kernel):
        return convolve(x, kernel, (1, 1), "SAME", feature_group_count=8)

    check_kernels(layer, sample((2, 6, 7, 8)), sample((3, 3, 1, 8), seed=1))


@pytest.mark.parametrize("target", [H100, CPU])
def test_a_convolution_and_its_gradients_never_store_their_windows(target):
    x, kernel = (zyxf.ShapeDtypeStruct(shape, np.float32) for shape in ((64, 32, 32, 32), (5, 5, 32, 32)))
    plan = plan_of(with_gradients(lambda *at: convolve(*at, (1, 1), "SAME")), x, kernel, target=target)
    # The windows would take 25 times the input's memory.
    assert sum(plan.arenas) < 5 * 4 * x.size

"""No rewrite makes a program much less accurate than it is as written."""

import dataclasses
import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import H100, gpu_shaped, kernel_devices
from tests.lower.harness import graph_of
from zyxf import lax
from zyxf.graph.array_ops import MATMUL
from zyxf.graph.nodes import all_nodes
from zyxf.lower.loops.motion import optimise_control_flow

product = functools.partial(jnp.matmul, precision="highest")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def jitted(function, *args):
    """The results as kernels of each shape."""
    return [zyxf.device_get(zyxf.jit(function, device=device)(*args)) for device in kernel_devices()]


def as_written(function, *args):
    with zyxf.config.override("device", "numpy"), zyxf.disable_jit():
        return zyxf.device_get(function(*zyxf.device_put(args)))


def error(found, exact):
    return np.abs(np.float64(found) - exact).max() / np.abs(exact).max()


@pytest.mark.parametrize(
    ("dtype", "offset", "bound"), [(np.float32, 5e4, 1e-5), (jnp.bfloat16, 10, 1e-2)], ids=["f32", "bf16"]
)
def test_differences_are_taken_before_they_are_averaged(random, dtype, offset, bound):
    eye = np.eye(1024)
    stencil = (
        np.diff(eye, axis=0) if dtype is np.float32 else 2 * eye - np.roll(eye, 1, 1) - np.roll(eye, -1, 1)
    )
    walks = offset + 0.01 * random.standard_normal((1024, 512)).cumsum(0)
    args = [x.astype(dtype) for x in (stencil, walks, np.full(512, 1 / 512))]
    a, x, w = map(np.float64, args)
    for found in jitted(lambda a, x, w: product(product(a, x), w), *args):
        assert error(found, a @ x @ w) < bound


def test_broadcast_factors_overflow_only_where_the_terms_do(random):
    def total(a, b, c):
        return (a * b * c).sum(-1)

    def near(exponent, *shape):
        return np.exp(exponent + random.standard_normal(shape)).astype(np.float32)

    # Only some rows are extreme, so both ways to a result meet in one tile.
    for exponent in (50, -50, np.tile([0, 50, 0, -50], 32).reshape(128, 1, 1)):
        opposite = -exponent if np.ndim(exponent) == 0 else 0
        outer = exponent if np.ndim(exponent) == 0 else exponent / 2
        args = near(outer, 128, 1, 64), near(opposite, 1, 128, 64), near(outer, 128, 1, 64)
        for found in jitted(total, *args):
            np.testing.assert_allclose(found, total(*map(np.float64, args)), rtol=1e-5)


def scanned_total(term, *sequences):
    zero = jnp.zeros_like(term(*(rows[0] for rows in sequences)))
    return lax.scan(lambda total, rows: (total + term(*rows), None), zero, sequences)[0]


def nearly_equal_rows(random):
    x = 30 + random.standard_normal((400, 16, 8))
    return np.float32(x), np.float32(x + 1e-3 * random.standard_normal(x.shape))


@pytest.mark.parametrize("columns", [(), (16,)], ids=["vector", "matrix"])
def test_the_gradient_of_a_cancelling_total_keeps_its_digits(random, columns):
    def slope(w, xs, ys):
        return zyxf.grad(
            lambda w: scanned_total(lambda x, y: product(x, w).sum() - product(y, w).sum(), xs, ys)
        )(w)

    xs, ys = nearly_equal_rows(random)
    w = np.ones((8, *columns), np.float32)
    exact = (np.float64(xs) - ys).sum((0, 1)).reshape(8, *[1] * len(columns))
    for found in jitted(slope, w, xs, ys):
        assert error(found, exact) < 0.05


def test_a_total_cancels_step_by_step_on_a_device_with_no_float64(random):
    from zyxf.runtime.opencl.device import OpenCLDevice

    def total(xs, ys):
        return scanned_total(lambda x, y: x.sum(0) - y.sum(0), xs, ys)

    xs, ys = nearly_equal_rows(random)
    like = gpu_shaped()
    device = OpenCLDevice(like.handle, like.id, dataclasses.replace(like.target, has_float64=False))
    assert error(zyxf.jit(total, device=device)(xs, ys), (np.float64(xs) - ys).sum((0, 1))) < 0.05


def test_products_moved_out_of_a_loop_do_not_gain_tf32():
    def precisions(rows):
        def program(xs, w):
            return lax.scan(lambda h, x: (jnp.tanh(h + x @ w), None), jnp.zeros((rows, 64)), xs)[0]

        with zyxf.default_matmul_precision("default"):
            graph = graph_of(program, np.zeros((256, rows, 64), np.float32), np.zeros((64, 64), np.float32))
        moved = optimise_control_flow(graph, H100)
        assert sum(node.primitive is MATMUL for node in all_nodes(moved)) == 1
        return [node.params["precision"] for node in moved.nodes if node.primitive is MATMUL]

    # One row at a time, it was a sum of float32 products.
    assert precisions(1) == ["highest"] != precisions(64)


def test_a_step_function_sees_its_operand_rounded():
    for found in jitted(lambda x: jnp.floor(x * 10), np.float16([0.1, 0.2, 0.3, 0.9])):
        assert found.tolist() == [1, 2, 3, 9]


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_quantisation_gives_the_codes_of_the_program_as_written(random, dtype):
    def codes(x):
        scaled = x / abs(x).max(-1, keepdims=True) * 127
        steps = jnp.round(scaled), scaled, scaled % 3, jnp.sign(scaled - 7), scaled * 1.1 > 20
        return jnp.stack([step.astype(np.int8) for step in steps])

    x = random.standard_normal((64, 256)).astype(dtype)
    for found in jitted(codes, x):
        np.testing.assert_array_equal(found, as_written(codes, x))


def test_a_long_product_overflows_only_where_the_running_product_does():
    def products(x):
        return x.prod(1), x.T.prod(0), jnp.cumprod(x, 1)

    x = np.tile(np.float32([2.0**60, 2.0**-60]), (5, 2048))
    x[1:, 6] = 0, np.inf, np.nan, -3
    with np.errstate(all="ignore"):
        running = np.cumprod(np.float64(x), 1).astype(np.float32)
    for rows, columns, cumulative in jitted(products, x):
        np.testing.assert_array_equal(rows, running[:, -1])
        np.testing.assert_array_equal(columns, running[:, -1])
        if zyxf.devices()[0].backend == "numpy" or zyxf.devices()[0].target.has_float64:
            np.testing.assert_array_equal(cumulative, running)


def test_a_product_reaches_both_ends_of_the_range():
    x = np.float32(
        [[2.0**100, 2.0**27, 1.5], [2.0**-100, 2.0**-25, 1], [2.0**100, 2.0**100, 2], [2.0**-100] * 3]
    )
    for found in jitted(lambda x: x.prod(1), x):
        assert found.tolist() == [1.5 * 2.0**127, 2.0**-125, np.inf, 0]


def test_a_divisor_whose_reciprocal_overflows_still_divides():
    x = np.asarray([2.0**-9, 2.0**-6], jnp.float8_e4m3fn)
    for found in jitted(lambda x: x / jnp.asarray(2.0**-9, x.dtype), x):
        assert np.float32(found).tolist() == [1, 8]


def test_a_tuners_reduction_does_not_part_products_that_cancel(random, monkeypatch):
    def total(xs, ys):
        return scanned_total(lambda x, y: product(x.T, x) - product(y.T, y), xs, ys)

    monkeypatch.setattr("zyxf.lower.legalise.products.matmul._route", lambda *_: "reduction")
    xs, ys = (rows[:, :4] for rows in nearly_equal_rows(random))
    exact = np.einsum("sbi,sbj->ij", *np.float64([xs, xs])) - np.einsum("sbi,sbj->ij", *np.float64([ys, ys]))
    for found in jitted(total, xs, ys):
        assert error(found, exact) < 8 * error(as_written(total, xs, ys), exact)


@pytest.mark.slow
@pytest.mark.parametrize("segments", [2, 10**6], ids=["dense", "sparse"])
def test_many_updates_of_one_place_are_summed_accurately(segments):
    def total(values, places):
        return zyxf.ops.segment_sum(values, places, segments)[0]

    for found in jitted(total, np.full(100_000, 0.1, np.float32), np.zeros(100_000, np.int32)):
        assert error(found, 100_000 * np.float64(np.float32(0.1))) < 1e-5


def test_the_evaluator_sums_a_long_reversed_contraction_accurately():
    x = np.full(100_000, 0.1, np.float32)
    found = as_written(lambda x: jnp.convolve(x, jnp.ones_like(x), "valid"), x)
    assert error(found, np.float64(x).sum()) < 1e-6


def test_a_narrow_value_is_rounded_before_the_edge_of_a_domain():
    def program(x):
        return jnp.sqrt(1 - x * 10), jnp.arccos(x * 10), jnp.log(1 - x * 10)

    for found in jitted(program, np.asarray([0.1], jnp.bfloat16)):
        assert np.float32(found).ravel().tolist() == [0, 0, -np.inf]


def test_a_narrow_value_is_rounded_on_its_way_through_a_scatter_to_a_step():
    x = np.float16([0.1, 0.2, 0.3, 0.9])
    for found in jitted(lambda x, i: jnp.floor(x.at[i].set(x * 10 - 1)), x, np.arange(4)):
        assert found.tolist() == [0, 1, 2, 8]

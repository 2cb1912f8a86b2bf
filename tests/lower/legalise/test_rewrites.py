"""Rewrites that change how much work a plan does, but not its results."""

import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, kernel_devices
from tests.lower.harness import assert_same_bits, check_kernels, plan_of
from tests.lower.test_pipeline import TARGETS, f32, layer_norm
from tests.support import sample
from zyxf import lax, nn
from zyxf.lower.legalise.products import convolutions


def whole(*shape, seed=0):
    return sample(shape, np.int8, seed).astype(np.float32)


def has_full_precision_matmul(plan):
    return any(kernel.name.startswith("matmul_tiled") for kernel in plan.kernels)


SUMMED_PRODUCTS = {
    "plain": lambda x, y, s: (x[:, :, None] * y[:, None, :]).sum(0),
    "swapped": lambda x, y, s: (x[:, None, :] * y[:, :, None]).sum(0),
    "scaled": lambda x, y, s: (zyxf.vmap(jnp.outer)(x, y) / s[:, None, None] * y[0] * 3).sum(0),
    "batched": lambda x, y, s: (x.reshape(2, 48, 1, -1).T * y.reshape(2, 48, -1, 1).T).sum(2),
    "two axes": lambda x, y, s: (x.reshape(8, 12, -1, 1) * y.reshape(8, 12, 1, -1)).sum((0, 1)),
}
OTHER_SUMS = {
    "one side summed": lambda x, y, s: (x[:, :, None] * y[:, None, :]).sum((0, 1)),
    "a third matrix": lambda x, y, s: (x[:, :, None] * y[:, None, :] * (x[0, :, None] + y[0])).sum(0),
    "a maximum": lambda x, y, s: (x[:, :, None] * y[:, None, :]).max(0),
}


@pytest.mark.slow
def test_a_summed_broadcast_product_is_a_matmul_at_full_precision():
    arguments = whole(96, 70), whole(96, 50, seed=1), 2 ** whole(96).clip(-2, 2)
    for name, program in (SUMMED_PRODUCTS | OTHER_SUMS).items():
        assert has_full_precision_matmul(plan_of(program, *arguments)) == (name in SUMMED_PRODUCTS), name
    programs = SUMMED_PRODUCTS | OTHER_SUMS
    check_kernels(lambda *xs: {name: f(*xs) for name, f in programs.items()}, *arguments, tolerance=0)


def test_one_update_in_each_row_of_a_constant():
    def program(updates, labels, small):
        rows, ones = jnp.arange(7), jnp.ones((7, 300))
        return {
            "add": jnp.zeros((7, 300)).at[rows, labels].add(updates),
            "set": jnp.ones((300, 7)).at[labels, rows].set(updates),
            "narrow indices": ones.at[rows, small].max(updates),
            "one row": ones.at[labels[1]].multiply(jnp.arange(300.0)),
            "some rows": ones.at[rows[:5], labels[:5]].add(updates[:5]),
            "diagonal": jnp.zeros((7, 7)).at[rows, rows].set(updates),
            "repeats": jnp.zeros(300).at[labels].add(updates),
        }

    updates = np.float32([2, -0.0, np.nan, np.inf, 5, 6, 7])
    labels, small = np.int32([0, 3, 3, 299, 300, -1, -999]), np.uint8([0, 44, 255, 1, 2, 3, 4])
    check_kernels(program, updates, labels, small, compare=assert_same_bits)


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(nn.log_softmax(logits), labels[:, None], -1).mean()


@TARGETS
def test_a_cross_entropy_and_its_gradient_pass_over_the_logits_in_one_kernel(target):
    labels = zyxf.ShapeDtypeStruct((512,), np.int32)
    plan = plan_of(zyxf.value_and_grad(cross_entropy), f32(512, 50257), labels, target=target)
    assert sum("exp" in kernel.name for kernel in plan.kernels) == 1
    assert len(plan.kernels) <= 3 and sum(plan.arenas) < 2**16


@pytest.mark.parametrize("rows, width", [(4096, 1024), (3319, 829)])
def test_the_gradient_of_a_norm_stores_only_statistics(rows, width):
    def gradients(x, gain, bias, cotangent):
        return zyxf.vjp(layer_norm, x, gain, bias)[1](cotangent)

    plan = plan_of(gradients, f32(rows, width), f32(width), f32(width), f32(rows, width))
    assert len(plan.kernels) == 3 and sum(plan.arenas) < rows * width // 4


@pytest.mark.slow
def test_summaries_that_fusion_holds_back_are_right():
    def loss(gain, bias, x, labels):
        return cross_entropy(layer_norm(x, gain, bias), labels)

    def step(gain, bias, x, labels):
        value, gradients = zyxf.value_and_grad(loss, (0, 1, 2))(gain, bias, x, labels)
        norm = jnp.sqrt(sum((g * g).sum() for g in gradients))
        return value, [g / norm * 100 for g in gradients]

    labels = np.arange(601, dtype=np.int32) % 523
    check_kernels(step, sample(523), sample(523, seed=1), sample((601, 523)), labels)


@TARGETS
def test_a_product_that_is_only_wanted_transposed_takes_its_user_as_an_epilogue(target):
    def step(w, x, cotangent):
        return w - zyxf.vjp(lambda w: x @ w.T, w)[1](cotangent)[0]

    assert len(plan_of(step, f32(96, 80), f32(64, 80), f32(64, 96), target=target).kernels) == 1
    if target is CPU:
        check_kernels(step, whole(96, 80), whole(64, 80, seed=1), whole(64, 96, seed=2), tolerance=0)


@pytest.mark.parametrize(
    "taps, strides, padding",
    [((3, 3), (2, 2), "SAME"), ((1, 4), (2, 3), "VALID"), ((2, 5), (3, 1), ((4, -1), (0, 2)))],
)
@pytest.mark.slow
def test_the_gradients_of_strided_convolutions(monkeypatch, taps, strides, padding):
    def program(x, w):
        convolve = functools.partial(lax.conv_general_dilated, feature_group_count=2)
        y, pull_back = zyxf.vjp(lambda x, w: convolve(x, w, strides, padding), x, w)
        return pull_back(jnp.sign(y))

    monkeypatch.setattr(convolutions, "_WORK_FOR_PHASES", 0)
    check_kernels(program, whole(2, 6, 11, 14), whole(10, 3, *taps, seed=1), tolerance=0)


def test_a_convolution_on_the_tensor_cores_stores_no_padding():
    x, w = (zyxf.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in ((64, 31, 31, 64), (3, 3, 64, 96)))
    convolve = functools.partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    plan = plan_of(lambda x, w: nn.relu(convolve(x, w, (1, 1), "SAME")), x, w, target=H100)
    assert len(plan.kernels) == 1 and "fetched" not in plan.kernels[0].source


def test_a_summed_quotient_of_float16_takes_no_reciprocal_in_float16():
    x, y = np.full((256, 512, 1), 2**-12, np.float16), np.full((256, 1, 512), 2**-18, np.float16)
    program = zyxf.jit(lambda x, y: (x / y).sum(0))
    np.testing.assert_array_equal(program(x, y), np.full((512, 512), 2**14, np.float16))


def test_a_summed_product_keeps_a_quotient_whole():
    def weighted(likelihoods, x):
        shares = likelihoods / likelihoods.sum(1, keepdims=True)
        return ((shares[:, :, None] * x[:, None, :]).sum(0),)

    arguments = np.full((2048, 16), 2.0**-126, np.float32), np.full((2048, 8), 1000, np.float32)
    names = check_kernels(weighted, *arguments, tolerance=0)
    assert any(name.startswith(("matmul_tiled", "matmul_panels")) for name in names)


def test_a_long_running_sum_does_not_drift():
    x = np.full((8000, 3), 0.1, np.float32)
    exact = np.cumsum(x, 0, np.float64)
    for device in kernel_devices():
        down, along = zyxf.jit(lambda x: (x.cumsum(0), x.T.cumsum(1).T), device=device)(x)
        np.testing.assert_allclose([down, along], [exact, exact], rtol=3e-6)


@pytest.mark.slow
def test_a_sum_over_an_outer_product_is_a_product_of_sums():
    def sums(x, y, s):
        outer = zyxf.vmap(jnp.outer)(x, y)
        separable = (outer * outer).sum((1, 2)), (outer * s[:, None, None] * 2).sum((1, 2))
        joined = (outer * (x[0, :, None] + y[0])).sum((1, 2)), outer.sum()
        return separable, joined, (x[0, :, None, None] * y.T * x[0, 0]).sum((0, 2))

    check_kernels(sums, whole(96, 64) // 4, whole(96, 48, seed=1) // 4, whole(96, seed=2), tolerance=0)
    plan = plan_of(lambda x, y: (zyxf.vmap(jnp.outer)(x, y) ** 2).sum((1, 2)), f32(96, 700), f32(96, 300))
    assert len(plan.kernels) == 2 and not any("210000" in kernel.source for kernel in plan.kernels)


def test_a_product_of_sums_keeps_the_range_of_its_terms():
    def sums(a, b):
        return jnp.stack(
            [((a[0, :, None] * b[0]) ** 2).sum(), (a[1, :, None] * b[1]).sum(), (a[2, :, None] / b[2]).sum()]
        )

    a, b = (
        np.float32(scales)[:, None] * (1 + np.abs(sample((3, 600))))
        for scales in ([1e-25, 1e36, 1e-30], [1e20, 1e-9, 1e-36])
    )
    check_kernels(lambda a, b: jnp.log(sums(a, b)), a, b)

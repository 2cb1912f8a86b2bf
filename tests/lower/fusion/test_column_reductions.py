"""A kernel that reduces rows also sums down its columns."""

import ml_dtypes
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, kernel_devices
from tests.lower.harness import check_kernels, plan_of
from tests.support import assert_close, sample
from zyxf.graph import dims
from zyxf.lower.fusion import column_reductions
from zyxf.lower.plan.steps import Launch


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / jnp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias


def norm_gradients(x, gain, cotangent):
    return zyxf.vjp(layer_norm, x, gain, gain)[1](cotangent)


def readers_of_first_input(plan):
    return sum(isinstance(step, Launch) and 0 in step.slots for step in plan.steps)


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(column_reductions, "_LEAST_CPU_ELEMENTS", 0)
    monkeypatch.setattr(column_reductions, "_LEAST_SAVING", 1e-9)
    monkeypatch.setattr(column_reductions, "_MOST_BLOCK_ROWS", 7)


@pytest.mark.parametrize("target", [H100, CPU], ids=["cuda", "cpu"])
@pytest.mark.parametrize(
    "shape", [(16384, 4096), (13267, 3319), (8, 4096, 2048), (dims.named("n", 8192), 4096)], ids=str
)
def test_a_norms_gradient_reads_its_input_once(target, shape):
    x, gain = zyxf.ShapeDtypeStruct(shape, np.float32), zyxf.ShapeDtypeStruct(shape[-1:], np.float32)
    assert readers_of_first_input(plan_of(norm_gradients, x, gain, x, target=target)) == 1


FOLDED = {
    "norm": (norm_gradients, [(2050, 131), (131,), (2050, 131)]),
    "whole vectors": (norm_gradients, [(2, 140, 1024), (1024,), (2, 140, 1024)]),
    "one stage": (lambda x: (x.sum(1), x.max(0), x.sum(0) * 2), [(300, 640)]),
    "sums first": (lambda x: (x.sum(0) + 1, zyxf.nn.softmax(x)), [(300, 640)]),
    "by batch": (lambda x: (x.max(2), (x * x).sum(1)), [(3, 500, 200)]),
    "narrow": (lambda x: (x.max(1), x.astype(ml_dtypes.bfloat16).sum(0)), [(200, 256)]),
}


@pytest.mark.slow
@pytest.mark.parametrize(("function", "shapes"), FOLDED.values(), ids=FOLDED)
def test_folded_sums_are_right(at_any_size, function, shapes):
    arguments = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
    tolerance = 1e-4 if function is norm_gradients else None
    check_kernels(function, *arguments, tolerance=tolerance)
    # A GPU cuts a batch's columns into chunks that go across the batch.
    for target in [CPU] if function is FOLDED["by batch"][0] else [CPU, H100]:
        assert readers_of_first_input(plan_of(function, *arguments, target=target)) == 1


@pytest.mark.slow
def test_sums_that_the_rows_cannot_make_are_left_alone(at_any_size):
    def program(x, y, z, w):
        return (
            (x[:250].sum(1), x.sum(0)),
            ((y - y.mean(0)).max(1), (y * y.sum(1)[::-1, None]).sum(0)),
            (z.sum(1), jnp.pad(z, ((0, 2), (0, 0)), constant_values=1).reshape(2, -1, 256).sum(1)),
            (w.sum(1), (w - w.mean(0)).max(0), (w * w.sum(1)).sum(0)),
        )

    check_kernels(program, *(sample((256, 256), seed=seed) / 4 for seed in range(4)), tolerance=1e-4)


def test_any_number_of_rows_and_a_donated_cotangent(at_any_size):
    for device in kernel_devices():
        jitted = zyxf.jit(
            norm_gradients, dynamic_axes=({0: "n"}, None, {0: "n"}), donate_argnums=2, device=device
        )
        for rows in (1, 9, 700):
            arguments = sample((rows, 256)), sample((256,)), sample((rows, 256), seed=1)
            for actual, expected in zip(
                jitted(*arguments), zyxf.jit(norm_gradients, backend="numpy")(*arguments)
            ):
                assert_close(actual, expected, 1e-4)

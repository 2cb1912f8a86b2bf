"""All the users of a fused 16-bit float see the same number, wherever the kernels divide."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import kernel_devices
from tests.lower.harness import check_kernels, plan_of
from tests.support import sample
from zyxf import lax, nn

NARROW = pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16], ids=["bfloat16", "float16"])


def results(function, *args):
    for device in kernel_devices():
        yield zyxf.tree.map(lambda x: np.asarray(x, np.float32), zyxf.jit(function, device=device)(*args))


GAPS = {
    "least of a column": lambda y: y - y.min(0, keepdims=True),
    "least of all": lambda y: y - y.min(),
    "running least": lambda y: y - lax.cummin(y, 1),
    "first when sorted": lambda y: y - jnp.sort(y)[:, :1],
    "picked": lambda y: y - jnp.take_along_axis(y, y.argmin(0, keepdims=True), 0),
    "guarded": lambda y: jnp.where(y <= 1, 1 - y, 0),
    "less than its total": lambda y: (e := abs(y) * jnp.eye(*y.shape, dtype=y.dtype)).sum(0) - e,
    "centred, then least": lambda y: (z := y - y.mean(1, keepdims=True)) - z.min(0, keepdims=True),
}


@pytest.mark.slow
@NARROW
def test_nothing_is_below_its_own_least_element(dtype):
    def gaps(x):
        # A scale for each, so that no value is stored for another's sake.
        return {name: gap(x * (1.7 + n / 9)) for n, (name, gap) in enumerate(GAPS.items())}

    for found in results(gaps, sample((300, 100)).astype(dtype)):
        assert {name: gap.min() for name, gap in found.items()} == dict.fromkeys(GAPS, 0)


@NARROW
def test_a_certain_class_has_a_log_probability_of_zero(dtype):
    def picked(x, labels):
        return [jnp.take_along_axis(nn.log_softmax(x / heat), labels, 1) for heat in (0.07, 0.0013)]

    x = np.zeros((64, 1000), dtype)
    x[:, 0] = 10
    for found in results(picked, x, np.zeros((64, 1), np.int32)):
        assert not np.any(found)


@NARROW
def test_a_value_that_is_the_same_at_every_step_is_not_below_its_least_element(dtype):
    def gaps(a, b, scales):
        def step(_, scale):
            y = a[:, None] * b
            return None, (y - y.min(0)) * scale

        return lax.scan(step, None, scales)[1]

    for found in results(gaps, sample(300).astype(dtype), sample(100).astype(dtype), np.ones(3, dtype)):
        assert found.min() == 0


def test_a_value_that_only_arithmetic_uses_is_not_rounded():
    (kernel,) = plan_of(lambda x: nn.gelu(x * 3), zyxf.ShapeDtypeStruct((1,), jnp.bfloat16)).kernels
    assert kernel.definition.count("round_to_bfloat16") == 1


def test_a_number_that_was_bfloat16_reaches_a_float32_product_whole():
    def product(x, w):
        return (jnp.tile(x.astype(jnp.bfloat16), (2, 32)).astype(np.float32) @ w.T,)

    check_kernels(product, np.arange(1, 9, dtype=np.float16), np.ones((12, 256), np.float32), tolerance=0)


@NARROW
def test_a_guard_holds_within_a_fused_loop(dtype):
    def least_gap(x):
        def step(i, least):
            y = x * 1.7 + i / 7
            return jnp.minimum(least, jnp.where(y <= 1, 1 - y, 0)).astype(dtype)

        return lax.fori_loop(0, 5, lambda i, least: step(i.astype(dtype), least), jnp.ones_like(x))

    for found in results(least_gap, sample((20000,)).astype(dtype)):
        assert found.min() == 0

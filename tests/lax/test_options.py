"""The ways to ask `lax` for a precision, a scale or a generator, where JAX on a CPU is no reference."""

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import lax, nn

A, B = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)


@pytest.mark.parametrize("accuracy", [lax.AccuracyMode.HIGHEST, lax.Tolerance(ulps=1)])
def test_the_highest_accuracy_is_a_correct_rounding(accuracy):
    x = np.linspace(-3, 3, 1001, dtype=np.float32)
    result = zyxf.jit(lambda x: lax.tanh(x, accuracy=accuracy))(x)
    np.testing.assert_array_equal(result, np.float32(np.tanh(np.float64(x))), strict=True)


def test_a_tolerance_must_allow_some_error():
    for errors in ({}, {"atol": -1, "ulps": 2}):
        with pytest.raises(ValueError, match="must be positive"):
            lax.Tolerance(**errors)


@pytest.mark.parametrize(
    ("precision", "operand", "total"),
    [
        (lax.DotAlgorithmPreset.BF16_BF16_F32, jnp.bfloat16, np.float32),
        ("F16_F16_F16", np.float16, np.float16),
        ("F64_F64_F64", np.float64, np.float64),
        (lax.DotAlgorithm(np.float16, np.float16, np.float32), np.float16, np.float32),
        (lax.DotAlgorithm(jnp.bfloat16, jnp.bfloat16, np.float32, 3, 3, 6), np.float32, np.float32),
    ],
)
def test_an_algorithm_rounds_the_operands_and_the_sum(precision, operand, total, host):
    a, b = (x.astype(operand).astype(np.float64) for x in (A, B))
    result, pull_back = zyxf.vjp(lambda x: jnp.matmul(x, B, precision=precision), A)
    np.testing.assert_allclose(result, np.float32((a @ b).astype(total)), atol=1e-6, strict=True)
    np.testing.assert_allclose(pull_back(jnp.eye(8))[0], np.float32(b.T), atol=1e-6, strict=True)


def test_a_preset_for_float8_takes_only_that(host):
    small = A.astype(jnp.float8_e4m3fn)
    result = lax.dot(small, small, precision="ANY_F8_ANY_F8_F32", preferred_element_type=np.float32)
    np.testing.assert_allclose(result, np.float32(small) @ np.float32(small), atol=1e-6)
    with pytest.raises(ValueError, match="needs float8 operands"):
        lax.dot(A, B, precision="ANY_F8_ANY_F8_F32")


def test_each_scale_serves_a_run_of_the_contracted_axis(host):
    expected = (A * B[:, :2].repeat(4, 1)) @ (B * A[:4].repeat(2, 0))
    scaled = lax.scaled_dot(A, B, lhs_scale=B[:, :2], rhs_scale=A[:4], preferred_element_type=np.float32)
    np.testing.assert_allclose(scaled, expected, atol=1e-5)
    np.testing.assert_allclose(
        nn.scaled_matmul(A[None], B.T[None], B[None, :, :2], A[:4].T[None])[0], expected, atol=1e-5
    )
    assert lax.scaled_dot(A, B).dtype == jnp.bfloat16
    with pytest.raises(TypeError, match="must divide the contracting axes"):
        lax.scaled_dot(A, B, lhs_scale=B[:2])


@pytest.mark.parametrize("algorithm", [lax.RandomAlgorithm.RNG_PHILOX, lax.RandomAlgorithm.RNG_THREE_FRY])
def test_wide_states_and_bits_are_jaxs(algorithm, host):
    state = np.uint64([2**63 + 5, 2**32 - 2])
    with zyxf.enable_x64(), jax.enable_x64():
        ours, theirs = (
            m.lax.rng_bit_generator(state, (2, 3), "uint64", m.lax.RandomAlgorithm(algorithm))
            for m in (zyxf, jax)
        )
    assert [x.tolist() for x in ours] == [x.tolist() for x in theirs]


def test_pbroadcast_gives_every_member_the_sources_value(host):
    def shared(x):
        return zyxf.vmap(lambda row: lax.pbroadcast({"row": row}, "i", 2), axis_name="i")(x)["row"]

    np.testing.assert_array_equal(shared(A), A[[2] * 8])
    np.testing.assert_array_equal(zyxf.grad(lambda x: shared(x).sum())(A)[:, 0], 8 * np.eye(8)[2])


def test_qdwh_says_whether_it_has_converged(host):
    u, h, steps, has_converged = lax.linalg.qdwh(A[:, :5] * 1e20)
    np.testing.assert_allclose(u @ h / 1e20, A[:, :5], atol=1e-5)
    assert has_converged and steps <= 6 and not lax.linalg.qdwh(A, max_iterations=1)[3]

"""Partitions and quantiles, which select, beside JAX's, which sort."""

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp

TIED = np.random.default_rng(0).integers(-6, 7, (3, 23)).astype(np.float32)
TIED[0, [2, 9]], TIED[1, [4, 5, 20]] = np.nan, [-0.0, 0.0, -0.0]


@pytest.mark.parametrize("name", ["partition", "argpartition"])
@pytest.mark.parametrize("kth", [0, 4, 11, 12, 20, 22, -1, -5, -20, -23])
def test_a_partition_has_the_order_of_jaxs(name, kth):
    expected = np.asarray(getattr(jax.numpy, name)(TIED.T, kth % 23, 0))
    actual = np.asarray(getattr(jnp, name)(TIED.T, kth, 0))
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert (np.signbit(actual) == np.signbit(expected)).all()


def test_a_partition_puts_every_nan_last():
    x = np.float32([2, -np.nan, 1, np.nan])
    assert jnp.partition(x, 1)[:2].tolist() == [1, 2] and jnp.argpartition(x, 1).tolist() == [2, 0, 1, 3]


def test_a_partition_of_complex_numbers():
    assert jnp.partition(np.complex64([2, 1 + 1j, 3, 1 - 1j]), 1).tolist() == [1 - 1j, 1 + 1j, 3, 2]


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
def test_a_quantiles_gradient_goes_to_the_same_ties_as_jaxs(method):
    def gradient(m):
        return m.grad(lambda x: m.numpy.quantile(x, np.float32([0.2, 0.5]), 1, method=method).sum())(TIED[1:])

    np.testing.assert_allclose(gradient(zyxf), gradient(jax), atol=1e-6)

"""Taylor mode against nested `jvp` along the same curve, and against JAX."""

import math

import jax.experimental.jet
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import lax
from zyxf.experimental.jet import jet

X, *TERMS = np.random.default_rng(0).uniform(0.2, 0.9, (4, 3))
FUNCTIONS = {
    "elementary": lambda x: jnp.sin(x) * jnp.exp(-x) / jnp.sqrt(1 + x**2) + jnp.log(x) ** 3 - 2 / x,
    "powers": lambda x: x ** x[::-1] + jnp.arctan2(x, x[0]) + jnp.tanh(x[0] / x),
    "arrays": lambda x: jnp.sort(jnp.outer(x, x) @ x).cumsum().at[1].mul(x.max()) * x.prod(),
    "custom rules": lambda x: zyxf.nn.softplus(x) * zyxf.jit(zyxf.nn.relu)(x - 0.5) + lax.stop_gradient(x),
    "linear algebra": lambda x: jnp.linalg.solve(jnp.outer(x, x) + jnp.eye(3), x),
    "control flow": lambda x: lax.scan(lambda c, y: (c * y, c), x[0], x)[1] * (x if x[0] > 0 else -x),
    "complex": lambda x: abs(jnp.exp(1j * x) + x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_nested_jvp(name, host):
    def along(t):
        return FUNCTIONS[name](
            X + sum(term * t ** (k + 1) / math.factorial(k + 1) for k, term in enumerate(TERMS))
        )

    with zyxf.enable_x64():
        value, derivatives = jet(FUNCTIONS[name], (X,), (TERMS,))
        for actual in (value, *derivatives):
            np.testing.assert_allclose(actual, along(0.0), 1e-11)
            along = lambda t, f=along: zyxf.jvp(f, (t,), (1.0,))[1]  # noqa: E731


@pytest.mark.parametrize("scaled", [True, False])
def test_as_in_jax_under_transforms(scaled):
    def program(fw, jet):
        def loss(x):
            f = lambda x, y: {"a": fw.numpy.exp(x) * y}  # noqa: E731
            return jet(f, (x, x), ((x, 2 * x), (x, x)), factorial_scaled=scaled)[1]["a"][1]

        return fw.jit(fw.vmap(fw.value_and_grad(loss)))(np.float32(X))

    np.testing.assert_allclose(program(zyxf, jet), program(jax, jax.experimental.jet.jet), 1e-5)


def test_the_program_grows_polynomially(host):
    def size(order):
        expand = lambda x: jet(lambda x: jnp.tanh(jnp.sin(x) / x), (x,), ([x] * order,))  # noqa: E731
        return len(zyxf.make_jaxpr(expand)(1.0).eqns)

    assert size(12) < 8 * size(6)


def test_bad_series():
    with pytest.raises(ValueError, match="one length"):
        jet(jnp.add, (1.0, 2.0), ((1.0,), (1.0, 0.0)))
    with pytest.raises(ValueError, match=r"must be float32\[3\]"):
        jet(jnp.sin, (np.float32(X),), ((1.0,),))

"""`linear_call` is transposed by the function that it is given."""

import jax
import numpy as np
import pytest

import zyxf
from tests.support import assert_close, sample

MATRIX, X = sample((3, 4)), sample(4, seed=1)


def product(m, matrix, x):
    # It is twice the true transpose, so that its use shows.
    call = m.custom_derivatives.linear_call
    return call(lambda a, x: {"y": a @ x[0]}, lambda a, y: [2 * y["y"] @ a], matrix, [x])["y"]


def loss(m, matrix, x):
    return m.numpy.sin(product(m, matrix, x)).sum()


USES = {
    "value": lambda m: product(m, MATRIX, X),
    "jvp": lambda m: m.jvp(lambda x: product(m, MATRIX, x), (X,), (X + 1,)),
    "grad of jit": lambda m: m.grad(m.jit(lambda *args: loss(m, *args)), 1)(MATRIX, X),
    "grad of grad": lambda m: m.grad(lambda x: m.grad(loss, 2)(m, MATRIX, x).sum())(X),
    "transpose": lambda m: m.linear_transpose(lambda x: product(m, MATRIX, x), X)(X[:3]),
}


@pytest.mark.parametrize("name", USES)
def test_it_agrees_with_jax(name, host):
    assert_close(USES[name](zyxf), USES[name](jax))


def test_mapping_it_equals_a_loop(host):
    matrices = sample((2, 3, 4))
    gradient = zyxf.grad(lambda x: zyxf.vmap(lambda a: loss(zyxf, a, x))(matrices).sum())(X)
    assert_close(gradient, np.sum([jax.grad(loss, 2)(jax, a, X) for a in matrices], 0))


def test_residuals_have_no_derivative(host):
    with pytest.raises(TypeError, match="Only linear_args"):
        zyxf.grad(loss, 1)(zyxf, MATRIX, X)

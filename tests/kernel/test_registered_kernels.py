"""A user's kernels, registered for a pattern, are compiled into programs that never name them."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import kernel, lax


def gram_sums(x):
    """It stores a square matrix that the kernels do without, so they win by any estimate."""
    return (x @ x.T).sum(1)


def first(x, *others):
    return x


@kernel.define(results=lambda x, weights: zyxf.ShapeDtypeStruct(x.shape[1:], x.dtype), groups=1, group_size=8)
def column_sums(k, x, weights, sums):
    for column in k.spread(x.shape[1]):
        total = k.variable(0.0)
        for row in k.range(x.shape[0]):
            total += x[row, column] * weights[row]
        sums[column] = total


@kernel.define(results=first, groups=1, group_size=8)
def spread_back(k, x, cotangent, sums, weighted_sums, gradient):
    for row, column in k.spread(x.shape):
        gradient[row, column] = cotangent[row] * sums[column] + weighted_sums[column]


def forward(x):
    sums = column_sums(x, jnp.ones(len(x)))
    return x @ sums, (x, sums)


def backward(residuals, cotangent):
    x, sums = residuals
    return (spread_back(x, cotangent, sums, column_sums(x, cotangent)),)


@zyxf.custom_vjp
def by_columns(x):
    return forward(x)[0]


by_columns.defvjp(forward, backward)

EXAMPLE = zyxf.ShapeDtypeStruct((4, 4), np.float32)
X = np.random.default_rng(0).standard_normal((1024, 16)).astype(np.float32) / 16


@pytest.fixture(autouse=True)
def needs_kernels():
    if zyxf.devices()[0].backend == "numpy":
        pytest.skip("The numpy device is offered no implementations.")


def launches(function, name):
    return function.lower(X).compile().as_text().count(name)


def test_the_forward_and_backward_kernels_are_picked():
    step = zyxf.jit(zyxf.value_and_grad(lambda x: jnp.sin(gram_sums(x)).sum()))
    expected = step(X)
    with kernel.register(gram_sums, by_columns, (X[:8],)):
        assert launches(step, "column_sums") and launches(step, "spread_back")
        for actual, wanted in zip(step(X), expected):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)
    assert not launches(step, "column_sums")


def test_the_next_call_sees_a_registration_and_its_removal():
    def negated(x):
        """Wrong on purpose, to show which way ran."""
        return -by_columns(x)

    def in_a_loop(x):
        return lax.map(gram_sums, x[None])[0]

    x = jnp.asarray(X)
    functions = [zyxf.jit(gram_sums), in_a_loop]
    expected = X @ X.sum(0)

    def check(sign):
        for function in functions * 2:
            np.testing.assert_allclose(function(x), sign * expected, rtol=1e-4, atol=1e-4)

    check(1)
    with kernel.register(gram_sums, negated, (EXAMPLE,)):
        check(-1)
    check(1)


def test_a_rule_that_cannot_be_transposed_leaves_the_gradient_to_the_pattern():
    @zyxf.custom_jvp
    def forward_mode_only(x):
        return forward(x)[0]

    @forward_mode_only.defjvp
    def rule(primals, tangents):
        (x,), (change,) = primals, tangents
        result, (_, sums) = forward(x)
        return result, change @ sums + x @ column_sums(change, jnp.ones(len(x)))

    def loss(x):
        return jnp.sin(gram_sums(x)).sum()

    expected = zyxf.grad(loss)(X[:8])
    with kernel.register(gram_sums, forward_mode_only, (EXAMPLE,)):
        np.testing.assert_allclose(zyxf.jit(zyxf.grad(loss))(X[:8]), expected, rtol=1e-4, atol=1e-5)

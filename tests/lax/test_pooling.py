import itertools

import jax
import ml_dtypes
import numpy as np
import pytest

import zyxf
from tests.support import assert_close, check, check_unjitted, sample
from zyxf import lax

# Whole numbers, so that most windows have ties.
X = np.round(sample((6, 7)))
INITS = {"add": 0.0, "max": -np.inf, "min": np.inf}
# Window, strides, padding and the two dilations.
GRIDS = {
    "tiles": ((2, 3), (2, 3), "VALID"),
    "overlapping": ((3, 2), (1, 2), "SAME"),
    "gaps": ((1, 2), (2, 4), "SAME_LOWER"),
    "few wide windows": ((5, 7), (1, 1), "VALID"),
    "padded": ((3, 3), (2, 1), [(2, 1), (0, 2)]),
}
DILATED = {
    "window": ((2, 3), (1, 2), "SAME", None, (3, 2)),
    "base": ((3, 2), (2, 1), "SAME", (2, 3)),
    "cropped": ((2, 2), (1, 3), [(-1, 2), (1, -2)], (2, 1), (1, 2)),
    "no room": ((9, 1), (1, 1), "VALID"),
}


def pooled(m, op, grid, x):
    return m.lax.reduce_window(x, INITS[op], getattr(m.lax, op), *grid)


@pytest.mark.parametrize("op", INITS)
def test_values(op):
    check_unjitted(lambda m, x: {name: pooled(m, op, grid, x) for name, grid in (GRIDS | DILATED).items()}, X)


@pytest.mark.parametrize("op", INITS)
@pytest.mark.parametrize("grid", GRIDS)
def test_derivatives_to_second_order(op, grid):
    def program(m, tied, distinct):
        def f(x):
            return pooled(m, op, GRIDS[grid], x)

        gradient = m.grad(lambda x: m.numpy.sin(f(x)).sum())
        return gradient(tied), m.jvp(f, (distinct,), (tied,)), m.jvp(gradient, (distinct,), (tied,))

    check_unjitted(program, X, sample(X.shape, seed=1))


def test_forward_mode_follows_the_same_first_winner():
    """JAX's own forward mode may pick another of the ties."""
    direction = sample(X.shape, seed=1)
    jacobian = jax.jacrev(lambda x: pooled(jax, "max", GRIDS["overlapping"], x))(X)
    _, tangent = zyxf.jvp(lambda x: pooled(zyxf, "max", GRIDS["overlapping"], x), (X,), (direction,))
    assert_close(tangent, np.tensordot(jacobian, direction))


@pytest.mark.parametrize("grid", DILATED)
def test_gradient_of_dilated_sums(grid):
    check_unjitted(lambda m, x: m.grad(lambda x: (pooled(m, "add", DILATED[grid], x) ** 2).sum())(x), X)


@pytest.mark.parametrize("op", ["add", "max"])
def test_batching(op):
    def program(m, x):
        return m.vmap(m.value_and_grad(lambda x: (pooled(m, op, GRIDS["padded"], x) ** 2).sum()), 1)(x)

    check(program, np.stack([X, -X, X[::-1]], 1))


def test_init_values_count_once_and_identities_take_any_dtype():
    def program(m, x):
        def fold(x, init, computation):
            return m.lax.reduce_window(x, init, computation, (2, 2), (1, 2), "SAME")

        lax = m.lax
        return [
            fold(x, 10.0, lax.add),
            fold(x, x[0, 0], m.numpy.maximum),
            fold(x, 1.0, lambda a, b: b * a),
            fold(x, 0, lax.add),
            fold(x.astype(np.int8), -np.inf, lax.max),
            fold(x.astype(ml_dtypes.bfloat16), np.inf, lax.min),
            fold(x > 0, False, lax.bitwise_or),
            fold(m.numpy.full((3, 3), 1.0), 0.0, lax.add),
            lax.reduce_window(x, 0.0, lax.add, (1, 1)),
        ]

    check_unjitted(program, X)


def test_any_computation_over_a_pytree():
    def program(m, x):
        def best(a, b):
            wins = (a["value"] > b["value"]) | ((a["value"] == b["value"]) & (a["at"] < b["at"]))
            return {key: m.lax.select(wins, a[key], b[key]) for key in a}

        operand = {"value": x, "at": m.numpy.arange(x.size).reshape(x.shape)}
        return m.lax.reduce_window(operand, {"value": -np.inf, "at": -1}, best, *DILATED["cropped"])

    check(program, X)


def test_gradient_of_any_computation():
    def soft_maximum(x):
        return lax.reduce_window(x, -30.0, zyxf.numpy.logaddexp, *GRIDS["padded"]).sum()

    expected = jax.grad(lambda x: jax.numpy.log(pooled(jax, "add", GRIDS["padded"], jax.numpy.exp(x))).sum())
    assert_close(zyxf.grad(soft_maximum)(X), expected(X))


def test_padtype_to_pads():
    for *sizes, scheme in itertools.product((0, 5, 6), (1, 2, 7), (1, 4), ("VALID", "same", "SAME_LOWER")):
        arguments = (*([size] for size in sizes), scheme)
        assert lax.padtype_to_pads(*arguments) == jax.lax.padtype_to_pads(*arguments)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"window_dimensions": (2,)}, TypeError, r"window_dimensions.*\(6, 7\)"),
        ({"window_strides": (1, 0)}, TypeError, "window_strides"),
        ({"padding": [(1, 1)]}, ValueError, "pair of integers"),
        ({"init_value": 1}, TypeError, "a float32 scalar"),
        ({"init_value": X}, TypeError, "a float32 scalar"),
        ({"init_value": (0.0, 0.0)}, ValueError, "the same structure"),
        ({"computation": lax.lt}, TypeError, r"float32\[\], but returned bool\[\]"),
    ],
)
def test_errors(change, error, message):
    valid = {"operand": X, "init_value": 0.0, "computation": lax.add, "window_dimensions": (2, 2)}
    with pytest.raises(error, match=rf"\[reduce_window\].*{message}"):
        lax.reduce_window(**valid | change)

"""`minimize` finds the minima that JAX's finds, and says when it has not."""

import jax
import jax.scipy.optimize
import numpy as np
import pytest

import zyxf
from tests.support import assert_close, sample
from zyxf import numpy as jnp
from zyxf.scipy import optimize

DESIGN, TARGET = sample((30, 4)), sample(30, seed=1)
PROBLEMS = {
    "rosenbrock": (lambda xp, x: xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), np.zeros(4)),
    "himmelblau": (lambda xp, x: (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2, np.ones(2)),
    "logistic": (lambda xp, x: xp.logaddexp(0, -TARGET * (DESIGN @ x)).mean(), np.zeros(4)),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_minima_are_those_of_jax(name, host):
    function, start = PROBLEMS[name]

    def solve(m):
        with m.enable_x64(True):
            options = {"gtol": 1e-8}
            return m.scipy.optimize.minimize(
                lambda x: function(m.numpy, x), start, method="BFGS", options=options
            )

    ours, theirs = solve(zyxf), solve(jax)
    assert ours._fields == theirs._fields == optimize.OptimizeResults._fields
    assert ours.success and ours.status == 0
    assert int(ours.nfev) <= 2 * int(theirs.nfev)
    for field in ("x", "fun", "jac"):
        assert_close(getattr(ours, field), getattr(theirs, field), 1e-6, field)


def test_it_is_compiled_and_mapped():
    def solve(target):
        return optimize.minimize(
            lambda x, y: jnp.mean((DESIGN @ x - y) ** 2), jnp.zeros(4), (target,), method="BFGS"
        )

    targets = sample((3, 30), seed=2)
    found = zyxf.jit(zyxf.vmap(solve))(targets)
    assert found.success.all()
    assert_close(found.x, np.linalg.lstsq(DESIGN, targets.T)[0].T, 1e-4)


def test_a_step_that_leaves_the_domain_is_shortened(host):
    found = optimize.minimize(
        lambda x: jnp.sum(50 * x - jnp.log(x)), jnp.array([0.5]), method="BFGS", tol=1e-3
    )
    assert found.success
    assert_close(found.x, np.float32([0.02]), 1e-5)


@pytest.mark.parametrize(
    ("function", "options", "status"),
    [
        (lambda x: jnp.sum(jnp.cosh(x - jnp.array([2, 5]))), {"maxiter": 1}, 1),
        (lambda x: jnp.sum(x), {}, 5),
        (lambda x: jnp.sum(x * jnp.nan), {}, 3),
    ],
)
def test_a_failure_is_reported(function, options, status, host):
    found = optimize.minimize(function, jnp.ones(2), method="BFGS", options=options)
    assert (found.success, found.status) == (False, status)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="only method"):
        optimize.minimize(jnp.sum, jnp.ones(2), method="CG")
    with pytest.raises(ValueError, match="real vector"):
        optimize.minimize(jnp.sum, jnp.ones((2, 2)), method="BFGS")
    with pytest.raises(TypeError, match="'ftol'"):
        optimize.minimize(jnp.sum, jnp.ones(2), method="BFGS", options={"ftol": 1})
    with pytest.raises(TypeError, match="must be a tuple"):
        optimize.minimize(jnp.sum, jnp.ones(2), [1], method="BFGS")

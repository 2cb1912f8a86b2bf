"""`custom_linear_solve`, and the iterative solvers that are built on it."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, check, check_unjitted, sample
from zyxf import lax
from zyxf.scipy.sparse import linalg
from zyxf.test_util import check_grads

MATRICES = sample((2, 4, 4)) / 8 + np.eye(4, dtype=np.float32)
SIDES = sample((2, 4), seed=1)


def richardson(m, matvec, b):
    """Reverse mode cannot pass through this loop. The aux is the number of steps."""

    def step(state):
        return m.tree.map(lambda x, b, image: x + b - image, state[0], b, matvec(state[0])), state[1] + 1

    return m.lax.while_loop(lambda state: state[1] < 30, step, (b, 0))


def solution(m, a, b, symmetric=False):
    def matvec(x):
        whole = ((a + a.T) / 2 if symmetric else a) @ m.numpy.concatenate([x["head"], x["tail"]])
        return {"head": whole[:1], "tail": whole[1:]}

    def solve(matvec, b):
        return richardson(m, matvec, b)

    sides = {"head": b[:1], "tail": b[1:]}
    x, steps = m.lax.custom_linear_solve(matvec, sides, solve, None if symmetric else solve, symmetric, True)
    return x["tail"] * steps / 30


@pytest.mark.parametrize("symmetric", [False, True])
def test_derivatives_to_second_order(symmetric, host):
    with zyxf.enable_x64():
        arguments = host((np.float64(MATRICES[0]), np.float64(SIDES[0])))
        check_grads(lambda a, b: solution(zyxf, a, b, symmetric), arguments, 2)


@pytest.mark.slow
def test_transforms_agree_with_jax():
    def program(m, a, b):
        def f(a, b):
            return solution(m, a, b)

        return {
            "matrices": m.vmap(f, (0, None))(a, b[0]),
            "gradient of sides": m.grad(lambda *args: m.vmap(f, (None, 0))(*args).sum(), (0, 1))(a[0], b),
            "jacobian": m.jacrev(f)(a[0], b[0]),
            "mapped cg": m.vmap(m.grad(lambda a: m.scipy.sparse.linalg.cg(a @ a.T, b[0])[0].sum()))(a),
        }

    check(program, MATRICES, SIDES, tolerance=1e-4)


def test_what_only_the_solver_closes_over_has_no_derivative(host):
    def f(scale):
        return lax.custom_linear_solve(lambda x: 2 * x, 1.0, lambda _, b: b / scale, symmetric=True)

    assert zyxf.value_and_grad(f)(2.0) == (0.5, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cg", "bicgstab"])
@pytest.mark.parametrize("phase", [1, 1j])
def test_iterative_solvers_agree_with_jax(name, phase, host):
    def program(m, a, b):
        solver = getattr(m.scipy.sparse.linalg, name)
        a = a @ a.conj().T if name == "cg" else a
        return {
            "cut short": solver(a, b, b * 0.5, maxiter=2, M=lambda x: x / a.diagonal())[0],
            "loose": solver(lambda x: [a @ x[0], 2 * x[1]], [b, b[:2]], atol=0.3),
            "gradient": m.grad(lambda a, b: abs(solver(a, b)[0]).sum(), (0, 1))(a, b),
        }

    check_unjitted(program, MATRICES[0] + phase * MATRICES[1] / 4, SIDES[0] * phase, tolerance=1e-4)


@pytest.mark.parametrize("solver", [linalg.cg, linalg.bicgstab])
def test_a_system_that_is_solved_at_once_gives_no_nan(solver, host):
    sides = np.float32([[0, 0], [1, 2]])
    assert_close(zyxf.vmap(lambda b: solver(jnp.eye(2) * 2, b)[0])(sides), sides / 2)


def halve(matvec, b):
    return b / 2


@pytest.mark.parametrize(
    "call, error, words",
    [
        (zyxf.grad(lambda b: lax.custom_linear_solve(jnp.negative, b, halve)), TypeError, "transpose_solve"),
        (lambda b: lax.custom_linear_solve(lambda x: x[None], b, halve), TypeError, "result of matvec"),
        (lambda b: lax.custom_linear_solve(jnp.negative, b, halve, has_aux=True), TypeError, "a pair"),
        (lambda b: linalg.cg(np.ones((2, 3)), np.ones(3)), ValueError, "square"),
        (lambda b: linalg.cg("A", b), TypeError, "function or a matrix"),
        (lambda b: linalg.cg(np.eye(2), np.ones(2), np.ones(3)), ValueError, "x0 must have"),
    ],
)
def test_bad_input(call, error, words, host):
    with pytest.raises(error, match=words):
        call(1.0)

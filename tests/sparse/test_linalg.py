"""The sparse solvers, the older formats, and `sparsify` of loops, branches and gathers."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental import sparse as reference

import zyxf
import zyxf.numpy as jnp
from tests.sparse.test_operations import assert_same
from zyxf import lax
from zyxf.experimental import sparse

RANDOM = np.random.default_rng(0)
DENSE = np.float32(RANDOM.normal(size=(6, 6)) * (RANDOM.random((6, 6)) < 0.4) + 3 * np.eye(6))
VECTOR = np.float32(RANDOM.normal(size=6))


def test_spsolve_has_the_derivatives_of_a_dense_solve(host):
    m = scipy.sparse.csr_array(DENSE)

    def solved(data, b):
        return sparse.linalg.spsolve(data, m.indices, m.indptr, b)

    def densely(data, b):
        return jnp.linalg.solve(sparse.BCSR((data, m.indices, m.indptr), shape=m.shape).todense(), b)

    for transform in (zyxf.jit, lambda f: zyxf.jacrev(f, (0, 1)), lambda f: zyxf.jacfwd(f, (0, 1))):
        assert_same(*(zyxf.device_get(transform(f)(m.data, VECTOR)) for f in (solved, densely)))
    assert np.isnan(solved(0 * m.data, VECTOR)).all()
    with pytest.raises(ValueError, match="one float dtype"):
        solved(m.data, np.arange(6))


@pytest.mark.parametrize("form", [jnp.asarray, sparse.BCSR.fromdense, lambda a: a.__matmul__])
def test_lobpcg_finds_the_largest_eigenvalues(form, host):
    matrix = np.float32(np.diag(np.linspace(0, 3, 40) ** 2) + np.eye(40, k=1) + np.eye(40, k=-1))
    start = np.float32(np.random.default_rng(0).normal(size=(40, 3)))
    values, vectors, steps = sparse.linalg.lobpcg_standard(form(jnp.asarray(matrix)), start, tol=1e-8)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix)[::-1][:3], rtol=1e-5)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-4)
    assert 0 < steps < 60


@pytest.mark.parametrize("kind", ["COO", "CSR", "CSC"])
def test_the_older_formats_are_jaxs(kind, host):
    def program(m, s):
        matrix = getattr(s, kind).fromdense(DENSE[:4], nse=15)
        slopes = m.grad(lambda v: (matrix @ v).sum())(VECTOR)
        return (
            m.tree.leaves(matrix),
            m.jit(lambda a: a @ DENSE)(matrix),
            matrix.T @ VECTOR[:4],
            s.todense(matrix),
            slopes,
        )

    assert_same(program(zyxf, sparse), program(jax, reference))
    assert repr(getattr(sparse, kind).fromdense(DENSE).T) == repr(getattr(reference, kind).fromdense(DENSE).T)


def test_the_older_formats_functions(host):
    coo, csr = sparse.coo_fromdense(DENSE), sparse.csr_fromdense(DENSE)
    assert isinstance(coo, sparse.COO) and isinstance(csr, sparse.CSR) and isinstance(csr.T, sparse.CSC)
    assert_same([sparse.coo_todense(coo), sparse.csr_todense(csr)], [DENSE] * 2)
    assert_same(
        [sparse.coo_matvec(coo, VECTOR, True), sparse.csr_matvec(csr, VECTOR, True)], [VECTOR @ DENSE] * 2
    )
    assert_same([sparse.coo_matmat(coo, DENSE), sparse.csr_matmat(csr, DENSE)], [DENSE @ DENSE] * 2)


PROGRAMS = {
    "scan": lambda m, v: lax.scan(lambda x, s: (m @ x / s, x.sum()), v, jnp.arange(3.0, 6)),
    "while": lambda m, v: lax.while_loop(
        lambda c: abs(c[1]).sum() < 20, lambda c: (c[0] * 1.5, c[0] @ c[1]), (m, v / 9)
    ),
    "cond": lambda m, v: lax.cond(v[0] > v[1], lambda: m.T * 2, lambda: -m),
    "gather": lambda m, v: m[:, jnp.array([[5, 0], [-2, 9]])],
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("kind", [sparse.BCOO, sparse.BCSR])
def test_sparsify_follows_control_flow(name, kind, host):
    expected = zyxf.device_get(PROGRAMS[name](jnp.asarray(DENSE), jnp.asarray(VECTOR)))
    assert_same(sparse.sparsify(PROGRAMS[name])(kind.fromdense(DENSE), VECTOR), expected)

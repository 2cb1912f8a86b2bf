"""The steps of a plan that call LAPACK."""

from pathlib import Path

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
import zyxf.scipy
from tests.devices import CPU, kernel_devices
from tests.lower.harness import plan_of
from tests.marks import needs_kernels
from tests.support import assert_close, assert_trees_close, sample

# Odd, so that every other matrix of a stack is not aligned as SciPy likes.
N = 101


def factorisations(m, a):
    nl, solve = m.numpy.linalg, m.lax.linalg.triangular_solve
    a = a / 32 + 2 * m.numpy.eye(N, dtype=a.dtype)
    factor = nl.cholesky(a)
    solves = [
        solve(factor, b, left_side=True, lower=True, transpose_a=turned)
        for b in (a[..., :1], a[..., :5], a[..., :5, :].mT)
        for turned in (False, True)
    ]
    return factor, solves, m.lax.linalg.lu(a[..., ::-1, 2:]), tuple(nl.qr(a[..., 2:], "complete")), nl.inv(a)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_large_factorisations_are_jaxs(dtype):
    a = (sample((3, N, N)) + (1j * sample((3, N, N), seed=1) if dtype == np.complex64 else 0)).astype(dtype)
    assert_trees_close(zyxf.jit(lambda a: factorisations(zyxf, a))(a), factorisations(jax, a), 1e-4)


def test_a_solve_copies_no_matrix_to_transpose_it():
    def program(factor, b):
        return zyxf.scipy.linalg.cho_solve((factor, True), b)

    kernels = plan_of(program, sample((N, N)), sample((N, 8)), target=CPU).kernels
    assert [kernel.name[:11] for kernel in kernels] == ["lapack_trsm"] * 2


def test_each_matrix_fails_alone(host):
    a = np.stack([np.eye(5, dtype=np.float32) * scale for scale in (4, -1, 1, 9)])
    a[2, 3, 3] = np.nan
    for function, failed in (
        (jnp.linalg.cholesky, [1, 2]),
        (jnp.linalg.eigvalsh, [2]),
        (lambda a: jnp.linalg.svd(a).U, [2]),
        (jnp.linalg.eigvals, [2]),
    ):
        assert np.flatnonzero(np.isnan(function(a)).reshape(4, -1).any(1)).tolist() == failed


@needs_kernels
def test_the_rows_of_a_scan_are_used_where_they_lie_and_the_program_is_saved(tmp_path):
    def program(stack):
        return zyxf.lax.scan(lambda _, a: (None, jnp.linalg.svd(a, compute_uv=False)), None, stack)[1]

    stack = sample((3, 35, 37))
    for device in kernel_devices():
        compiled = zyxf.jit(program, device=device).lower(stack).compile()
        compiled.save(tmp_path / "program")
        loaded = zyxf.load_compiled(tmp_path / "program", device=device)
        # The third call is replayed.
        for function in (compiled, loaded, loaded, loaded):
            assert_close(function(stack), np.linalg.svd(stack, compute_uv=False), 1e-5)


def every_routine(a):
    la, solve = zyxf.lax.linalg, zyxf.scipy.linalg.solve_triangular
    spectra = la.eigh(a)[1], la.svd(a)[1], jnp.linalg.eigvals(a).real.max()
    return la.cholesky(a), la.lu(a), la.qr(a), solve(a, a), spectra


@pytest.mark.slow
def test_a_stored_program_with_each_routine_still_runs():
    """The file is `every_routine`, saved for a CPU. It must never be written again."""
    if zyxf.devices()[0].backend != "opencl" or zyxf.devices()[0].platform != "cpu":
        pytest.skip("The sample's kernels are for a CPU.")
    a = sample((N, N)) / 32
    a = a + a.T + 3 * np.eye(N, dtype=np.float32)
    loaded = zyxf.load_compiled(Path(__file__).with_name("lapack_program_version_1.zyxf"))
    with zyxf.config.override("device", "numpy"):
        expected = every_routine(a)
    assert_trees_close(loaded(a), expected, 1e-4)


@needs_kernels
def test_the_profiler_times_a_call(capsys, tmp_path):
    function = zyxf.jit(jnp.linalg.eigvalsh)
    with zyxf.profiler.trace(tmp_path):
        function(sample((5, 5)))
    assert "lapack_syevd" in "".join(capsys.readouterr())

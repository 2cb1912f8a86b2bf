"""Blocked LU and QR on a GPU, whose panels have templates."""

import dataclasses

import numpy as np
import pytest

import zyxf
from tests.devices import NVIDIA_OPENCL, VENDOR_GPUS, gpu_shaped
from tests.lower.harness import check_kernels, plan_of
from tests.marks import needs_kernels
from tests.support import assert_trees_close, sample
from zyxf.graph.evaluator import evaluate
from zyxf.graph.libraries import DELEGABLE
from zyxf.lax import linalg
from zyxf.lax.linalg import blocks

pytestmark = needs_kernels


def factorisations(a):
    return linalg.lu(a), linalg.qr(a, full_matrices=False)


def templates_of(kernels):
    return {kernel.name[:8] for kernel in kernels if kernel.name.startswith("panel")}


def beside_lapack(a):
    with zyxf.enable_x64(a.dtype == np.float64):
        with zyxf.config.override("device", "numpy"):
            theirs = factorisations(a)
        compiled = zyxf.jit(factorisations, device=gpu_shaped()).lower(a).compile()
        assert templates_of(compiled.kernels) == {"panel_lu", "panel_qr"}
        return zyxf.tree.map(np.asarray, (compiled(a), theirs))


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "dtype"), [((2, 100, 131), np.float64), ((1300, 27), np.float64)])
def test_factors_are_lapacks(shape, dtype):
    assert_trees_close(*beside_lapack(sample(shape, dtype)), 500 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_stages_of_elimination_and_wide_blocks_of_substitution(monkeypatch):
    def program(a):
        solves = [
            linalg.triangular_solve(
                a[:, :, :270] / 32, a[:, :, :3], left_side=True, lower=lower, unit_diagonal=True
            )
            for lower in (True, False)
        ]
        return linalg.lu(a), linalg.lu(a[..., :170]), solves

    a = sample((2, 270, 281), np.float64)
    monkeypatch.setattr(blocks, "_LONGEST_STAGE", 150)
    zyxf.clear_caches()
    with zyxf.enable_x64(), zyxf.config.override("device", "numpy"):
        theirs = program(a)
        monkeypatch.setattr(DELEGABLE, "evaluate", lambda *xs, body, **params: evaluate(body, xs), False)
        assert_trees_close(program(a), theirs, 1e-10)
    zyxf.clear_caches()


@pytest.mark.slow
def test_ties_zeros_extremes_and_nan():
    n = 104
    signs = np.tril(-np.ones((n, n)), -1) + np.eye(n)
    ordinary = sample((n, n)) / 32 + np.eye(n)[::-1]
    a = np.float32([signs, np.zeros((n, n)), np.eye(n)[::-1], ordinary * 1e30, ordinary * 1e-30, ordinary])
    a = np.insert(a, 5, np.full((n, n), 41), 0)
    a[-1, 50, 3] = np.nan
    ours, theirs = beside_lapack(a)
    # The first is too ill-conditioned for its QR to be unique.
    assert_trees_close([x[0] for x in ours[0]], [x[0] for x in theirs[0]], 0)
    for at in range(1, 5):
        for x, y in zip(zyxf.tree.leaves(ours), zyxf.tree.leaves(theirs)):
            assert (abs(x[at] - y[at]) <= 1e-5 * abs(y[at]).max()).all()
    (packed, _, order), (q, r) = ours
    # 41 times its reciprocal is not 1.
    assert not np.triu(packed[5])[1:].any()
    assert all(np.isnan(x[-1]).any() for x in (packed, q, r)) and sorted(order[-1]) == list(range(n))


@pytest.mark.slow
@pytest.mark.parametrize("n", [64, 100])
def test_the_residuals_of_constant_matrices_are_within_four_times_lapacks(n):
    def errors(q, r):
        q, r = np.asarray(q, float), np.asarray(r, float)
        both = (q @ r - a) / a, q.mT @ q - np.eye(n)
        return np.array([np.linalg.norm(error, axis=(1, 2)).max() for error in both])

    a = np.float32([np.full((n, n), value) for value in (1, 1 / 3, 0.7, 41)])
    with zyxf.config.override("device", "numpy"):
        theirs = errors(*linalg.qr(a))
    assert (errors(*zyxf.jit(linalg.qr, device=gpu_shaped())(a)) <= 4 * theirs).all()


@pytest.mark.slow
def test_a_small_system_with_many_right_sides_is_a_batch():
    a, b = sample((2, 19, 19)) / 8 + np.eye(19, dtype=np.float32), sample((2, 19, 150))
    names = check_kernels(lambda a, b: linalg.triangular_solve(a, b, left_side=True), a, b, tolerance=1e-5)
    assert any(name.startswith("matrix_solve") for name in names[-2:])


def test_many_products_of_tiny_matrices_take_no_tiles_on_a_gpu():
    check_kernels(lambda a: a @ a, sample((301, 5, 5)), tolerance=1e-5)
    assert plan_of(lambda a: a @ a, sample((10**5, 5, 5))).kernels[-1].name.startswith("elementwise")


def test_a_panel_that_no_group_holds_keeps_the_general_kernels():
    def templates(rows, target):
        return templates_of(plan_of(linalg.lu, zyxf.ShapeDtypeStruct((rows, 8), "f4"), target=target).kernels)

    assert templates(8192, NVIDIA_OPENCL) and templates(4096, VENDOR_GPUS["Mali"])
    assert not templates(8193, NVIDIA_OPENCL) and not templates(4097, VENDOR_GPUS["Mali"])
    assert not templates(2000, dataclasses.replace(VENDOR_GPUS["Mali"], local_memory_bytes=2**14))

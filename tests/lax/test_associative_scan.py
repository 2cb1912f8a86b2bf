"""Long associative scans of elements, which run in chunks, and whose derivatives are recurrences."""

import functools

import ml_dtypes
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.lower.harness import check_kernels, plan_of
from tests.support import check
from zyxf import lax

slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def uniform(*shape, low=-1.0, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).uniform(low, 1, shape).astype(dtype)


def affine(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def segmented(where, earlier, later):
    return earlier[0] | later[0], where(later[0], later[1], earlier[1] + later[1])


def two_by_two(x, y):
    return [x[2 * i] * y[j] + x[2 * i + 1] * y[2 + j] for i in range(2) for j in range(2)]


def scans(program, *args):
    return sum(kernel.name.startswith("scan_") for kernel in plan_of(program, *args).kernels)


@pytest.mark.parametrize(
    ("shape", "axis", "reverse"),
    [((2, 131, 19), 1, True), slow((64, 3), 0, False), slow((3, 2200), 1, False), slow((2177,), 0, True)],
)
def test_chunks_give_the_trees_totals(shape, axis, reverse):
    def program(a, b, flags, n):
        scan = functools.partial(lax.associative_scan, axis=axis, reverse=reverse)
        return scan(affine, (a, b))[1], scan(functools.partial(segmented, jnp.where), (flags, n))

    arguments = (
        uniform(*shape),
        uniform(*shape, seed=1),
        uniform(*shape) > 0.98,
        np.int32(uniform(*shape) * 99),
    )
    check_kernels(program, *arguments, tolerance=1e-5)
    assert scans(program, *arguments)


def derivatives(module, combine, arrays, reverse, used):
    def scan(*arrays):
        return list(module.lax.associative_scan(combine, arrays, reverse))[used]

    def loss(*arrays):
        return sum((abs(total) ** 2).sum() for total in scan(*arrays)) / 100

    return module.jvp(scan, arrays, tuple(x[::-1] for x in arrays)), module.grad(loss, range(len(arrays)))(
        *arrays
    )


def rotations(length):
    angle = uniform(length, 2)
    return np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)


CASES = {
    "affine": (affine, (uniform(70, 3), uniform(70, 3, seed=1)), slice(1, 2)),
    "both results": (affine, (uniform(70, 3), uniform(70, 3, seed=1)), slice(None)),
    "broadcast": (affine, (uniform(70, 3, 1), uniform(70, 3, 2)), slice(None)),
    "complex": (
        affine,
        (np.complex64(uniform(70) * np.exp(1j * uniform(70, seed=1))), uniform(70) * np.complex64(1 + 2j)),
        slice(1, 2),
    ),
    "matrices": (two_by_two, rotations(70), slice(0, 1)),
    "zeros in a product": (lambda x, y: [x[0] * y[0]], (np.float32(np.arange(70) % 50 != 3),), slice(None)),
    "the latest": (lambda x, y: [y[0], x[1]], (uniform(70), uniform(70, seed=1)), slice(None)),
    "ties": (lambda x, y: [x[0].clip(y[0])], (np.float32(np.arange(70) // 20),), slice(None)),
}


@pytest.mark.parametrize(
    ("name", "reverse"),
    [("affine", False), *(slow(name, True) for name in CASES), slow("matrices", False)],
)
def test_derivatives_are_jaxs(name, reverse):
    combine, arrays, used = CASES[name]
    check(
        lambda module, *arrays: derivatives(module, combine, arrays, reverse, used), *arrays, tolerance=2e-5
    )


@pytest.mark.slow
def test_transforms_compose():
    def program(module, a, b, flags):
        def loss(a, b):
            hidden = module.lax.associative_scan(affine, (a, b))[1]
            totals = module.lax.associative_scan(
                functools.partial(segmented, module.numpy.where), (flags, hidden)
            )
            return (totals[1] ** 2).mean()

        gradient, batched = module.grad(loss), module.vmap(loss, (None, 0))
        return {
            "of a batch": module.grad(lambda a: batched(a, b).sum())(a),
            "for each": module.vmap(gradient, (None, 0))(a, b),
            "second": module.grad(lambda b: (gradient(a, b) ** 2).sum())(b[0]),
            "forward over reverse": module.jvp(gradient, (a, b[0]), (b[1], a)),
        }

    check(program, uniform(65), uniform(2, 65, seed=1), uniform(65) > 0.8, tolerance=2e-5)


def test_what_is_not_elementwise_stays_a_tree():
    matrices = np.stack(rotations(64), -1).reshape(64, 2, 2, 2)
    assert not scans(functools.partial(lax.associative_scan, jnp.matmul), matrices)


@pytest.mark.slow
def test_a_narrow_sum_does_not_stall():
    ones = np.ones(5000, ml_dtypes.bfloat16)
    totals = zyxf.jit(functools.partial(lax.associative_scan, jnp.add))(ones)
    np.testing.assert_allclose(np.float32(totals), np.arange(1, 5001), rtol=2**-7)

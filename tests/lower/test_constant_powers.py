"""A small constant power is products and roots, with `pow`'s results at the edges of its range."""

import numpy as np
import pytest

from tests.devices import CPU, H100
from tests.lower.harness import assert_same_bits, check_kernels, plan_of, side_by_side

EXPONENTS = [-6.0, -3.5, -2.5, -2.0, -1.5, -1.0, -0.5, 0.0, 0.5, 1.5, 3.0, 4.0, 5.5]
POWERS = side_by_side({str(y): lambda x, y=y: x**y for y in EXPONENTS})


def test_zeros_infinities_and_signs():
    x = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, -2])
    check_kernels(POWERS, [x] * len(EXPONENTS), compare=assert_same_bits)


def within_ulps(actual, expected, ulps, label):
    """In the subnormal range an ulp is the least float, so a result that became 0 too early fails."""
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite], label)
    actual, expected = actual[is_finite], expected[is_finite]
    assert (
        abs(actual.astype(np.float64) - expected) <= ulps * np.spacing(expected).astype(np.float64)
    ).all(), label


@pytest.mark.parametrize(("dtype", "ulps"), [(np.float32, 10), (np.float16, 1)])
def test_numbers_of_every_size(dtype, ulps):
    limits = np.finfo(dtype)
    x = np.geomspace(float(limits.tiny), float(limits.max) / 2, 4001).astype(dtype)
    check_kernels(POWERS, [x] * len(EXPONENTS), tolerance=ulps, compare=within_ulps)


@pytest.mark.parametrize("target", [CPU, H100], ids=["cpu", "gpu"])
def test_pow_is_not_called(target):
    x = np.ones(10**5, np.float32)
    assert not any(
        "pow" in kernel.source for kernel in plan_of(POWERS, [x] * len(EXPONENTS), target=target).kernels
    )
    assert any("pow" in kernel.source for kernel in plan_of(lambda x: x**0.3, x, target=target).kernels)

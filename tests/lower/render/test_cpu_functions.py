"""The float32 functions that a CPU's kernels compute themselves, against float64."""

import itertools

import numpy as np
import pytest
import scipy.special

import zyxf
from zyxf.core import ops
from zyxf.graph.nodes import PRIMITIVES

DEVICE = zyxf.devices()[0]
pytestmark = pytest.mark.skipif(
    (DEVICE.backend, DEVICE.platform) != ("opencl", "cpu"), reason="These are a CPU's functions."
)

# Each with its reference, and the most ulps that it may be from that.
FUNCTIONS = {
    "exp": (np.exp, 2),
    "expm1": (np.expm1, 2),
    "log": (np.log, 2),
    "log1p": (np.log1p, 2),
    "sigmoid": (scipy.special.expit, 3),
    "erf": (scipy.special.erf, 2),
    "erfc": (scipy.special.erfc, 6),
    "tanh": (np.tanh, 6),
    "sin": (np.sin, 3),
    "cos": (np.cos, 3),
}
LIMITS = np.finfo(np.float32)
SIZES = [
    0,
    LIMITS.smallest_subnormal,
    1e-40,
    LIMITS.tiny,
    0.5,
    1,
    2,
    3,
    2.5,
    2**23 + 1,
    2**24,
    LIMITS.max,
    np.inf,
]
SPECIAL = np.array([*SIZES, *np.negative(SIZES), np.nan], np.float32)


def assert_within_ulps(actual, exact, ulps, label):
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite], label)
    np.testing.assert_array_equal(actual[exact == 0], 0, label)
    number = ~np.isnan(exact)
    np.testing.assert_array_equal(np.signbit(actual[number]), np.signbit(exact[number]), label)
    spacing = np.spacing(np.minimum(np.abs(rounded[finite]), np.float32(2**127)))
    assert (np.abs(actual[finite] - exact[finite]) / spacing).max() <= ulps, label


@zyxf.jit
def every_function(x):
    return {name: ops.elementwise(PRIMITIVES[name], x) for name in FUNCTIONS}


@pytest.mark.parametrize("stride", [20011, pytest.param(499, marks=pytest.mark.slow)])
@np.errstate(all="ignore")
def test_each_function_is_within_its_ulps_over_all_of_float32(stride):
    patterns = np.arange(0, 2**32, stride).astype(np.uint32).view(np.float32)
    x = np.concatenate([SPECIAL, np.linspace(-105, 90, 50001, dtype=np.float32), patterns, SPECIAL[:3]])
    for name, actual in every_function(x).items():
        reference, ulps = FUNCTIONS[name]
        assert_within_ulps(np.asarray(actual), reference(x.astype(np.float64)), ulps, name)


@np.errstate(all="ignore")
def test_pow_is_within_an_ulp_and_exact_where_it_can_be():
    generator = np.random.default_rng(0)
    bases = generator.integers(1, 0x7F800000, 50000, np.uint32).view(np.float32)
    bases = np.concatenate([bases, generator.uniform(0.5, 2, 50000).astype(np.float32)])
    exponents = generator.uniform(-152, 130, bases.size) / np.log2(bases)
    exact = list(itertools.product(range(-10, 11), range(8)))
    pairs = [*exact, *itertools.product(SPECIAL, repeat=2), *zip(bases, exponents)]
    x, y = np.array(pairs, np.float32).T
    actual = np.asarray(zyxf.jit(lambda x, y: ops.elementwise(PRIMITIVES["pow"], x, y))(x, y))
    assert_within_ulps(actual, np.power(x.astype(np.float64), y.astype(np.float64)), 1, "pow")
    assert actual[: len(exact)].tolist() == [base**exponent for base, exponent in exact]


@np.errstate(all="ignore")
def test_tan_of_a_tiny_lane_beside_a_huge_one():
    tiny = np.geomspace(1e-45, 1, 4096)
    x = np.stack([tiny, np.full_like(tiny, 1e30)], 1).ravel().astype(np.float32)
    assert_within_ulps(np.asarray(zyxf.jit(zyxf.lax.tan)(x)), np.tan(x.astype(np.float64)), 4, "tan")


@np.errstate(all="ignore")
def test_a_remainder_is_exact():
    generator = np.random.default_rng(0)
    divisors = generator.integers(0, 2**32, 60000, np.uint32).view(np.float32)
    # In order of size, so that whole vectors take the quick way. Multiples and their neighbours are hardest.
    multiples = (divisors * np.geomspace(1, 2**31, divisors.size).round()).astype(np.float32)
    divisors[np.isinf(multiples) | np.isnan(divisors)], multiples[~np.isfinite(multiples)] = 3, 7
    near = [multiples, np.nextafter(multiples, np.float32(0)), multiples * np.float32(0.37)]
    special = np.array(list(itertools.product(SPECIAL, repeat=2)), np.float32).repeat(16, 0).T
    x, y = np.concatenate([*near, special[0], [-6]]), np.concatenate([*[divisors] * 3, special[1], [3]])
    x, y = x.astype(np.float32), y.astype(np.float32)
    assert_within_ulps(np.asarray(zyxf.jit(zyxf.lax.rem)(x, y)), np.fmod(x, y), 0, "rem")

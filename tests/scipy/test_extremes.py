"""Values and two derivatives, in far tails and at huge and tiny parameters, against mpmath."""

import functools
import itertools
import operator
import re

import ml_dtypes
import numpy as np
import pytest
from mpmath import mp

import zyxf
from tests.scipy.references import derivative, reference
from zyxf.scipy import special, stats


def each(*points):
    return [(x,) for x in points]


def both_signs(*points):
    return each(*points, *(-x for x in points))


LINE = both_signs(1e-20, 0.3, 2.9, 5, 10, 13, 40, 1e4, 1e15)
UNIT = each(1e-15, 1e-4, 0.2, 0.5001, 0.95, 1 - 1e-6)
POSITIVE = each(1e-12, 0.01, 0.7, 3.3, 7.4, 30, 1e6, 1e18)
# The point, and then the shapes.
GAMMA = [(1e-10, 0.3), (0.2, 1e-6), (2, 3.5), (60, 2), (1e4, 5), (1e-3, 9), (10, 200), (480, 500)]
GAMMA += [(1.002e6, 1e6), (0.9e6, 1e6), (3e6, 1e6)]
BETA = [(1e-10, 0.3, 2), (0.3, 1e-5, 4), (0.4, 2, 3), (0.999, 3, 40), (1e-3, 50, 60), (3e-7, 2, 1e7)]
BETA += [(0.9999, 3e4, 2.5)]
# Their tails take long loops, so only `test_tails_of_huge_shapes` has those.
HUGE_GAMMA, HUGE_BETA = [(1.00001e10, 1e10)], [(0.2502, 1e6, 3e6), (0.2, 1e4, 1e4)]
TRUNCATED = [(0.3, -1, 2), (5.6, 5.5, 100), (-30.01, -31, -30), (1000.001, 1000, 1001), (-9, -12, 40)]
PAIRS = [(1e-20, 1e10), (1e10, 1e-6), (0.3, 0.7), (1e6, 1.001e6), (3, 3.0001)]
DENSITY, TAILS = "logpdf pdf", "logcdf logsf cdf sf"
POINTS = {
    "": [
        ("erf erfc ndtr log_ndtr i0e i1e", LINE),
        ("i0 i1", both_signs(0.01, 0.3, 7.9, 8.1, 30, 90)),
        ("ndtri logit erfinv", UNIT),
        ("gammaln digamma", POSITIVE + each(-0.3, -20.25)),
        ("erfcx", each(-5, -0.3, 1e-20, 2.9, 40, 1e4)),
        ("dawsn", each(-5, 0.3, 2.9, 40, 1e5)),
        ("spence", each(1e-12, 0.3, 1.001, 3.3, 1e6)),
        ("boxcox", [(3, 1e-9), (1e-6, 2), (1.001, -3), (40, 0.3)]),
        ("poch", [(1e8, 0.5), (0.3, 1e-6), (-3.5, 2.25), (-2.25, 6), (2.5, -4.25)]),
        ("hyp1f1", [(0.5, 1.5, -30), (-2, 1.5, 3), (-7.5, 2, 9), (1.5, 2.25, -400)]),
        ("hyp2f1", [(0.5, 0.5, 1, 0.999), (-2, 1.5, 3.25, 0.7), (1.5, 2, 2.75, -40)]),
        ("entr", POSITIVE),
        ("gamma factorial", each(1e-10, 0.7, 3.3, 30)),
        ("betaln", [*PAIRS, (1e-8, 1e-8), (2, 1e12), (1e15, 1e15)]),
        ("beta", [(1e-6, 3), (2, 1e8), (30, 40)]),
        ("xlogy xlog1py rel_entr kl_div", PAIRS),
        ("zeta", [(1.001, 2), (2, 1e-5), (3, 1e9), (30, 1.5), (1.5, 1e20)]),
        ("gammainc gammaincc", [point[::-1] for point in GAMMA]),
        ("betainc", [(a, b, x) for x, a, b in BETA]),
    ],
    "norm.": [(f"{DENSITY} {TAILS}", LINE), ("ppf isf", UNIT)],
    "cauchy.": [(f"{DENSITY} {TAILS}", LINE + both_signs(1e30)), ("ppf isf", UNIT[1:])],
    "logistic.": [(f"{DENSITY} cdf sf", LINE), ("ppf isf", UNIT)],
    "gumbel_r.": [(f"{DENSITY} {TAILS}", each(-4, 0.3, 3.4, 3.6, 40, 200)), ("ppf", UNIT)],
    "vonmises.": [("logpdf", [(1e-3, 50), (2, 0.5)])],
    "betabinom.": [("logpmf", [(3, 10, 0.3, 2), (3e5, 1e6, 3, 5), (0, 9, 2, 40)])],
    "laplace.": [(f"{DENSITY} cdf", LINE)],
    "expon.": [(f"{DENSITY} {TAILS}", POSITIVE), ("ppf", UNIT)],
    "pareto.": [
        (f"{DENSITY} {TAILS}", [(1.00001, 3), (1e20, 5), (3, 1e-8), (1.001, 1e4)]),
        ("ppf", [(1e-9, 2), (0.99999, 3), (0.3, 1e6)]),
    ],
    "gamma.": [(DENSITY, GAMMA + HUGE_GAMMA), (TAILS, GAMMA)],
    "chi2.": [("logpdf logsf", GAMMA)],
    "beta.": [(DENSITY, BETA + HUGE_BETA), (TAILS, BETA)],
    "t.": [(DENSITY, [(0.5, 3), (1e25, 2), (2, 1e-6), (2, 1e4), (3, 1e9), (1e-10, 14)])],
    "truncnorm.": [(f"{DENSITY} {TAILS}", TRUNCATED)],
    "poisson.": [("logpmf pmf", [(1e7, 1e7), (1e7, 1.001e7), (0, 1e-9), (3, 2.5), (40, 1e-9), (2, 1e9)])],
    "binom.": [("logpmf pmf", [(3.001e6, 1e7, 0.3), (2, 1e9, 1e-9), (0, 1e6, 1e-7), (4, 9, 0.999)])],
    "nbinom.": [("logpmf pmf", [(7e6, 3e6, 0.3001), (3, 1e6, 0.99999), (1e7, 2, 1e-7), (4, 1e-6, 0.3)])],
    "geom.": [("logpmf pmf", [(1e9, 3e-9), (1, 1e-9), (3, 0.9999)])],
    "bernoulli.": [("logpmf pmf", [(0, 1e-9), (1, 1e-9), (0, 0.9999)])],
}
CASES = {
    family + method: points
    for family, rows in POINTS.items()
    for methods, points in rows
    for method in methods.split()
}
# How many leading arguments are counts, which have no derivative.
COUNTS = {"poisson": 1, "binom": 2, "betabinom": 2, "nbinom": 1, "geom": 1, "bernoulli": 1}
# A density's second derivative is that of its logarithm plus a square, which may cancel it. The other names
# are long programs, and share their rules with one that is checked.
FIRST_ORDER_ONLY = (
    r"\.p[dm]f|hyp|chi2|gammaincc|betainc|(gamma|beta|truncnorm)\.(cdf|sf|logcdf)|truncnorm\.logsf"
)
# Relative errors of a value, a first derivative and a second.
TOLERANCES = {"float32": (5e-5, 2e-4, 2e-3), "float64": (1e-11, 1e-9, 1e-8)}


def function_of(name):
    return operator.attrgetter(name)(stats if "." in name else special)


def derivatives_of(name, order):
    """Each as the arguments that it is taken in."""
    free = range(COUNTS.get(name.split(".")[0], 0), len(CASES[name][0]))
    return list(itertools.combinations_with_replacement(free, order))


def computed(name, places, *columns):
    function = function_of(name)
    for place in places:
        function = zyxf.grad(lambda *x, inner=function: inner(*x).sum(), place)
    return function(*columns)


def columns_of(name, dtype):
    """Every point is a float32, so that both precisions share one reference."""
    return list(np.float32(CASES[name]).T.astype(dtype))


@functools.cache
def exact(name, places):
    with mp.workdps(120):
        points = np.float32(CASES[name]).tolist()
        return np.array([float(derivative(reference(name), point, places)) for point in points])


def assert_right(actual, name, places):
    expected, actual = exact(name, places), np.asarray(actual)
    size = abs(expected)
    if len(set(places)) == 2:
        # A mixed derivative may be far smaller than the two that it stands between in the Hessian.
        size = np.maximum(size, 1e-3 * np.sqrt(abs(np.prod([exact(name, (i, i)) for i in places], 0))))
    # A result near the ends of float32's range may pass through a step that is beyond them.
    wrong = (size < 1e30) & ~(
        abs(actual - expected) <= TOLERANCES[actual.dtype.name][len(places)] * size + 1e-30
    )
    assert not wrong.any(), (name, places, np.array(CASES[name])[wrong], actual[wrong], expected[wrong])


def assert_order_is_right(name, order, dtype):
    with zyxf.enable_x64(dtype is np.float64):
        for places in derivatives_of(name, order):
            assert_right(computed(name, places, *columns_of(name, dtype)), name, places)


@pytest.mark.parametrize("name", CASES)
def test_values(name, host):
    assert_order_is_right(name, 0, np.float32)
    assert_order_is_right(name, 0, np.float64)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_derivatives(name, host):
    assert_order_is_right(name, 1, np.float32)
    if not re.search(FIRST_ORDER_ONLY, name):
        assert_order_is_right(name, 2, np.float32)


@pytest.mark.slow
def test_tails_of_huge_shapes(host):
    for name, points in {"gamma.logsf": HUGE_GAMMA, "beta.logcdf": HUGE_BETA}.items():
        with mp.workdps(30):
            expected = [float(derivative(reference(name), x, ())) for x in np.float32(points).tolist()]
        np.testing.assert_allclose(function_of(name)(*host(np.float32(points).T)), expected, 5e-5)


def assert_kernels_are_right(chosen):
    program = zyxf.jit(lambda columns: [computed(*case, *x) for case, x in zip(chosen, columns)])
    for case, actual in zip(chosen, program([columns_of(name, np.float32) for name, _ in chosen])):
        assert_right(actual, *case)


def test_as_kernels():
    assert_kernels_are_right([("log_ndtr", (0, 0)), ("poisson.logpmf", ())])


@pytest.mark.slow
def test_more_as_kernels():
    names = "binom.logpmf gamma.logsf beta.logpdf t.logpdf truncnorm.logpdf cauchy.logcdf kl_div ndtri"
    assert_kernels_are_right([(name, ()) for name in names.split()] + [("poisson.logpmf", (1,))])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("poisson.logpmf", (1024, 1040)),
        ("binom.logpmf", (256, 1024, 0.25)),
        ("gamma.logpdf", (512, 480)),
        ("beta.logpdf", (0.25, 128, 384)),
        ("t.logpdf", (1024, 3)),
        ("norm.logpdf", (320,)),
        ("cauchy.logpdf", (1024,)),
        ("truncnorm.logpdf", (16.125, 16, 17)),
        ("kl_div", (128, 129)),
        ("ndtr", (-3.5,)),
    ],
)
def test_narrow_floats_are_rounded_once(name, point, dtype, host):
    actual = function_of(name)(*(host(dtype(x)) for x in point))
    assert actual.dtype == dtype
    with mp.workdps(30):
        expected = float(derivative(reference(name), point, ()))
    np.testing.assert_allclose(float(actual), expected, float(ml_dtypes.finfo(dtype).eps))


def test_multivariate_densities_with_large_counts(host):
    counts, p = np.int32([2_501_000, 7_499_000]), np.float32([0.25, 0.75])
    with mp.workdps(30):
        mass = float(derivative(reference("binom.logpmf"), (2_501_000, 10**7, 0.25), ()))
        density = float(derivative(reference("beta.logpdf"), (0.25, *counts.tolist()), ()))
    np.testing.assert_allclose(stats.multinomial.logpmf(host(counts), 10**7, p), mass, 1e-5)
    np.testing.assert_allclose(stats.dirichlet.logpdf(host(p), np.float32(counts)), density, 1e-5)


def test_polygamma_of_high_orders(host):
    n, x = np.int32([10, 40, 40, 100]), np.float32([1e4, 10, 100, 40])
    expected = [float(reference("polygamma")(*point)) for point in zip(n.tolist(), x.tolist())]
    np.testing.assert_allclose(special.polygamma(host(n), x), expected, 1e-4)

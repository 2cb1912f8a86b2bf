"""The special functions against SciPy, over wide ranges and at their poles and ends."""

import math
from decimal import Decimal

import numpy as np
import pytest
from mpmath import mp
from scipy import special as reference

import zyxf
from tests.support import check, check_unjitted
from zyxf.scipy import special

ENDS = [0, np.inf, np.nan]
POSITIVE = np.r_[np.geomspace(1e-30, 1e30, 61), np.linspace(0.01, 25, 300), 1, 2, ENDS]
NEGATIVE = np.r_[-0.25 - np.arange(4, 30), -0.3, -1.2, -1e-9, -1, -7]
LINE = np.r_[POSITIVE, -POSITIVE]
UNIT = np.r_[np.geomspace(1e-37, 0.5, 80), 1 - np.geomspace(1e-7, 0.5, 30), 0, 1, -1, 2, np.nan]
SHAPES = np.r_[1e-6, 0.01, 0.4, 0.6, 1, 2, 3.5, 7, 8, 30, 900, 1100, 9e4, 2e5]


def grid(*axes):
    return [x.ravel() for x in np.meshgrid(*axes)]


def gamma_arguments():
    a, z = grid(SHAPES, np.linspace(-4, 7, 23))
    wide = grid(np.r_[SHAPES[:10], -1, ENDS], np.r_[1e-3, 0.5, 1, 1.4, 1.7, 9, 40, 1e9, -1, ENDS])
    return np.r_[a, wide[0]], np.r_[abs(a + z * np.sqrt(a)), wide[1]]


# The arguments; the relative error allowed in float32 and in float64; the size below which it is absolute.
CASES = {
    "gammaln": ([np.r_[POSITIVE, NEGATIVE]], 2e-6, 5e-15, 1e-3),
    "digamma": ([np.r_[POSITIVE[POSITIVE != 0], NEGATIVE[:-2]]], 1e-6, 3e-15, 1),
    "gamma": ([np.r_[POSITIVE, NEGATIVE, -0.0]], 2e-5, 5e-14, 0),
    "gammasgn": ([np.r_[POSITIVE, NEGATIVE]], 0, 0, 0),
    "factorial": ([np.arange(-2, 20)], 1e-5, 2e-14, 0),
    "betaln": (grid(SHAPES[:10], SHAPES[:10]), 3e-6, 3e-14, 1),
    "beta": (grid(np.r_[SHAPES[:10], -0.5], np.r_[SHAPES[:10], -1.25]), 2e-5, 1e-13, 0),
    "zeta": (grid([0.5, 1, 1.01, 2, 3, 4.5, 12], np.r_[SHAPES[1:], 0, -2, -0.3, -20.25]), 2e-6, 1e-14, 0),
    "gammainc": (gamma_arguments(), 2e-5, 1e-12, 0),
    "gammaincc": (gamma_arguments(), 2e-5, 1e-12, 0),
    "betainc": (grid(SHAPES[:12], SHAPES[:12], [0, 1e-3, 0.1, 0.49, 0.8, 0.999, 1, 2]), 1e-5, 1e-13, 1e-9),
    "ndtri": ([UNIT], 2e-6, 3e-15, 0),
    "log_ndtr": ([np.r_[LINE, -36.9, -37.1]], 2e-5, 2e-13, 0),
    "i0": ([LINE[~np.isinf(LINE)]], 2e-6, 5e-15, 0),
    "i1": ([LINE[~np.isinf(LINE)]], 2e-6, 5e-15, 0),
    "i0e": ([LINE], 1e-6, 5e-15, 0),
    "i1e": ([LINE], 1e-6, 5e-15, 0),
    "expi": ([np.r_[LINE, 0.3725, 39, 41, 88.9, 92]], 3e-6, 5e-14, 1e-3),
    "exp1": ([np.r_[POSITIVE, -1]], 2e-6, 5e-15, 0),
    "expn": (grid([0, 1, 2, 3, 7, 30, 200, -1], np.r_[POSITIVE[::3], ENDS, -1]), 2e-6, 1e-14, 0),
    "erfcx": ([LINE], 2e-5, 5e-13, 0),
    "dawsn": ([LINE], 1e-6, 3e-15, 0),
    "spence": ([np.r_[POSITIVE[:-2], -1]], 5e-7, 3e-15, 0),
    "sici": ([LINE], 2e-6, 1e-14, 0.1),
    "fresnel": ([LINE[~(abs(LINE) > 30)]], 5e-7, 1e-14, 0),
    "owens_t": (
        grid([0, 1e-5, -0.7, 3, 6, 12, 30, np.inf], [0, 0.1, -0.5, 1, 1.01, 100, np.inf]),
        1e-5,
        1e-12,
        0,
    ),
    "boxcox": (grid(POSITIVE[::7], [-2, 0, 1e-9, 0.3, 1]), 3e-6, 1e-15, 0),
    "boxcox1p": (grid(LINE[::7], [-2, 0, 1e-9, 0.3, 1]), 3e-6, 1e-15, 0),
    "poch": (grid(*[[-20.5, -7, -2.25, -1, 0, 0.5, 1, 3.5, 12, 40]] * 2), 2e-5, 1e-13, 0),
    "comb": (grid([0, 1, 5, 7.5, 20, 100], [-1, 0, 1, 2, 3.5, 10, 50]), 2e-5, 1e-13, 0),
    "loggamma": ([np.r_[POSITIVE, -0.3]], 2e-6, 5e-15, 1e-3),
    "entr": ([LINE], 1e-6, 2e-15, 0),
    "xlogy": (grid([-2, 0, 3], LINE), 1e-6, 2e-15, 0),
    "xlog1py": (grid([-2, 0, 3], LINE), 1e-6, 2e-15, 0),
    "rel_entr": (grid(UNIT[::6], UNIT[-20:]), 2e-6, 5e-15, 0),
    "kl_div": (grid(UNIT[::6], UNIT[-20:]), 1e-6, 3e-15, 1),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_against_scipy(name, dtype, host):
    arguments, single, double, floor = CASES[name]
    arguments = [x.astype(dtype) for x in arguments]
    with np.errstate(all="ignore"):
        expected = np.array(getattr(reference, name)(*(x.astype(np.float64) for x in arguments)), dtype)
    with zyxf.enable_x64():
        actual = np.array(getattr(special, name)(*map(host, arguments)))
    tolerance = single if dtype == np.float32 else double
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * floor + np.finfo(dtype).tiny)


def exact_log_gamma(x):
    """By Stirling's series at x + 1000, in 28 digits. Beside the roots, SciPy's keeps as few as 9."""

    def plus_a_constant(x):
        z = x + 1000
        series = (z - Decimal("0.5")) * z.ln() - z + 1 / (12 * z) - 1 / (360 * z**3) + 1 / (1260 * z**5)
        return series - math.prod(x + k for k in range(1000)).ln()

    return float(plus_a_constant(Decimal(float(x))) - plus_a_constant(Decimal(1)))


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 5e-7), (np.float64, 1e-15)])
def test_gammaln_keeps_its_digits_beside_its_roots(dtype, tolerance, host):
    x = np.add.outer([1, 2], np.outer([-1, 1], [1e-6, 1e-3, 0.02, 0.3])).ravel().astype(dtype)
    with zyxf.enable_x64():
        np.testing.assert_allclose(special.gammaln(host(x)), list(map(exact_log_gamma, x)), tolerance)


@pytest.mark.parametrize("dtype, tolerance", [(np.complex64, 2e-5), (np.complex128, 1e-13)])
def test_gamma_of_complex_numbers(dtype, tolerance, host):
    re, im = grid([-20.5, -3, -1.001, 0, 0.49, 0.5, 1, 7.3, 25], [-15, -1e-3, 0, 0.7, 6])
    z = (re + 1j * im).astype(dtype)
    with zyxf.enable_x64():
        actual, slope = zyxf.jvp(special.gamma, (host(z),), (np.ones_like(z),))
    expected = reference.gamma(z.astype(np.complex128))
    np.testing.assert_allclose(actual, expected, tolerance)
    finite = np.isfinite(expected)
    np.testing.assert_allclose(
        np.asarray(slope)[finite] / expected[finite], reference.psi(z[finite]), 10 * tolerance
    )


@pytest.mark.parametrize("dtype, tolerance", [(np.complex64, 1e-5), (np.complex128, 1e-13)])
@pytest.mark.parametrize("name", ["wofz", "erfcx", "loggamma"])
def test_functions_of_complex_numbers(name, dtype, tolerance, host):
    re, im = grid([-3.3, 0, 1e-3, 0.9, 2.2, 5, 7.8, 1e3, 1e12], [-3, -0.1, 1e-4, 0.5, 2, 7, 100, 1e20])
    z = (re + 1j * im).astype(dtype)
    with zyxf.enable_x64():
        actual = getattr(special, name)(host(z))
    np.testing.assert_allclose(actual, getattr(reference, name)(z.astype(np.complex128)), tolerance)


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-6), (np.float64, 3e-14)])
def test_bessel_functions_of_whole_orders(dtype, tolerance, host):
    x, orders = np.r_[LINE[abs(LINE) < 1e6], 39.9, 40.1].astype(dtype), np.arange(41)[:, None]
    with zyxf.enable_x64():
        actual = zyxf.jvp(lambda x: special.bessel_jn(x, v=40), (host(x),), (np.ones_like(x),))
    expected = [f(orders, x.astype(np.float64)) for f in (reference.jv, reference.jvp)]
    np.testing.assert_allclose(actual, expected, 0, tolerance)


def test_hypergeometric_functions_at_whole_parameters_and_ends(host):
    kummer = grid([-7, -1, 0, 2, 12], [1, 3, 3.5], [-300, -9, 0, 0.7, 30])
    gauss = grid([-3, 0.5, 1, 4], [1, 2], [1, 2, 7], [-1e3, -0.9, 0, 0.8, 0.99])
    with zyxf.enable_x64():
        for f, exact, points in ((special.hyp1f1, mp.hyp1f1, kummer), (special.hyp2f1, mp.hyp2f1, gauss)):
            expected = [float(exact(*point)) for point in np.transpose(points).tolist()]
            np.testing.assert_allclose(f(*map(host, points)), expected, 1e-12, 1e-200)
        at_ends = special.hyp2f1(1, 2, np.array([4, 3, -1, 4]), np.array([1, 1, 0.5, 2]))
    np.testing.assert_allclose(at_ends, [3, np.inf, np.inf, np.inf])


def test_hyp2f1_of_float32_with_a_negative_last_parameter(host):
    points = np.float32(grid([-9.3, -4, 2.4], [-2.1, 6.3], [-11.27, -2.5, 3.2], [-52.4, -0.6, 0.9]))
    expected = [float(mp.hyp2f1(*point)) for point in points.T.tolist()]
    np.testing.assert_allclose(special.hyp2f1(*map(host, points)), expected, 5e-5)
    point = np.float32([-9.3, -2.1, -11.27, -52.4])
    slopes = zyxf.grad(special.hyp2f1, (0, 3))(*map(host, point))
    with mp.workdps(40):
        exact = [float(mp.diff(mp.hyp2f1, point.tolist(), orders)) for orders in [(1, 0, 0, 0), (0, 0, 0, 1)]]
    np.testing.assert_allclose(slopes, exact, 5e-5)


def test_bernoulli_numbers(host):
    np.testing.assert_allclose(special.bernoulli(60), reference.bernoulli(60), 1e-7)
    assert special.bernoulli(300)[-3:].tolist() == [np.inf, 0, -np.inf]


def test_polygamma_and_multigammaln(host):
    n, x = grid(np.arange(6), np.r_[SHAPES, -0.3, -5.25])
    with zyxf.enable_x64():
        np.testing.assert_allclose(special.polygamma(host(n), host(x)), reference.polygamma(n, x), 1e-13)
        a = SHAPES + 2
        np.testing.assert_allclose(special.multigammaln(host(a), 4), reference.multigammaln(a, 4), 1e-14)


def test_slope_of_the_incomplete_gamma_function_in_its_shape(host):
    a, z = grid(SHAPES[1:], [-0.9, 0, 0.3, 2.5])
    x, step = abs(a + z * np.sqrt(a)), 1e-5 * np.minimum(a, np.sqrt(a))
    expected = (reference.gammainc(a + step, x) - reference.gammainc(a - step, x)) / (2 * step)
    with zyxf.enable_x64():
        actual = zyxf.vmap(zyxf.grad(special.gammainc))(host(a), host(x))
    np.testing.assert_allclose(actual, expected, 1e-6)


def values_and_slopes(fw, a, x):
    s = fw.scipy.special
    results = {}
    for name in ("gammaln", "digamma", "gamma", "log_ndtr", "i0", "i1", "i0e", "i1e", "entr"):
        results[name] = fw.vmap(fw.value_and_grad(getattr(s, name)))(a)
    for name in ("betaln", "xlogy", "xlog1py", "kl_div", "gammainc", "gammaincc"):
        results[name] = fw.vmap(fw.value_and_grad(getattr(s, name), (0, 1)))(a, x)
    return results | {
        "ndtri": fw.vmap(fw.value_and_grad(s.ndtri))(x),
        "betainc": fw.vmap(fw.value_and_grad(s.betainc, 2), (0, None, 0))(a, 2.5, x),
        "zeta": fw.vmap(fw.value_and_grad(s.zeta, (0, 1)))(a + 1, x + 1),
        "third": fw.vmap(fw.grad(fw.grad(fw.grad(s.gammaln))))(a),
    }


@pytest.mark.slow
def test_kernels_and_slopes_match_jax():
    # JAX's own float32 results are only this close to SciPy's.
    check(values_and_slopes, np.float32([0.3, 1, 2.5, 9]), np.float32([0.01, 0.9, 0.3, 0.6]), tolerance=3e-5)


def test_types_and_sums_of_exponentials():
    def program(fw, x):
        s, nn, half = fw.scipy.special, fw.nn, fw.numpy.full(2, 0.5)
        return [
            *(f(2) for f in (s.gammaln, s.gamma, s.i0, s.factorial, nn.log1mexp, nn.sparse_sigmoid)),
            *(fw.lax.lgamma(x.astype("bfloat16")), fw.lax.bessel_i1e(x), s.xlogy(np.arange(2), x[:, :1])),
            *(
                s.xlogy(x - 1, x * 1j),
                s.xlog1py(1j, x),
                s.logit(half),
                s.rel_entr(half, 1),
                s.kl_div(half, 1),
            ),
            *(s.softmax(x), s.log_softmax(x, axis=0), nn.logmeanexp(x, 1, x > 1), nn.logmeanexp(x)),
            *(fw.grad(lambda x, f=f: f(x).sum())(x) for f in (nn.log1mexp, nn.sparse_sigmoid)),
        ]

    check_unjitted(program, np.float32([[1e-3, 3], [1, 30]]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: zyxf.lax.lgamma(1), TypeError, "floating-point"),
        (lambda: zyxf.lax.igamma(np.ones(2), np.ones((2, 2))), TypeError, "one rank"),
        (lambda: special.betaln(np.ones(2), np.ones(3)), TypeError, "do not broadcast"),
        (lambda: special.polygamma(1.0, 2.0), ValueError, "must be an integer"),
        (lambda: special.zeta(2.0), NotImplementedError, "Give q"),
        (lambda: special.factorial(2, exact=True), NotImplementedError, "exact"),
        (lambda: special.log_ndtr(1.0, -1), ValueError, "series_order"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()

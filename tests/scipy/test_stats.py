import numpy as np
import pytest
import scipy.stats

import zyxf
from zyxf.scipy import stats

PARAMETERS = {
    **dict.fromkeys(["norm", "uniform", "expon", "cauchy", "laplace", "logistic"], (0.5, 2)),
    **dict.fromkeys(["gamma", "chi2", "t", "pareto"], (2.5, 0.5, 2)),
    **{"beta": (2, 0.7, 0.5, 2), "truncnorm": (-1, 2, 0.5, 2), "poisson": (2.5, 1)},
    **{"bernoulli": (0.3,), "geom": (0.3, 1), "binom": (5, 0.3, 1), "nbinom": (5, 0.3, 1)},
    **{"gumbel_r": (0.5, 2), "gumbel_l": (0.5, 2), "gennorm": (1.5,), "betabinom": (5, 0.3, 2, 1)},
    **{"vonmises": (2.5,), "wrapcauchy": (0.3,)},
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_against_scipy(name, host):
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    points = np.arange(-1.0, 9) if "pmf" in ours.__all__ else np.linspace(-4, 9, 12)
    for method in sorted({*ours.__all__} - {"entropy"}):
        x = np.array([0.01, 0.4, 0.9]) if method in ("ppf", "isf") else points
        with zyxf.enable_x64():
            actual = getattr(ours, method)(host(x), *PARAMETERS[name])
        expected = getattr(theirs, method)(x, *PARAMETERS[name])
        np.testing.assert_allclose(actual, expected, 1e-11, 1e-14, err_msg=method)


@pytest.mark.parametrize(
    ("name", "method", "arguments"),
    [
        ("dirichlet", "pdf", ([[0.2, 0.1], [0.3, 0.6]], [1.5, 2, 3])),
        ("multinomial", "pmf", ([[1, 2], [3, 0], [1, 1]], 3, [0.25, 0.75])),
        ("multivariate_normal", "pdf", ([[1, 2], [0, -1], [3, 3]], [0.5, 1], [[2, 1], [1, 3]])),
    ],
)
def test_multivariate(name, method, arguments, host):
    actual = getattr(getattr(stats, name), method)(*(host(np.array(x)) for x in arguments))
    np.testing.assert_allclose(actual, getattr(getattr(scipy.stats, name), method)(*arguments), 1e-5)


def test_poisson_entropy(host):
    mu = np.array([1e-6, 0.5, 14, 16, 199, 201, 900])
    expected = scipy.special.entr(scipy.stats.poisson.pmf(np.arange(2000)[:, None], mu)).sum(0)
    np.testing.assert_allclose(stats.poisson.entropy(host(np.float32(mu))), expected, 2e-6)
    with zyxf.enable_x64():
        np.testing.assert_allclose(stats.poisson.entropy(host(mu)), expected, 1e-11)


def test_the_slope_of_expon_logcdf_keeps_its_digits_near_loc(host):
    x = np.geomspace(1e-7, 10, 30, dtype=np.float32)
    slopes = zyxf.vmap(zyxf.grad(stats.expon.logcdf))(host(x))
    np.testing.assert_allclose(slopes, 1 / np.expm1(x.astype(float)), 1e-6)

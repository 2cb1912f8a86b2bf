import numpy as np
import pytest
from scipy import special, stats

import zyxf
from tests.support import check_unjitted
from zyxf import random

KEY = np.uint32([12345, 678])
COUNT = 20_000
CASES = [
    *(("gamma", (a,), stats.gamma(a)) for a in (0.2, 1, 400)),
    ("loggamma", (1e-3,), stats.loggamma(1e-3)),
    ("beta", (0.5, 3), stats.beta(0.5, 3)),
    ("chisquare", (3,), stats.chi2(3)),
    ("f", (3, 7), stats.f(3, 7)),
    ("t", (3,), stats.t(3)),
    ("generalized_normal", (1.5,), stats.gennorm(1.5)),
    *(("poisson", (mean,), stats.poisson(mean)) for mean in (0.5, 9.9, 10, 1e6)),
    *(("binomial", x, stats.binom(*x)) for x in ((5, 0.7), (20, 0.5), (10**6, 0.9), (10**6, 3e-6))),
]


@pytest.mark.slow
def test_direct_transforms_give_jax_values():
    def program(fw, key, cov):
        r = fw.random
        return [
            *(f(key, 0.25, (5,)) for f in (r.pareto, r.rayleigh, r.wald, r.geometric)),
            *(f(key, 2, cov[0], (4, 2)) for f in (r.weibull_min, r.double_sided_maxwell)),
            *(r.maxwell(key, (3,)), r.triangular(key, 0, 1, 4, (9,)), r.orthogonal(key, 2, m=3)),
            *(r.multivariate_normal(key, cov[0], cov, (3,), method=m) for m in ("cholesky", "eigh", "svd")),
        ]

    check_unjitted(program, KEY, np.float32([[2, 1], [1, 3]]))


@pytest.mark.parametrize(("name", "parameters", "reference"), CASES)
def test_distribution(name, parameters, reference, host):
    x = np.asarray(getattr(random, name)(host(KEY), *parameters, shape=(COUNT,)), np.float64)
    points = np.quantile(x, np.linspace(0, 1, 101), method="lower")
    # Kolmogorov and Smirnov's bound at a level of 0.001.
    assert abs((x[:, None] <= points).mean(0) - reference.cdf(points)).max() < 1.95 / COUNT**0.5


def test_vectors(host):
    key, p = host(KEY), np.float32([0.2, 0, 0.5, 0.3])
    counts = np.asarray(random.multinomial(key, 50, p, shape=(4000, 4)))
    assert (counts.sum(1) == 50).all()
    np.testing.assert_allclose(counts.mean(0), 50 * p, 0.02)
    shares = np.asarray(random.dirichlet(key, p + 1, (COUNT,)))
    np.testing.assert_allclose(shares.mean(0), (p + 1) / 5, 0.03)
    radii = np.linalg.norm(random.ball(key, 3, shape=(COUNT,)), axis=1)
    assert stats.kstest(radii**3, "uniform").pvalue > 1e-3


def test_parameters_at_and_beyond_the_ends(host):
    key, x = host(KEY), np.float32([0, -1, np.nan, np.inf])
    np.testing.assert_array_equal(random.poisson(key, x), [0, -1, -1, 2**31 - 1])
    for sample in (random.gamma(key, x), random.binomial(key, x, 0.5)):
        np.testing.assert_array_equal(sample, [0, np.nan, np.nan, np.inf])


@pytest.mark.slow
def test_implicit_gradient_as_mapped_kernels():
    a = np.float32([0.3, 1, 7, 50])
    sampler = zyxf.jit(zyxf.vmap(zyxf.value_and_grad(random.gamma, 1)))
    x, slope = map(np.float64, sampler(random.split(KEY, 4), a))
    a = np.float64(a)
    quantile = special.gammainc(a, x)
    expected = (special.gammaincinv(a + 1e-6, quantile) - special.gammaincinv(a - 1e-6, quantile)) / 2e-6
    np.testing.assert_allclose(slope, expected, 1e-4)


@pytest.mark.slow
def test_counts_as_mapped_kernels():
    def draw(key):
        return random.poisson(key, np.float32([2, 50])), random.binomial(key, np.float32([5, 900]), 0.3)

    keys = np.uint32([[1, 2], [3, 4]])
    for key, *counts in zip(keys, *zyxf.jit(zyxf.vmap(draw))(keys)):
        with zyxf.config.override("device", "numpy"):
            expected = draw(key)
        np.testing.assert_array_equal(counts, expected)

"""Samplers in far tails, at huge and tiny parameters, and in 16 bits, against the exact distributions."""

import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import zyxf
from zyxf import random
from zyxf.nn import initializers

KEY = np.uint32([12345, 678])
COUNT = 20_000
NARROW = [np.float16, ml_dtypes.bfloat16]


def assert_follows(sample, reference):
    """Allows for the rounding of each draw to its dtype, and for nothing else."""
    x = np.sort(np.asarray(sample))
    assert np.isfinite(x).all()
    # Both tails, as well as the bulk.
    ranks = np.r_[3, 30, np.arange(1, 20) * x.size // 20, x.size - 30, x.size - 3]
    points = x[ranks]
    if x.dtype.kind in "iu":
        below, above = points - 0.5, points + 0.5
    else:
        before, after = (np.nextafter(points, x.dtype.type(end)).astype(float) for end in (-np.inf, np.inf))
        # A draw may not round to an open end of the support.
        below = np.where(before == reference.support()[0], before, (points.astype(float) + before) / 2)
        above = (points.astype(float) + after) / 2
    # The distribution function at the draw of each rank is a beta variable.
    least, greatest = stats.beta(ranks + 1, x.size - ranks).interval(1 - 1e-5)
    np.testing.assert_array_less(least, reference.cdf(above))
    np.testing.assert_array_less(reference.cdf(below), greatest)


def assert_rate(events, chance):
    events = np.asarray(events)
    assert stats.binomtest(int(events.sum()), events.size, chance).pvalue > 1e-4


INTERVALS = [
    (5.5, 100),
    (-100, -5.5),
    (4, 5),
    (3, np.inf),
    (-np.inf, -40),
    (1e3, 1e4),
    (8, 8.01),
    (-1e-6, 1e-6),
]
EXTREME = [
    *(("truncated_normal", x, stats.truncnorm(*np.float32(x).tolist())) for x in INTERVALS),
    ("gamma", (1e10,), stats.norm(1e10, 1e5)),
    ("loggamma", (1e-30,), stats.weibull_max(1, scale=1e30)),
    ("chisquare", (1e10,), stats.norm(1e10, 2e10**0.5)),
    ("beta", (1e9, 3e9), stats.norm(0.25, (3 / 16 / 4e9) ** 0.5)),
    ("beta", (2, 1e20), stats.gamma(2, scale=1e-20)),
    ("t", (1e30,), stats.norm()),
    ("f", (1e9, 1e9), stats.norm(1, 4e-9**0.5)),
    ("generalized_normal", (1e4,), stats.uniform(-1, 2)),
    ("poisson", (1e9,), stats.norm(1e9, 1e9**0.5)),
    ("binomial", (1e9, 2**-28), stats.poisson(1e9 * 2**-28)),
    ("binomial", (1e10, 0.25), stats.norm(2.5e9, (3e10 / 16) ** 0.5)),
    ("geometric", (1e-7,), stats.geom(1e-7)),
    ("wald", (1e25,), stats.levy()),
    ("triangular", (-1e30, 0, 1e30), stats.triang(0.5, -1e30, 2e30)),
    ("triangular", (0, 1e-30, 4e-30), stats.triang(0.25, 0, 4e-30)),
]


@pytest.mark.parametrize(("name", "parameters", "reference"), EXTREME, ids=[f"{x[0]}{x[1]}" for x in EXTREME])
def test_extreme_parameters(name, parameters, reference, host):
    assert_follows(getattr(random, name)(host(KEY), *parameters, shape=(COUNT,)), reference)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(
    ("name", "parameters", "reference"),
    [
        ("normal", (), stats.norm()),
        ("truncated_normal", (2.5, 9), stats.truncnorm(2.5, 9)),
        ("lognormal", (1.5,), stats.lognorm(1.5)),
        ("exponential", (), stats.expon()),
        ("laplace", (), stats.laplace()),
        ("logistic", (), stats.logistic()),
        ("cauchy", (), stats.cauchy()),
        ("gumbel", (), stats.gumbel_r()),
        ("maxwell", (), stats.maxwell()),
        ("weibull_min", (2, 1.5), stats.weibull_min(1.5, scale=2)),
        ("pareto", (3,), stats.pareto(3)),
        ("rayleigh", (2,), stats.rayleigh(scale=2)),
        ("wald", (1,), stats.wald()),
        ("triangular", (0, 1, 4), stats.triang(0.25, 0, 4)),
    ],
)
def test_narrow_dtypes_reach_the_tails(name, parameters, reference, dtype, host):
    sample = getattr(random, name)(host(KEY), *parameters, shape=(COUNT,), dtype=dtype)
    assert sample.dtype == dtype
    assert_follows(sample, reference)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_draws_refine_the_uniform_sample(dtype, host):
    coarse, noise = (np.float64(f(host(KEY), (1000,), dtype)) for f in (random.uniform, random.gumbel))
    steps = (stats.gumbel_r.cdf(noise) - coarse) / float(ml_dtypes.finfo(dtype).eps)
    # Rounding the noise moves it by under a fifth of a step.
    assert -0.2 < steps.min() < steps.max() < 1.2


def test_a_uniform_sample_of_zero(host):
    # One of this key's first samples is 0, which is below every probability.
    key = host(np.uint32([0, 46]))
    assert (random.uniform(key, (COUNT,)) == 0).any()
    assert not random.bernoulli(key, 1e-12, (COUNT,)).any()
    assert random.bernoulli(key, 2.0**-23, (COUNT,)).any()
    assert np.isfinite(random.rayleigh(key, 1, (COUNT,))).all()
    assert random.logistic(key, (COUNT,)).min() > -17


@pytest.mark.parametrize("mode", ["high", "highest"])
def test_finer_gumbel_modes_in_16_bits(mode, host):
    assert_follows(random.gumbel(host(KEY), (COUNT,), "bfloat16", mode), stats.gumbel_r())


def test_as_kernels():
    @zyxf.jit
    def draw(key, logits, low, high):
        return random.categorical(key, logits, shape=(1000,)), random.truncated_normal(
            key, low, high, (COUNT,)
        )

    classes, tail = draw(KEY, np.array([0] + [-7] * 999, ml_dtypes.bfloat16), 5.5, 100.0)
    assert_rate(classes > 0, 999 / (999 + np.exp(7)))
    assert_follows(tail, stats.truncnorm(5.5, 100))


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_probabilities(dtype, host):
    key, weights = host(KEY), np.array([1] + [2**-10] * 255, dtype)
    chance, logits = 255 / (1024 + 255), np.array([0] + [-7] * 255, dtype)
    assert_rate(random.choice(key, 256, (COUNT,), p=weights) > 0, chance)
    assert_rate(random.categorical(key, logits, shape=(2000,)) > 0, 255 / (255 + np.exp(7)))
    firsts = zyxf.vmap(lambda key: random.choice(key, 256, (), False, weights))(random.split(key, 2000))
    assert_rate(firsts > 0, chance)
    assert_rate(random.bernoulli(key, dtype(2**-12), (10 * COUNT,)), 2**-12)
    assert_rate(random.geometric(key, dtype(2**-6), (COUNT,)) > 448, (1 - 2**-6) ** 448)


@pytest.mark.slow
def test_zero_weights_are_never_chosen():
    weights = np.random.default_rng(0).random(200_000, np.float32) * (np.arange(200_000) % 2)
    chosen = zyxf.jit(lambda key, p: random.choice(key, p.size, (COUNT,), p=p))(KEY, weights)
    assert (weights[np.asarray(chosen)] > 0).all()


def test_a_rare_last_category(host):
    counts = random.multinomial(host(KEY), 1e9, np.float32([1, 2**-28]), shape=(COUNT, 2))
    assert_follows(np.int32(counts[:, 1]), stats.poisson(1e9 * 2**-28))


@pytest.mark.parametrize(
    ("dtype", "span"), [("int32", 1_700_000_000), ("uint32", 3 * 2**30), ("int64", 3 * 2**61)]
)
def test_wide_ranges_of_integers_are_even(dtype, span, host):
    with zyxf.enable_x64(dtype == "int64"):
        sample = np.asarray(random.randint(host(KEY), (COUNT,), 0, np.array(span, dtype), dtype))
    assert 0 <= sample.min() <= sample.max() < span
    assert_follows(sample, stats.uniform(0, span))
    assert_rate(sample % 3 == 0, 1 / 3)


def test_uniform_stays_in_its_range(host):
    key = host(KEY)
    assert_follows(random.uniform(key, (COUNT,), minval=-3e38, maxval=3e38), stats.uniform(-3e38, 6e38))
    sample = np.asarray(random.uniform(key, (COUNT,), "bfloat16", 8, 9))
    assert (sample.min(), sample.max()) == (8, 9 - 1 / 16)


def test_vectors(host):
    key = host(KEY)
    shares = random.dirichlet(key, np.float32([1e9, 3e9]), (COUNT,))
    assert_follows(shares[:, 0], stats.norm(0.25, (3 / 16 / 4e9) ** 0.5))
    assert_follows(random.ball(key, 2, 1e4, (COUNT,))[:, 0], stats.uniform(-1, 2))
    direction = np.float32([1, 2, 3, 0.1])
    flat = random.multivariate_normal(
        key, 0 * direction, np.outer(direction, direction), (COUNT,), method="eigh"
    )
    assert_follows(flat[:, 2], stats.norm(0, 3))


@pytest.mark.parametrize("bounds", [(5.5, 6), (-30, -29.9), (3.5, 100)])
def test_slopes_of_a_truncated_tail(bounds, host):
    low, high = np.float32(bounds).tolist()
    sampler = zyxf.vmap(zyxf.value_and_grad(random.truncated_normal, (1, 2)), (0, None, None))
    x, slopes = sampler(random.split(host(KEY), 50), low, high)
    share, quantile = stats.truncnorm.cdf(np.float64(x), low, high), stats.truncnorm.ppf
    for slope, (a, b) in zip(slopes, 1e-6 * np.eye(2)):
        expected = (quantile(share, low + a, high + b) - quantile(share, low - a, high - b)) / 2e-6
        np.testing.assert_allclose(slope, expected, 1e-3, 1e-4)


def test_narrow_initialisers_have_the_right_moments(host):
    key = host(KEY)
    weights = np.float64(initializers.variance_scaling(1e-3, "fan_in", "normal")(key, (10**5, 1), "float16"))
    np.testing.assert_allclose(weights.std(), 1e-4, 0.02)
    weights = np.float64(initializers.lecun_uniform()(key, (1000, 1000), "bfloat16"))
    assert abs(weights.mean()) < 4 * weights.std() / 1000


@pytest.mark.parametrize("logit", [-1e9, 1e7, 3e38])
def test_equal_logits_of_any_size_are_equally_likely(host, logit):
    logits = np.float32([logit, logit, -np.inf, logit, logit])
    with_replacement = random.categorical(KEY, logits, shape=(COUNT,))
    without = random.categorical(KEY, np.tile(logits, (COUNT, 1)), shape=(1, COUNT), replace=False)
    for draws in (with_replacement, without[0]):
        np.testing.assert_allclose(np.bincount(draws) / COUNT, [0.25, 0.25, 0, 0.25, 0.25], atol=0.015)


def test_weights_whose_total_overflows(host):
    draws = random.choice(KEY, 2, (COUNT,), p=np.float32([1e38, 3e38]))
    assert abs(draws.mean() - 0.75) < 0.015

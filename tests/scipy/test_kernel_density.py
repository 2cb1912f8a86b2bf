"""`gaussian_kde` against JAX's."""

import numpy as np
import pytest
import scipy.stats

import zyxf
from tests.support import check, check_unjitted, sample
from zyxf.scipy.stats import gaussian_kde


def everything(m, data, weights, points, bandwidth):
    kde = m.scipy.stats.gaussian_kde(data, bandwidth, weights)
    return {
        "leaves": m.tree.leaves(kde),
        "densities": (kde(points), kde.evaluate(points), kde.pdf(points[..., 0]), kde.logpdf(points)),
        "mapped": m.vmap(lambda kde: kde(points))(m.tree.map(lambda x: x[None], kde)),
        "gradient": m.grad(lambda x: m.scipy.stats.gaussian_kde(x, bandwidth, weights).logpdf(points).sum())(
            data
        ),
        "with a normal": kde.integrate_gaussian(points[..., 0], m.numpy.eye(kde.d)),
        "with another": kde.integrate_kde(m.scipy.stats.gaussian_kde(points)),
        "in a box": kde.integrate_box_1d(-0.5, 1.0) if kde.d == 1 else None,
        "draws": kde.resample(m.random.key(0), (3,)),
    }


@pytest.mark.slow
@pytest.mark.parametrize("bandwidth", [None, "silverman", 0.7, lambda kde: 4 / kde.n])
@pytest.mark.parametrize("rows", [(), (2,)])
def test_it_is_that_of_jax(rows, bandwidth, host):
    weights = None if bandwidth is None else np.abs(sample(9, seed=1))
    arguments = sample((*rows, 9)), weights, sample((*rows, 5), seed=2)
    check_unjitted(lambda *a: everything(*a, bandwidth), *arguments, tolerance=5e-5)


def test_it_is_compiled():
    check(lambda m, x, y: m.scipy.stats.gaussian_kde(x).logpdf(y), sample((2, 9)), sample((2, 5), seed=1))


def test_far_tails_keep_their_digits(host):
    data = sample(9)
    ours, theirs = gaussian_kde(data), scipy.stats.gaussian_kde(-data)
    np.testing.assert_allclose(ours.logpdf(30.0), theirs.logpdf(-30.0), rtol=1e-5)
    np.testing.assert_allclose(ours.integrate_box_1d(5, 6), theirs.integrate_box_1d(-6, -5), rtol=1e-4)


def test_bad_arguments_are_named():
    data = zyxf.numpy.asarray(sample((2, 9)))
    with pytest.raises(ValueError, match="as many weights"):
        gaussian_kde(data, weights=data[0, :3])
    with pytest.raises(ValueError, match="bw_method"):
        gaussian_kde(data, "wide")
    with pytest.raises(ValueError, match="2 rows"):
        gaussian_kde(data)(data.T)

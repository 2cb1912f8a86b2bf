"""Probability distributions: a module for each, with functions such as `logpdf`, `cdf` and `ppf`.

The arguments broadcast together. `loc` shifts a distribution and `scale` stretches it, so that
`(x - loc) / scale` has the standard form. Unlike in SciPy, there are no frozen distributions and no `rvs`:
sample with `zyxf.random`.

Example:
    >>> from zyxf.scipy.stats import norm
    >>> norm.cdf(jnp.array([1.0, 3.0]), loc=1, scale=2).round(3)
    Array([0.5  , 0.841], dtype=float32)
"""

from zyxf.scipy.stats import (
    bernoulli,
    beta,
    betabinom,
    binom,
    cauchy,
    chi2,
    dirichlet,
    expon,
    gamma,
    gennorm,
    geom,
    gumbel_l,
    gumbel_r,
    laplace,
    logistic,
    multinomial,
    multivariate_normal,
    nbinom,
    norm,
    pareto,
    poisson,
    t,
    truncnorm,
    uniform,
    vonmises,
    wrapcauchy,
)
from zyxf.scipy.stats.kernel_density import gaussian_kde
from zyxf.scipy.stats.ranks import rankdata
from zyxf.scipy.stats.summaries import mode, sem

__all__ = [
    "bernoulli",
    "beta",
    "betabinom",
    "binom",
    "cauchy",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "gaussian_kde",
    "gennorm",
    "geom",
    "gumbel_l",
    "gumbel_r",
    "laplace",
    "logistic",
    "mode",
    "multinomial",
    "multivariate_normal",
    "nbinom",
    "norm",
    "pareto",
    "poisson",
    "rankdata",
    "sem",
    "t",
    "truncnorm",
    "uniform",
    "vonmises",
    "wrapcauchy",
]

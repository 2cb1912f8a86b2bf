"""Random numbers from explicit keys. The same key gives the same bits as it does in JAX.

There is no hidden state: a sampler is a pure function of its key, so `split` a key for each use. A sampler's
`shape` is that of its result, and cannot be traced. The distribution's parameters broadcast to it, and where
it is None they decide it. `gamma`, `poisson`, `binomial` and the samplers built on them have JAX's
distributions, but not its values.

Example:
    >>> key, subkey = random.split(random.key(0))
    >>> random.normal(subkey, (3, 4)).shape
    (3, 4)
"""

from zyxf.random.continuous import (
    cauchy,
    exponential,
    gumbel,
    laplace,
    logistic,
    lognormal,
    normal,
    truncated_normal,
    uniform,
)
from zyxf.random.counts import binomial, multinomial, poisson
from zyxf.random.derived import (
    double_sided_maxwell,
    geometric,
    maxwell,
    pareto,
    rayleigh,
    triangular,
    wald,
    weibull_min,
)
from zyxf.random.discrete import bernoulli, bits, rademacher, randint
from zyxf.random.gamma_family import (
    ball,
    beta,
    chisquare,
    dirichlet,
    f,
    gamma,
    generalized_normal,
    loggamma,
    t,
)
from zyxf.random.keys import PRNGKey, clone, fold_in, key, key_data, key_dtype, key_impl, split, wrap_key_data
from zyxf.random.matrices import multivariate_normal, orthogonal
from zyxf.random.selection import categorical, choice, permutation

__all__ = [
    "PRNGKey",
    "ball",
    "bernoulli",
    "beta",
    "binomial",
    "bits",
    "categorical",
    "cauchy",
    "chisquare",
    "choice",
    "clone",
    "dirichlet",
    "double_sided_maxwell",
    "exponential",
    "f",
    "fold_in",
    "gamma",
    "generalized_normal",
    "geometric",
    "gumbel",
    "key",
    "key_data",
    "key_dtype",
    "key_impl",
    "laplace",
    "loggamma",
    "logistic",
    "lognormal",
    "maxwell",
    "multinomial",
    "multivariate_normal",
    "normal",
    "orthogonal",
    "pareto",
    "permutation",
    "poisson",
    "rademacher",
    "randint",
    "rayleigh",
    "split",
    "t",
    "triangular",
    "truncated_normal",
    "uniform",
    "wald",
    "weibull_min",
    "wrap_key_data",
]

"""Random numbers from explicit keys. The same key gives the same bits as it does in JAX.

>>> key, subkey = random.split(random.key(0))
>>> noise = random.normal(subkey, (3, 4))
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
from zyxf.random.discrete import bernoulli, bits, rademacher, randint
from zyxf.random.keys import PRNGKey, clone, fold_in, key, key_data, split, wrap_key_data
from zyxf.random.selection import categorical, choice, permutation

__all__ = [
    "PRNGKey",
    "bernoulli",
    "bits",
    "categorical",
    "cauchy",
    "choice",
    "clone",
    "exponential",
    "fold_in",
    "gumbel",
    "key",
    "key_data",
    "laplace",
    "logistic",
    "lognormal",
    "normal",
    "permutation",
    "rademacher",
    "randint",
    "split",
    "truncated_normal",
    "uniform",
    "wrap_key_data",
]

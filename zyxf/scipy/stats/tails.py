"""What the distributions' `logcdf` and `logsf` share."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array


def log_of_tail(probability: Array, is_outside: Array) -> Array:
    """Outside the support a tail is constant, and `log(0)`'s infinite slope would make a NaN on the way."""
    is_empty = is_outside & (probability == 0)
    return jnp.where(is_empty, -math.inf, jnp.log(jnp.where(is_empty, 1, probability)))

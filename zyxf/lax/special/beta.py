"""The logarithm of the beta function."""

import math

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.ops import select
from zyxf.lax.elementwise import log, log1p
from zyxf.lax.special.gamma import STIRLING_FROM, log_gamma, psi, psi_growth, stirling_remainder
from zyxf.lax.special.tools import with_slopes


def _slope(a: Array, b: Array) -> Array:
    positive = (a > 0) & (b > 0)
    growth = psi_growth(select(positive, a, 1), select(positive, b, 1))
    a, b = select(positive, 1, a), select(positive, 1, b)
    return select(positive, -growth, psi(a) - psi(a + b))


@with_slopes(lambda _, a, b: _slope(a, b), lambda _, a, b: _slope(b, a))
def log_beta(a: Array, b: Array) -> Array:
    a, b = ops.minimum(a, b), ops.maximum(a, b)
    # Stirling's series gives `gammaln(b) - gammaln(a + b)` without their cancellation.
    remainders, spread = stirling_remainder(b) - stirling_remainder(a + b), log1p(a / b)
    stirling = remainders + (a - (a + b - 0.5) * spread) - a * log(b)
    ratio = select(ops.minimum(b, a + b) < STIRLING_FROM, log_gamma(b) - log_gamma(a + b), stirling)
    both_large = remainders + stirling_remainder(a) + 0.5 * log(2 * math.pi / a)
    both_large = both_large - a * log1p(b / a) - (b - 0.5) * spread
    result = select(a < STIRLING_FROM, log_gamma(a) + ratio, both_large)
    return select((b == math.inf) & (a > 0), -math.inf, result)

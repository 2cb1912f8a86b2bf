"""A reference value with its slack: how far from it, element by element, a right kernel may be."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from zyxf.graph import dtypes

# The slack of a zero that may have either sign, and of a NaN that may have any bits.
SIGN = 1e-300


class Known(NamedTuple):
    value: np.ndarray
    # None stands for 0 throughout. Infinity means that anything is right.
    slack: np.ndarray | None = None
    # For a product that lowering may regroup with a later sum: the total magnitude of its terms.
    mass: np.ndarray | None = None

    @property
    def radius(self):
        return np.zeros(self.value.shape) if self.slack is None else self.slack


def known(value, slack, mass=None):
    slack = np.broadcast_to(slack, value.shape)
    return Known(value, np.where(np.isnan(slack), np.inf, slack) if slack.any() else None, mass)


def unknown(value, where=True):
    return known(value, np.where(where, np.inf, 0.0))


def is_inexact(dtype):
    return dtypes.kind(dtype) in "fc"


def widened(x):
    return x.astype(np.complex128 if dtypes.is_complex(x.dtype) else np.float64)


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def distance(x, y):
    """Between wide arrays. It is `SIGN` between the two zeros, and infinite from a NaN to a number."""
    gap = np.abs(x - y)
    same = (x == y) | (np.isnan(x) & np.isnan(y))
    if x.dtype.kind == "f":
        return np.where(same, SIGN * ((x == 0) & (np.signbit(x) != np.signbit(y))), _or_infinite(gap))
    return np.where(same, 0.0, _or_infinite(gap))


def _or_infinite(gap):
    return np.where(np.isnan(gap), np.inf, gap)


def after_rounding(value, slack):
    """The slack once both sides are rounded to `value`'s dtype, where they may overflow too."""
    limits, size = ml_dtypes.finfo(value.dtype), np.abs(widened(value))
    grown = slack + float(limits.eps) * (size + slack) + max(float(limits.smallest_subnormal), 2 * SIGN)
    return np.where(slack > SIGN, np.where(size + grown <= float(limits.max), grown, np.inf), slack)


def wrong_elements(actual, expected):
    """Where `actual` is further from the reference than its slack allows."""
    if not is_inexact(actual.dtype):
        return (actual != expected.value) & (expected.radius == 0)
    with np.errstate(all="ignore"):
        return distance(widened(actual), widened(expected.value)) > expected.radius

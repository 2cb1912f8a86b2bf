"""Probability distributions."""

from zyxf.scipy.stats import norm

__all__ = ["norm"]

"""Integrals of sampled functions."""

from zyxf.numpy import trapezoid

__all__ = ["trapezoid"]

"""Kernels of your own."""

from zyxf.kernel.patterns import register

__all__ = ["register"]

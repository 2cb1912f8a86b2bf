"""Part of SciPy, for arrays that can be compiled and differentiated."""

from zyxf.scipy import special, stats

__all__ = ["special", "stats"]

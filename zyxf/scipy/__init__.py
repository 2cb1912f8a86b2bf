"""Part of SciPy, for arrays that can be compiled and differentiated."""

from zyxf.scipy import signal, special, stats

__all__ = ["signal", "special", "stats"]

"""Part of SciPy, for arrays that can be compiled and differentiated."""

from zyxf.scipy import fft, linalg, signal, special, stats

__all__ = ["fft", "linalg", "signal", "special", "stats"]

"""Part of SciPy, for arrays that can be compiled and differentiated."""

from zyxf.scipy import fft, linalg, signal, sparse, special, stats

__all__ = ["fft", "linalg", "signal", "sparse", "special", "stats"]

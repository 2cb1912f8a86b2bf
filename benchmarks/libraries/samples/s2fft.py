"""A spherical harmonic transform and its inverse"""

import jax
import s2fft

from benchmarks.libraries.job import normal


def run() -> dict:
    jax.config.update("jax_enable_x64", True)
    harmonics = s2fft.forward(normal(8, 15).astype(float), 8, method="jax")
    return {"harmonics": harmonics, "signal": s2fft.inverse(harmonics, 8, method="jax")}

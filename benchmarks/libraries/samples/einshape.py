"""Reshapes, transposes and tiles by equations"""

import jax
from einshape import jax_einshape

from benchmarks.libraries.job import normal


def run() -> dict:
    return {"tiled": jax.jit(lambda x: jax_einshape("a(bc)->c(ab)k", x, b=2, k=3))(normal(3, 8))}

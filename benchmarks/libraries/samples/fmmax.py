"""The reflection of light by a grating, by the Fourier modal method"""

import fmmax
import jax.numpy as jnp


def run() -> dict:
    lattice = fmmax.LatticeVectors(fmmax.X, fmmax.Y)
    expansion = fmmax.generate_expansion(lattice, 9, fmmax.Truncation.CIRCULAR)
    pillar = jnp.ones((16, 16), complex).at[3:11, 5:10].set(4)
    layers = [
        fmmax.eigensolve_isotropic_media(jnp.asarray(0.63), jnp.zeros(2), lattice, medium, expansion)
        for medium in (jnp.ones((1, 1), complex), pillar, jnp.full((1, 1), 2.25 + 0j))
    ]
    return {"reflection": abs(fmmax.stack_s_matrix(layers, list(jnp.array([0.0, 0.2, 0.0]))).s21)}

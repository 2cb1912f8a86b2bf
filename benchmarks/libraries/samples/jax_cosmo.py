"""Cosmological distances, the matter power spectrum and a derivative"""

import jax
import jax.numpy as jnp
import jax_cosmo


def distances(matter: float) -> jax.Array:
    universe = jax_cosmo.Planck15(Omega_c=matter)
    return jax_cosmo.background.radial_comoving_distance(universe, jnp.linspace(0.3, 0.9, 5))


def run() -> dict:
    return {
        "distances": distances(0.26),
        "slope": jax.jacfwd(distances)(0.26),
        "power": jax_cosmo.power.linear_matter_power(jax_cosmo.Planck15(), jnp.logspace(-2, 0, 8)),
    }

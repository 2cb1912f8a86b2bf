"""The light curve of a planet's transit, and its star's radial velocity"""

import jax
import jax.numpy as jnp
from jaxoplanet.light_curves import limb_dark_light_curve
from jaxoplanet.orbits import keplerian


def system(radius: float) -> keplerian.System:
    return keplerian.System(keplerian.Central()).add_body(
        period=3.0, radius=radius, mass=1e-3, eccentricity=0.2, omega_peri=0.5
    )


def flux(radius: float) -> jax.Array:
    return limb_dark_light_curve(system(radius), [0.3, 0.2])(jnp.linspace(-0.08, 0.08, 20))


def run() -> dict:
    jax.config.update("jax_enable_x64", True)
    velocity = system(0.1).radial_velocity(jnp.linspace(0, 3, 10))
    return {"flux": jax.jit(flux)(0.1), "slope": jax.jit(jax.jacrev(flux))(0.1), "velocity": velocity}

"""Decaying turbulence, by finite volumes"""

import jax
import jax_cfd.base as cfd


def run() -> dict:
    grid = cfd.grids.Grid((32, 32), domain=((0, 6.28), (0, 6.28)))
    velocity = cfd.initial_conditions.filtered_velocity_field(jax.random.PRNGKey(0), grid, 2.0)
    step = cfd.equations.semi_implicit_navier_stokes(density=1.0, viscosity=1e-2, dt=0.01, grid=grid)
    return {"velocity": jax.jit(cfd.funcutils.repeated(step, 10))(velocity)}

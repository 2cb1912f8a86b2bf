import jax
import jax.numpy as jnp
import optimistix

from benchmarks.libraries.job import Job, Scale, normal

POINTS = 64


def decay(parameters: jax.Array) -> jax.Array:
    height, rate, floor = parameters
    return height * jnp.exp(-rate * jnp.linspace(0, 4, POINTS)) + floor


@jax.jit
@jax.vmap
def fit(observed: jax.Array) -> dict:
    solver = optimistix.LevenbergMarquardt(rtol=1e-3, atol=1e-3)
    return {
        "fitted": optimistix.least_squares(lambda p, y: decay(p) - y, solver, jnp.ones(3), observed).value
    }


def prepare(scale: Scale) -> Job:
    count = scale(4, 512, 8192)
    observed = jax.vmap(decay)(1.5 + 0.2 * normal(count, 3)) + 0.01 * normal(count, POINTS, seed=1)
    return Job(f"{count} Levenberg-Marquardt fits of 3 parameters to {POINTS} points", lambda: fit(observed))

import diffrax
import jax
import jax.numpy as jnp

from benchmarks.libraries.job import Job, Scale, normal


def lorenz(time: jax.Array, state: jax.Array, _: None) -> jax.Array:
    x, y, z = state
    return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


@jax.jit
@jax.vmap
def solve(start: jax.Array) -> dict:
    controller = diffrax.PIDController(rtol=1e-6, atol=1e-6)
    term, solver = diffrax.ODETerm(lorenz), diffrax.Tsit5()
    return {
        "end": diffrax.diffeqsolve(term, solver, 0.0, 2.0, 0.01, start, stepsize_controller=controller).ys
    }


def prepare(scale: Scale) -> Job:
    starts = 5 + normal(scale(4, 1024, 8192), 3)
    return Job(f"{len(starts)} adaptive Tsit5 solves of the Lorenz system", lambda: solve(starts))

import jax
import jax.numpy as jnp
import lineax

from benchmarks.libraries.job import Job, Scale, normal


def screened_laplacian(u: jax.Array) -> jax.Array:
    padded = jnp.pad(u, 1)
    return 4.01 * u - padded[2:, 1:-1] - padded[:-2, 1:-1] - padded[1:-1, 2:] - padded[1:-1, :-2]


@jax.jit
@jax.vmap
def solve(source: jax.Array) -> dict:
    operator = lineax.FunctionLinearOperator(screened_laplacian, source, lineax.positive_semidefinite_tag)
    return {"potential": lineax.linear_solve(operator, source, lineax.CG(rtol=1e-4, atol=1e-4)).value}


def prepare(scale: Scale) -> Job:
    # Lineax takes a larger grid in float32 for singular, on JAX too.
    count, side = scale((1, 8), (1, 256), (16, 256))
    sources = normal(count, side, side)
    description = f"Conjugate gradients on a screened Poisson equation, {count}x{side}x{side}"
    return Job(description, lambda: solve(sources))

import jax
import jax.numpy as jnp
import lineax

from benchmarks.libraries.job import Job, Scale, normal


def screened_laplacian(u: jax.Array) -> jax.Array:
    padded = jnp.pad(u, 1)
    return 4.01 * u - padded[2:, 1:-1] - padded[:-2, 1:-1] - padded[1:-1, 2:] - padded[1:-1, :-2]


@jax.jit
def solve(source: jax.Array) -> dict:
    operator = lineax.FunctionLinearOperator(screened_laplacian, source, lineax.positive_semidefinite_tag)
    return {"potential": lineax.linear_solve(operator, source, lineax.CG(rtol=1e-3, atol=1e-3)).value}


def prepare(scale: Scale) -> Job:
    side = scale(8, 256, 1024)
    source = normal(side, side)
    return Job(f"Conjugate gradients on a screened Poisson equation, {side}x{side}", lambda: solve(source))

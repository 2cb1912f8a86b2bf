"""A broadcast, a map and a sum over clients, and its gradient"""

import drjax
import jax
import jax.numpy as jnp

from benchmarks.libraries.job import normal


@drjax.program(placements={"clients": 3})
def loss(weights: jax.Array, data: jax.Array) -> jax.Array:
    return drjax.reduce_sum(drjax.map_fn(lambda w, x: jnp.sin(w @ x), (drjax.broadcast(weights), data)))


def run() -> dict:
    return {"fit": jax.jit(jax.value_and_grad(loss))(normal(4), normal(3, 4, seed=1))}

"""A step in mixed precision, with a dynamic loss scale"""

import jax
import jax.numpy as jnp
import jmp

from benchmarks.libraries.job import normal

# float16 has 11 bits.
TOLERANCE = 5e-3


def run() -> dict:
    policy = jmp.get_policy("params=float32,compute=float16,output=float32")
    scale = jmp.DynamicLossScale(jnp.float32(256), period=1)

    def loss(weights: jax.Array) -> jax.Array:
        weights, x = policy.cast_to_compute((weights, normal(8, 4, seed=1)))
        return scale.scale(policy.cast_to_output(jnp.tanh(x @ weights)).mean())

    gradient = scale.unscale(jax.jit(jax.grad(loss))(normal(4, 3)))
    return {"gradient": gradient, "scale": scale.adjust(jmp.all_finite(gradient)).loss_scale}

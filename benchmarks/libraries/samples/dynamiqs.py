"""A lossy quantum oscillator by Lindblad's equation, and a gradient through it"""

import dynamiqs
import jax
import jax.numpy as jnp


def photons(loss: float) -> jax.Array:
    lower = dynamiqs.destroy(8)
    number = lower.dag() @ lower
    start, times = dynamiqs.coherent(8, 1.0), jnp.linspace(0, 1, 5)
    return dynamiqs.mesolve(number, [jnp.sqrt(loss) * lower], start, times, exp_ops=[number]).expects[0].real


def run() -> dict:
    return {"photons": photons(0.3), "gradient": jax.grad(lambda loss: photons(loss)[-1])(0.3)}

"""Fills and samples a flat replay buffer and a prioritised one"""

import flashbax
import jax
import jax.numpy as jnp


def sampled(make: object) -> object:
    buffer = make(max_length=32, min_length=2, sample_batch_size=4)
    state, add = buffer.init({"seen": jnp.zeros(2), "reward": 0.0}), jax.jit(buffer.add, donate_argnums=0)
    for time in range(10):
        state = add(state, {"seen": jnp.array([time, -time], float), "reward": jnp.float32(time / 2)})
    return buffer.sample(state, jax.random.key(0)).experience


def run() -> dict:
    return {
        "flat": sampled(flashbax.make_flat_buffer),
        "prioritised": sampled(flashbax.make_prioritised_flat_buffer),
    }

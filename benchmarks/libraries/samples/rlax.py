"""Q-learning's gradient, V-trace, advantages and a greedy policy"""

import jax
import jax.numpy as jnp
import rlax

from benchmarks.libraries.job import labels, normal


def run() -> dict:
    values, rewards, actions = normal(9, 4), normal(8, seed=1), labels(8, classes=4)
    discounts, states = jnp.full(8, 0.9), values[:, 0]

    def loss(values: jax.Array) -> jax.Array:
        errors = jax.vmap(rlax.q_learning)(values[:-1], actions, rewards, discounts, values[1:])
        return rlax.l2_loss(errors).mean()

    return {
        "gradient": jax.jit(jax.grad(loss))(values),
        "vtrace": rlax.vtrace(states[:-1], states[1:], rewards, discounts, jnp.exp(rewards)),
        "advantages": rlax.truncated_generalized_advantage_estimation(rewards, discounts, 0.9, states),
        "actions": rlax.epsilon_greedy(0.3).sample(jax.random.key(0), values),
    }

"""Tree search by MuZero's policy and by Gumbel MuZero's"""

import jax
import jax.numpy as jnp
import mctx

from benchmarks.libraries.job import normal


def model(weights: jax.Array, key: jax.Array, action: jax.Array, state: jax.Array) -> tuple:
    state = jnp.tanh(state + weights[action])
    output = mctx.RecurrentFnOutput(
        reward=state[:, 0], discount=jnp.full(len(state), 0.9), prior_logits=state, value=state[:, 1]
    )
    return output, state


def run() -> dict:
    state = normal(2, 4)
    root = mctx.RootFnOutput(prior_logits=state, value=state[:, 1], embedding=state)
    arguments = normal(4, 4, seed=1), jax.random.key(0), root, model, 16
    return {
        "gumbel": mctx.gumbel_muzero_policy(*arguments).action_weights,
        "muzero": mctx.muzero_policy(*arguments, dirichlet_fraction=0.0).action_weights,
    }

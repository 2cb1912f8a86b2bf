"""Samples a hidden Markov model and fits it by EM; a Kalman smoother"""

import jax
import jax.numpy as jnp
from dynamax.hidden_markov_model import GaussianHMM
from dynamax.linear_gaussian_ssm import LinearGaussianSSM

from benchmarks.libraries.job import normal


def run() -> dict:
    keys, seen = jax.random.split(jax.random.PRNGKey(0), 3), normal(60, 2)
    chain = GaussianHMM(3, 2)
    # By default these are drawn from a Dirichlet distribution, whose stream is not JAX's.
    odds = {"initial_probs": jnp.full(3, 1 / 3), "transition_matrix": 0.1 + 0.7 * jnp.eye(3)}
    guess, properties = chain.initialize(keys[0], method="kmeans", emissions=seen, **odds)
    fitted, likelihoods = chain.fit_em(guess, properties, seen, num_iters=4, verbose=False)
    linear = LinearGaussianSSM(2, 2)
    return {
        "draws": chain.sample(fitted, keys[1], 20),
        "likelihoods": likelihoods,
        "states": chain.most_likely_states(fitted, seen),
        "smoothed": linear.smoother(linear.initialize(keys[2])[0], seen).smoothed_means,
    }

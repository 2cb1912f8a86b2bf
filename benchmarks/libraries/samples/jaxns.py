"""The evidence of a Gaussian model, by nested sampling"""

import jax
from jaxns.core import NestedSampler
from jaxns.model import Model
from jaxns.priors import Prior
from tensorflow_probability.substrates.jax import distributions

from benchmarks.libraries.job import normal


def likelihood(seen: jax.Array) -> jax.Array:
    centre = Prior(distributions.Normal(0.0, 1.0), name="centre").realise()
    return distributions.Normal(centre, 1.0).log_prob(seen).sum()


def run() -> dict:
    state = NestedSampler(model=Model(prior_model=likelihood)).run(
        key=jax.random.PRNGKey(0), args=(normal(6),)
    )
    return {"evidence": state.to_result().trim().log_Z_mean}

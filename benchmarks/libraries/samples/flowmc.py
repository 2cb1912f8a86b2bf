"""Samples a Gaussian by local steps and a normalising flow's proposals"""

import jax
import jax.numpy as jnp
from flowMC.resource_strategy_bundle.RQSpline_MALA import RQSpline_MALA_Bundle
from flowMC.Sampler import Sampler

from benchmarks.libraries.job import normal


def run() -> dict:
    bundle = RQSpline_MALA_Bundle(
        rng_key=jax.random.key(0),
        n_chains=4,
        n_dims=2,
        logpdf=lambda x, data: -jnp.sum((x - data["centre"]) ** 2) / 2,
        n_local_steps=5,
        n_global_steps=5,
        n_training_loops=1,
        n_production_loops=1,
        n_epochs=1,
        rq_spline_hidden_units=[8],
        rq_spline_n_layers=2,
        batch_size=16,
        n_max_examples=16,
    )
    sampler = Sampler(n_dim=2, n_chains=4, rng_key=jax.random.key(1), resource_strategy_bundles=bundle)
    sampler.sample(normal(4, 2), {"centre": jnp.ones(2)})
    return {"draws": sampler.resources["positions_production"].data}

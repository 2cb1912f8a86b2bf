"""A network over named axes, edited through a selector"""

import jax
from penzai import pz
from penzai.models import simple_mlp

from benchmarks.libraries.job import normal


def run() -> dict:
    network = simple_mlp.MLP.from_config(
        name="mlp", init_base_rng=jax.random.key(0), feature_sizes=[4, 16, 3]
    )
    x = pz.nx.wrap(normal(5, 4)).tag("batch", "features")
    edited = pz.select(network).at_instances_of(pz.nn.Elementwise).set(pz.nn.Elementwise(jax.nn.gelu))
    return {"plain": network(x).unwrap("batch", "features"), "edited": edited(x).unwrap("batch", "features")}

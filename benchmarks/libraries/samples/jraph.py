"""A graph network over a padded batch of graphs"""

import jax
import jax.numpy as jnp
import jraph

from benchmarks.libraries.job import labels, normal


def run() -> dict:
    senders, receivers = labels(2, 7, classes=5)
    graph = jraph.GraphsTuple(
        normal(5, 3), normal(7, 2), receivers, senders, normal(1, 2), jnp.array([5]), jnp.array([7])
    )
    batch = jraph.pad_with_graphs(jraph.batch([graph, graph]), 12, 16, 3)
    update = jraph.concatenated_args(jnp.tanh)
    updated = jax.jit(jraph.GraphNetwork(update, update, update))(batch)
    return {"network": updated, "convolution": jraph.GraphConvolution(jnp.sin)(graph).nodes}

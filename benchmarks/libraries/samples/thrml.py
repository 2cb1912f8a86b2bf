"""Block Gibbs sampling of an Ising chain"""

import itertools

import jax
import jax.numpy as jnp
import thrml
from thrml import models


def run() -> dict:
    spins = [thrml.SpinNode() for _ in range(5)]
    chain = models.IsingEBM(
        spins, list(itertools.pairwise(spins)), jnp.zeros(5), jnp.full(4, 0.5), jnp.array(1.0)
    )
    blocks = [thrml.Block(spins[::2]), thrml.Block(spins[1::2])]
    start = models.hinton_init(jax.random.key(0), chain, blocks, ())
    program, schedule = models.IsingSamplingProgram(chain, blocks, []), thrml.SamplingSchedule(10, 20, 2)
    return {
        "draws": thrml.sample_states(jax.random.key(1), program, schedule, start, [], [thrml.Block(spins)])
    }

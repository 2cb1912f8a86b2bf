"""pymdp: an active-inference agent infers states and scores policies"""

import jax.numpy as jnp
from jax.nn import softmax
from pymdp.agent import Agent

from benchmarks.libraries.job import normal


def run() -> dict:
    agent = Agent([softmax(normal(3, 4), 0)], [softmax(normal(4, 4, 2), 0)], [normal(3)], policy_len=2)
    beliefs = agent.infer_states([jnp.array([[1]])], agent.D)
    return {"beliefs": beliefs, "policies": agent.infer_policies(beliefs)}

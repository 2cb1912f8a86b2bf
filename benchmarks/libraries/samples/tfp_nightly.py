"""TensorFlow Probability: distributions, a bijector, a joint model and Hamiltonian Monte Carlo"""

import jax
import jax.numpy as jnp
from tensorflow_probability.substrates import jax as tfp

tfd = tfp.distributions


def run() -> dict:
    key = jax.random.PRNGKey(0)
    positive = tfd.TransformedDistribution(tfd.Normal(jnp.zeros(3), 1.0), tfp.bijectors.Softplus())
    joint = tfd.JointDistributionSequential([tfd.LogNormal(0.0, 1.0), lambda scale: tfd.Normal(0.0, scale)])
    target = tfd.MultivariateNormalTriL(jnp.ones(2), jnp.array([[1.0, 0.0], [0.5, 2.0]]))
    kernel = tfp.mcmc.HamiltonianMonteCarlo(target.log_prob, 0.3, 3)
    return {
        "density": positive.log_prob(positive.sample(4, key)),
        "joint": jax.grad(joint.log_prob)(joint.sample(seed=key)),
        "gamma": tfd.Gamma(2.0, 3.0).sample(5, key),
        "chain": tfp.mcmc.sample_chain(10, jnp.zeros(2), kernel=kernel, trace_fn=None, seed=key),
    }

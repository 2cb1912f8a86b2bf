import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

from benchmarks.libraries.job import Job, Scale, classified_points, posterior


def model(x: jax.Array, y: jax.Array) -> None:
    weights = numpyro.sample("weights", dist.Normal(jnp.zeros(x.shape[1])).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=x @ weights), obs=y)


def prepare(scale: Scale) -> Job:
    rows, columns = scale((200, 3), (1000, 25), (1000, 25))
    data = classified_points(rows, columns)

    def sample(key: jax.Array) -> jax.Array:
        lengths = {"num_warmup": 200, "num_samples": 200, "num_chains": 4}
        mcmc = MCMC(NUTS(model), **lengths, chain_method="vectorized", progress_bar=False)
        mcmc.run(key, *data)
        return mcmc.get_samples()["weights"]

    return posterior(f"NUTS on a logistic regression of {rows}x{columns}, 4 chains of 400 steps", sample)

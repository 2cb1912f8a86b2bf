"""Fit a hierarchical regression with NumPyro's NUTS.

It is an ordinary JAX program, and `run` makes `import jax` mean zyxf.

    pip install numpyro==0.22.0
    python -m zyxf run examples/numpyro_regression.py
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import summary
from numpyro.infer import MCMC, NUTS

GROUPS, POINTS = 20, 400
TRUE = {"slope": 1.5, "level": -1.0, "spread": 0.8, "noise": 0.5}


def model(group: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Every group has the same slope, and an intercept of its own near `level`."""
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    level = numpyro.sample("level", dist.Normal(0, 5))
    spread = numpyro.sample("spread", dist.HalfNormal(2))
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    with numpyro.plate("groups", GROUPS):
        intercepts = numpyro.sample("intercepts", dist.Normal(level, spread))
    with numpyro.plate("points", POINTS):
        numpyro.sample("y", dist.Normal(intercepts[group] + slope * x, noise), obs=y)


def simulate() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    intercepts = generator.normal(TRUE["level"], TRUE["spread"], GROUPS)
    group, x = generator.integers(GROUPS, size=POINTS), generator.normal(size=POINTS)
    return group, x, generator.normal(intercepts[group] + TRUE["slope"] * x, TRUE["noise"])


def main() -> None:
    print(f"device: {jax.devices()[0]}", flush=True)
    mcmc = MCMC(
        NUTS(model),
        num_warmup=500,
        num_samples=500,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), *simulate())
    posterior = summary(mcmc.get_samples(group_by_chain=True))
    for name, true in TRUE.items():
        mean, deviation, r_hat = (posterior[name][key] for key in ("mean", "std", "r_hat"))
        print(f"{name:<6}  true {true:5.2f}  fitted {mean:6.3f} +- {deviation:.3f}  r_hat {r_hat:.3f}")


if __name__ == "__main__":
    main()

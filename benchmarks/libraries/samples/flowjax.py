"""Trains a masked autoregressive flow of splines"""

import jax
import jax.numpy as jnp
from flowjax import bijections, distributions, flows, train


def run() -> dict:
    keys = jax.random.split(jax.random.key(0), 4)
    points = jax.random.uniform(keys[0], (100, 2))
    flow = flows.masked_autoregressive_flow(
        keys[1],
        base_dist=distributions.Normal(jnp.zeros(2)),
        transformer=bijections.RationalQuadraticSpline(knots=4, interval=3),
        flow_layers=2,
    )
    flow, losses = train.fit_to_data(keys[2], flow, points, max_epochs=3, show_progress=False)
    return {"losses": losses, "density": flow.log_prob(points), "draws": flow.sample(keys[3], (5,))}

import distrax
import jax
import jax.numpy as jnp

from benchmarks.libraries.job import Job, Scale, adam_steps, normal, product_tolerance

BINS = 8


def coupling(index: int, first: jax.Array, second: jax.Array) -> distrax.Bijector:
    features = len(first)
    return distrax.MaskedCoupling(
        mask=jnp.arange(features) % 2 == index % 2,
        conditioner=lambda x: (jnp.tanh(x @ first) @ second).reshape(*x.shape, 3 * BINS + 1),
        bijector=lambda knots: distrax.RationalQuadraticSpline(knots, -4.0, 4.0),
    )


def loss(weights: list, x: jax.Array) -> jax.Array:
    base = distrax.MultivariateNormalDiag(jnp.zeros(x.shape[1]))
    layers = distrax.Chain([coupling(index, *pair) for index, pair in enumerate(weights)])
    return -distrax.Transformed(base, distrax.Inverse(layers)).log_prob(x).mean()


def prepare(scale: Scale) -> Job:
    layers, batch, features, width = scale((1, 8, 2, 8), (4, 512, 8, 64), (4, 8192, 16, 256))
    weights = [
        (normal(features, width, seed=i) / features, normal(width, features * (3 * BINS + 1), seed=i) / width)
        for i in range(1, layers + 1)
    ]
    description = f"A training step of a {layers}-layer spline flow, {batch}x{features}"
    return Job(description, adam_steps(loss, weights, normal(batch, features)), product_tolerance(scale))

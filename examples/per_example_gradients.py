"""Take one gradient for each example in a batch, as differentially private training does.

The loss is written for one example. `vmap(grad(loss))` gives every example's gradient in one compiled
program, so each can be clipped before they are averaged. Logistic regression has a gradient in closed
form, which checks the result.

    python examples/per_example_gradients.py
"""

import zyxf
import zyxf.numpy as jnp
from zyxf import Array, nn, random

EXAMPLES = 512
FEATURES = 20
NORM_LIMIT = 2.0


def loss(weights: Array, features: Array, label: Array) -> Array:
    logit = features @ weights
    return nn.softplus(logit) - label * logit


@zyxf.jit
def per_example_gradients(weights: Array, features: Array, labels: Array) -> Array:
    return zyxf.vmap(zyxf.grad(loss), in_axes=(None, 0, 0))(weights, features, labels)


def norms(rows: Array) -> Array:
    return jnp.sqrt((rows**2).sum(axis=-1))


def main() -> None:
    weight_key, feature_key, label_key = random.split(random.key(0), 3)
    weights = 0.3 * random.normal(weight_key, (FEATURES,))
    features = random.normal(feature_key, (EXAMPLES, FEATURES))
    labels = random.bernoulli(label_key, 0.5, (EXAMPLES,)).astype(jnp.float32)

    gradients = per_example_gradients(weights, features, labels)
    closed_form = (nn.sigmoid((features * weights).sum(axis=1)) - labels)[:, None] * features
    print(f"gradients: {gradients.shape}")
    print(f"largest difference from the closed form: {jnp.abs(gradients - closed_form).max():.1e}")

    clipped = gradients * jnp.minimum(1, NORM_LIMIT / norms(gradients))[:, None]
    print(f"clipped: {(norms(gradients) > NORM_LIMIT).sum()} of {EXAMPLES}")
    print(f"largest norm after clipping: {norms(clipped).max():.3f}")
    print(f"norm of their mean: {norms(clipped.mean(axis=0)):.4f}")


if __name__ == "__main__":
    main()

"""Train a Flax convolutional net on scikit-learn's 8x8 digits.

It is an ordinary JAX program, and `run` makes `import jax` mean zyxf.

    pip install flax==0.12.8
    python -m zyxf run examples/flax_digits.py
"""

import jax
import numpy as np
import optax
from flax import nnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

STEPS = 400
BATCH_SIZE = 64


class Classifier(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first = nnx.Conv(1, 16, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)
        self.second = nnx.Conv(16, 32, (3, 3), rngs=rngs)
        self.dropout = nnx.Dropout(0.3, rngs=rngs)
        self.head = nnx.Linear(4 * 4 * 32, 10, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        x = nnx.relu(self.norm(self.first(images)))
        x = nnx.max_pool(nnx.relu(self.second(x)), (2, 2), strides=(2, 2))
        return self.head(self.dropout(x.reshape(len(x), -1)))


@nnx.jit
def train_step(
    model: Classifier, optimiser: nnx.Optimizer, images: jax.Array, labels: jax.Array
) -> jax.Array:
    def cross_entropy(model: Classifier) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    loss, gradients = nnx.value_and_grad(cross_entropy)(model)
    optimiser.update(model, gradients)
    return loss


@nnx.jit
def accuracy(model: Classifier, images: jax.Array, labels: jax.Array) -> jax.Array:
    return (model(images).argmax(1) == labels).mean()


def main() -> None:
    print(f"device: {jax.devices()[0]}", flush=True)
    pixels, digits = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        pixels.reshape(-1, 8, 8, 1) / 16, digits, test_size=0.2, random_state=0
    )
    model = Classifier(nnx.Rngs(0))
    optimiser = nnx.Optimizer(model, optax.adamw(optax.cosine_decay_schedule(0.01, STEPS)), wrt=nnx.Param)
    for step, batch in enumerate(np.random.default_rng(0).integers(len(labels), size=(STEPS, BATCH_SIZE))):
        loss = train_step(model, optimiser, images[batch], labels[batch])
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.3f}", flush=True)
    model.eval()
    print(f"test accuracy: {accuracy(model, test_images, test_labels):.4f}")


if __name__ == "__main__":
    main()

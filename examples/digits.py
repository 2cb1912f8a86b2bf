"""Train a small neural network to read scikit-learn's 8x8 handwritten digits.

The model is written for one image. `vmap` makes it work on a batch, `grad` differentiates the loss, and
`jit` compiles each whole training step into a few kernels.

    python examples/digits.py [--seed N]
"""

import argparse
from itertools import pairwise
from typing import NamedTuple

from sklearn.datasets import load_digits
from tqdm import trange

import zyxf
import zyxf.numpy as jnp
from zyxf import Array, nn, random, tree

LAYER_SIZES = (64, 256, 10)
STEPS = 1000
BATCH_SIZE = 128
LEARNING_RATE = 0.2
MOMENTUM = 0.9
PIXEL_NOISE = 0.1
LABEL_SMOOTHING = 0.2


class Layer(NamedTuple):
    weights: Array
    bias: Array


class Digits(NamedTuple):
    images: Array
    labels: Array


def load_split(key: Array) -> tuple[Digits, Digits]:
    """Four fifths of the digits to train on, and a random fifth to test on."""
    pixels, labels = load_digits(return_X_y=True)
    digits = Digits(jnp.asarray(pixels / 16), jnp.asarray(labels))
    order = random.permutation(key, len(labels))
    held_out = len(labels) // 5
    return select(digits, order[held_out:]), select(digits, order[:held_out])


def select(digits: Digits, indices: Array) -> Digits:
    return Digits(digits.images[indices], digits.labels[indices])


def init_model(key: Array) -> list[Layer]:
    init_weights = nn.initializers.he_normal()
    shapes = list(pairwise(LAYER_SIZES))
    keys = random.split(key, len(shapes))
    return [Layer(init_weights(key, shape), jnp.zeros(shape[1])) for key, shape in zip(keys, shapes)]


def predict(model: list[Layer], image: Array) -> Array:
    """The log-probability of each digit, for one image."""
    *hidden, output = model
    x = image - 0.5
    for layer in hidden:
        x = nn.relu(x @ layer.weights + layer.bias)
    return nn.log_softmax(x @ output.weights + output.bias)


predict_batch = zyxf.vmap(predict, in_axes=(None, 0))


def cross_entropy(model: list[Layer], batch: Digits) -> Array:
    """Against targets that leave a little probability for the wrong digits, to discourage overconfidence."""
    classes = LAYER_SIZES[-1]
    targets = (1 - LABEL_SMOOTHING) * nn.one_hot(batch.labels, classes) + LABEL_SMOOTHING / classes
    return -(predict_batch(model, batch.images) * targets).sum(axis=1).mean()


def noisy_batch(key: Array, digits: Digits) -> Digits:
    """A random batch. The noise keeps the model from memorising so few images."""
    choice_key, noise_key = random.split(key)
    images, labels = select(digits, random.choice(choice_key, len(digits.labels), (BATCH_SIZE,)))
    return Digits(images + PIXEL_NOISE * random.normal(noise_key, images.shape), labels)


@zyxf.jit
def train_step(
    model: list[Layer], velocity: list[Layer], digits: Digits, key: Array, step: int
) -> tuple[list[Layer], list[Layer], Array]:
    """Gradient descent with momentum, at a rate that falls to zero."""
    batch = noisy_batch(random.fold_in(key, step), digits)
    loss, gradients = zyxf.value_and_grad(cross_entropy)(model, batch)
    rate = LEARNING_RATE * (1 - step / STEPS)
    velocity = tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradients)
    model = tree.map(lambda p, v: p - rate * v, model, velocity)
    return model, velocity, loss


def train(key: Array, digits: Digits) -> list[Layer]:
    init_key, batch_key = random.split(key)
    model = init_model(init_key)
    velocity = tree.map(jnp.zeros_like, model)
    for step in (progress := trange(STEPS, desc="training")):
        model, velocity, loss = train_step(model, velocity, digits, batch_key, step)
        # Reading a value waits for the device, so do it seldom.
        if step % 100 == 0:
            progress.set_postfix(loss=f"{loss:.3f}")
    return model


@zyxf.jit
def accuracy(model: list[Layer], digits: Digits) -> Array:
    return (predict_batch(model, digits.images).argmax(axis=1) == digits.labels).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier of handwritten digits.")
    parser.add_argument("--seed", type=int, default=0, help="decides the split, the weights and the batches")
    split_key, train_key = random.split(random.key(parser.parse_args().seed))

    device = zyxf.devices()[0]
    print(f"device: {device} ({device.device_kind})", flush=True)
    training, test = load_split(split_key)
    model = train(train_key, training)
    print(f"test accuracy: {accuracy(model, test):.4f}")


if __name__ == "__main__":
    main()

"""What a library's job is, and the parts that several share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import optax

SCALES = ("small", "cpu", "gpu")


@dataclass(frozen=True)
class Scale:
    name: str

    def __call__(self, small: Any, cpu: Any, gpu: Any) -> Any:
        """The one of these that suits the run."""
        return (small, cpu, gpu)[SCALES.index(self.name)]


@dataclass(frozen=True)
class Job:
    description: str
    run: Callable[[], dict[str, Any]]
    """The work that is timed. It returns pytrees by name, and those of its first call are compared."""
    tolerance: float = 1e-3
    """Of the norm of a result's difference from JAX's, over the norm of JAX's."""
    tolerances: dict[str, float] = field(default_factory=dict)
    """For the results that need another."""


def product_tolerance(scale: Scale) -> float:
    """For a network's gradient. A GPU multiplies in TF32 or bfloat16, which also flips some relus."""
    return scale(1e-3, 1e-3, 5e-2)


def normal(*shape: int, seed: int = 0) -> jax.Array:
    return jax.numpy.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))


def labels(*shape: int, classes: int) -> jax.Array:
    return jax.numpy.asarray(np.random.default_rng(1).integers(classes, size=shape, dtype=np.int32))


def cross_entropy(logits: jax.Array, targets: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits.astype("float32"), targets).mean()


def adam_steps(loss: Callable[..., jax.Array], parameters: Any, *batch: Any) -> Callable[[], dict[str, Any]]:
    """A function that takes a step of AdamW at each call."""
    optimiser = optax.adamw(1e-3)
    state = optimiser.init(parameters)

    @jax.jit
    def step(parameters: Any, state: Any, *batch: Any) -> Any:
        value, gradient = jax.value_and_grad(loss)(parameters, *batch)
        updates, state = optimiser.update(gradient, state, parameters)
        return optax.apply_updates(parameters, updates), state, value

    def run() -> dict[str, Any]:
        nonlocal parameters, state
        parameters, state, value = step(parameters, state, *batch)
        # Adam's first update is the gradient's sign, which rounding flips, so its momentum is compared.
        return {"loss": value, "momentum": state[0].mu}

    return run


def classified_points(rows: int, columns: int) -> tuple[jax.Array, jax.Array]:
    """The data of a logistic regression."""
    generator = np.random.default_rng(0)
    x = generator.standard_normal((rows, columns), np.float32)
    logits = x @ generator.standard_normal(columns) * 2 / columns**0.5
    return jax.numpy.asarray(x), jax.numpy.asarray(logits > generator.logistic(size=rows), "float32")


def posterior(description: str, sample: Callable[[jax.Array], jax.Array]) -> Job:
    """Rounding soon parts two chains with one key, so their draws agree only in distribution."""

    @jax.jit
    def summarise(key: jax.Array) -> dict[str, Any]:
        draws = sample(key)
        return {"mean": draws.mean(0), "deviation": draws.std(0)}

    return Job(description, lambda: summarise(jax.random.key(0)), 0.03, {"deviation": 0.15})

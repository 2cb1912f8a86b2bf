"""The dropout layer."""

from zyxf import numpy as jnp
from zyxf import random
from zyxf.core.array import Array
from zyxf.nn.layer_arguments import float_input
from zyxf.nn.module import Module
from zyxf.typing import ArrayLike


class Dropout(Module):
    """A layer that zeroes random elements in training, and scales the others up to keep the mean.

    Args:
        p: The probability of zeroing each element.
        inference: Whether calls return their input unchanged by default. See `inference_mode`.

    Example:
        >>> layer = nn.Dropout(0.5)
        >>> sorted(set(layer(jnp.ones(100), key=random.key(0)).tolist()))
        [0.0, 2.0]
        >>> print(layer(jnp.ones(2), inference=True))
        [1. 1.]
    """

    p: float
    inference: bool

    def __init__(self, p: float = 0.5, inference: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"[Dropout] p must be from 0 to 1, but is {p}.")
        self.p, self.inference = float(p), inference

    def __call__(self, x: ArrayLike, *, key: Array | None = None, inference: bool | None = None) -> Array:
        """Drop elements of `x`. Training needs a fresh `key`; `inference` overrides the layer's setting."""
        x = float_input("Dropout", x)
        if self.p == 0 or (self.inference if inference is None else inference):
            return x
        if key is None:
            raise TypeError(
                "[Dropout] Training needs a key. Pass key=..., or switch it off with inference=True or "
                "nn.inference_mode(model)."
            )
        if self.p == 1:
            return jnp.zeros_like(x)
        return jnp.where(random.bernoulli(key, 1 - self.p, x.shape), x / (1 - self.p), 0)

"""The dropout layer."""

from zyxf import numpy as jnp
from zyxf import random
from zyxf.core.array import Array
from zyxf.nn.layer_arguments import float_input
from zyxf.nn.module import Module
from zyxf.typing import ArrayLike


class Dropout(Module):
    """Zero each element with probability `p`, and scale the others to keep the mean. Inference does neither.

    >>> layer = nn.Dropout(0.1)
    >>> y = layer(jnp.ones(4), key=random.key(0))
    >>> layer(jnp.ones(2), inference=True).tolist()
    [1.0, 1.0]
    """

    p: float
    inference: bool

    def __init__(self, p: float = 0.5, inference: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"[Dropout] p must be from 0 to 1, but is {p}.")
        self.p, self.inference = float(p), inference

    def __call__(self, x: ArrayLike, *, key: Array | None = None, inference: bool | None = None) -> Array:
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

"""The functions of `jax.experimental` that zyxf has."""

from zyxf.experimental import checkify
from zyxf.transforms.effects.callbacks import io_callback

__all__ = ["checkify", "io_callback"]

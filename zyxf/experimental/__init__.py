"""The functions of `jax.experimental` that zyxf has."""

from zyxf.transforms.effects.callbacks import io_callback

__all__ = ["io_callback"]

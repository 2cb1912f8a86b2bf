"""The functions of `jax.experimental` that zyxf has."""

from zyxf.experimental import checkify, mesh_utils
from zyxf.transforms.effects.callbacks import io_callback

__all__ = ["checkify", "io_callback", "mesh_utils"]

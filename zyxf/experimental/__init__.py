"""What JAX keeps under this name."""

from zyxf.transforms.effects.callbacks import io_callback

__all__ = ["io_callback"]

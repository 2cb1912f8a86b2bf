"""JAX's two small libraries for teaching, on which NumPyro builds. See also `zyxf.optim` and `zyxf.nn`."""

from zyxf.example_libraries import optimizers, stax

__all__ = ["optimizers", "stax"]

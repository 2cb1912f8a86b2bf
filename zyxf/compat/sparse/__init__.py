"""The BCOO format of `jax.experimental.sparse`, with its common operations. They are gathers and scatters."""

from zyxf.compat.sparse import methods as methods

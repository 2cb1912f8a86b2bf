"""Where JAX gives NumPy's arrays back, and libraries count on it."""

import functools
from typing import Any

import numpy as np

from zyxf import numpy as jnp


@functools.wraps(jnp.reshape)
def reshape(
    a: Any, shape: Any, order: str = "C", *, copy: bool | None = None, out_sharding: Any = None
) -> Any:
    # NumPyro validates NumPy data under jit only if this leaves it untraced.
    if type(a) is np.ndarray and not copy and out_sharding is None:
        sizes = shape if isinstance(shape, tuple | list) else [shape]
        if order in ("C", "F") and all(isinstance(size, int | np.integer) for size in sizes):
            return a.reshape(shape, order=order)  # type: ignore[call-overload]
    return jnp.reshape(a, shape, order, copy=copy, out_sharding=out_sharding)

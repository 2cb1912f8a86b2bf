"""Removal of a signal's mean, or of the line that fits it best."""

import itertools
from typing import Any

import numpy as np

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.numpy.promotion import promote_inexact
from zyxf.typing import ArrayLike


def _less_mean(x: Array) -> Array:
    return x - x.mean(-1, keepdims=True)


def _less_line(x: Array) -> Array:
    x, count = _less_mean(x), x.shape[-1]
    if count < 2:
        return x
    times = np.arange(count) - (count - 1) / 2
    unit = jnp.asarray(times / np.linalg.norm(times), x.dtype)
    return x - unit * jnp.sum(x * unit, -1, keepdims=True)


@mixes_ranks
@mixes_dtypes
def detrend(
    data: ArrayLike, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: None = None
) -> Array:
    """`data` less its least-squares line along `axis`, or less its mean if `type` is "constant".

    Each piece between the indices `bp` gets a line of its own. `overwrite_data` is not supported.
    """
    if overwrite_data is not None:
        raise NotImplementedError("[detrend] Arrays are immutable, so overwrite_data is not supported.")
    if type not in ("linear", "constant"):
        raise ValueError(f"[detrend] type must be 'linear' or 'constant', but got {type!r}.")
    x = jnp.moveaxis(promote_inexact("detrend", jnp.asarray(data))[0], axis, -1)
    if type == "constant":
        return jnp.moveaxis(_less_mean(x), -1, axis)
    ends = sorted([0, *np.ravel(bp).tolist(), x.shape[-1]])
    if ends[0] < 0 or ends[-1] > x.shape[-1]:
        raise ValueError(f"[detrend] The breakpoints must be from 0 to {x.shape[-1]}, but got {bp}.")
    pieces = [_less_line(x[..., start:end]) for start, end in itertools.pairwise(ends)]
    return jnp.moveaxis(jnp.concatenate(pieces, -1), -1, axis)

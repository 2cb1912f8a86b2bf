"""Elementwise choices among several arrays or functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zyxf import lax
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.numpy.arguments import refuse_out
from zyxf.numpy.conversion import asarray
from zyxf.numpy.creation import zeros
from zyxf.numpy.index_builders import in_range
from zyxf.numpy.indexing import take_along_axis
from zyxf.numpy.joining import stack
from zyxf.numpy.logic import where
from zyxf.numpy.mapping import vectorize
from zyxf.numpy.promotion import as_array, convert, promote
from zyxf.numpy.shapes import broadcast_arrays, broadcast_to, expand_dims


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    """For each element, the value in `choicelist` of the first true condition, or else `default`."""
    if not len(condlist):
        raise ValueError("[select] Give at least one condition.")
    if len(condlist) != len(choicelist):
        raise ValueError(
            f"[select] Expected a choice for each condition, but got {len(choicelist)} for {len(condlist)}."
        )
    result, *choices = promote("select", default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result


def choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Array:
    """For each position `p`, the element `choices[a[p]][p]`. All the arrays broadcast together.

    An index out of range raises by default, which needs its value: under `jit`, give `mode` "wrap" or "clip".
    """
    refuse_out("choose", out)
    index = in_range("choose", a, len(choices), mode)
    if isinstance(choices, Array | np.ndarray) and len(choices):
        # Taking a long array apart and stacking it again would cost a step for each row.
        index, first = broadcast_arrays(index, choices[0])
        rows = expand_dims(choices, tuple(range(1, first.ndim - choices.ndim + 2)))
        stacked = broadcast_to(rows, (len(choices), *first.shape))
    else:
        index, *options = broadcast_arrays(index, *choices)
        stacked = stack(options)
    return take_along_axis(stacked.astype(stacked.dtype), index[None], 0)[0]


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """Evaluate a function that is defined in pieces, in the shape and dtype of `x`.

    Each element gets the function or constant in `funclist` of the last condition in `condlist` that holds.
    Where none does, it gets an extra last entry of `funclist`, or 0. The functions are traced on scalars, and
    are also passed `args` and `kw`.
    """
    x, conditions = as_array("piecewise", x), asarray(condlist, dtypes.BOOL)
    conditions = conditions[None] if not conditions.ndim else conditions
    count = len(conditions)
    if len(funclist) not in (count, count + 1):
        raise ValueError(f"[piecewise] Expected {count} or {count + 1} functions, but got {len(funclist)}.")
    piece = zeros(x.shape, dtypes.INT32) + count
    for number, condition in enumerate(conditions):
        piece = where(condition, number, piece)
    # A switch keeps a piece's NaN, outside its own range, from reaching gradients.
    branches = [
        lambda v, f=f: convert("piecewise", f(v, *args, **kw) if callable(f) else f, x.dtype)
        for f in [*funclist, 0][: count + 1]
    ]
    return vectorize(lambda number, v: lax.switch(number, branches, v))(piece, x)

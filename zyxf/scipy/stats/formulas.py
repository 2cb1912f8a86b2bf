"""What the distributions share: their working precision, and their location and scale."""

import math
from typing import Any, Literal

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.nan_checks import as_one_operation
from zyxf.graph import dtypes
from zyxf.lax.special.tools import Function
from zyxf.numpy.promotion import common_type, convert, inexact_dtype


def evaluate(
    name: str, formula: Function, *operands: Any, weak: Literal["always", "scalar", "never"] = "scalar"
) -> Array:
    """`formula` of promoted operands, computed in 32 bits or more.

    `weak` says when weak operands give a weak result, as in JAX: "scalar" is when the first is one.
    """
    common, is_weak = common_type(name, *operands)
    dtype = inexact_dtype(common)
    wide = dtypes.arithmetic(dtype)

    def widened(x: Any) -> Array:
        # A count is not rounded to 16 bits on the way.
        is_whole = dtypes.is_integer(common_type(name, x)[0])
        return ops.cast(convert(name, x, wide if is_whole else dtype), wide)

    arrays = [widened(x) for x in operands]
    is_weak = is_weak and (weak == "always" or (weak == "scalar" and not arrays[0].ndim))
    return ops.cast(as_one_operation(name, formula, *arrays), dtype, is_weak)


def exp_of(formula: Function) -> Function:
    return lambda *operands: jnp.exp(formula(*operands))


def positive(scale: Array) -> Array:
    """NaN for a scale that defines no distribution."""
    return jnp.where(scale > 0, scale, math.nan)

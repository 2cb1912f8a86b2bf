"""What the distributions share: their working precision, and their location and scale."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.large_calls import mapped
from zyxf.core.nan_checks import as_one_operation
from zyxf.graph import dtypes
from zyxf.lax.special.tools import Function
from zyxf.numpy.promotion import common_type, convert, inexact_dtype


def evaluate(
    name: str,
    formula: Function,
    *operands: Any,
    weak: Literal["always", "scalar", "never"] = "scalar",
    of_vectors: bool = False,
) -> Array:
    """`formula` of promoted operands, computed in 32 bits or more.

    `weak` says when weak operands give a weak result, as in JAX: "scalar" is when the first is one.
    Unless it is `of_vectors`, the formula takes each element on its own.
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
    function = formula if of_vectors else functools.partial(mapped, formula)
    return ops.cast(as_one_operation(name, function, *arrays), dtype, is_weak)


@dataclass(frozen=True)
class _Exponential:
    """Unlike a closure, it equals another of the same formula, and so shares its compiled program."""

    __wrapped__: Function

    def __call__(self, *operands: Array) -> Array:
        return jnp.exp(self.__wrapped__(*operands))


def exp_of(formula: Function) -> Function:
    return _Exponential(formula)


def positive(scale: Array) -> Array:
    """NaN for a scale that defines no distribution."""
    return jnp.where(scale > 0, scale, math.nan)

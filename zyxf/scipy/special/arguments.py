"""Prepares the arguments of special functions."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax.special.tools import Function, widened
from zyxf.numpy.promotion import promote_inexact


def promoted(name: str, function: Function, *operands: Any, kinds: str = "f") -> Array:
    """`function` of operands that are promoted and broadcast as NumPy's are."""
    return widened(name, function, *promote_inexact(name, *operands), kinds=kinds)


def strong(x: Array) -> Array:
    return ops.cast(x, x.dtype, weak=False)

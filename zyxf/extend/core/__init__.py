"""Users' primitives, types, jaxprs, and what is being traced now."""

from typing import Any

from zyxf.core.array import is_array_like
from zyxf.core.avals import AbstractValue, ShapedArray
from zyxf.extend.core import primitives as primitives
from zyxf.extend.core.trace_state import (
    OpaqueTraceState,
    find_top_trace,
    get_opaque_trace_state,
    trace_state_clean,
)
from zyxf.transforms.external.jaxprs import (
    ClosedJaxpr,
    DropVar,
    Jaxpr,
    JaxprEqn,
    Literal,
    Var,
    eval_jaxpr,
    jaxpr_as_fun,
)
from zyxf.transforms.external.primitive import Primitive

__all__ = [
    "AbstractValue",
    "ClosedJaxpr",
    "DropVar",
    "Jaxpr",
    "JaxprEqn",
    "Literal",
    "OpaqueTraceState",
    "Primitive",
    "ShapedArray",
    "Var",
    "eval_jaxpr",
    "find_top_trace",
    "get_opaque_trace_state",
    "jaxpr_as_fun",
    "mapped_aval",
    "trace_state_clean",
    "unmapped_aval",
    "valid_jaxtype",
]

Atom = Var | Literal


def mapped_aval(size: Any, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of one slice along `axis`, which has `size` of them. With no axis it is `aval`."""
    if axis is None:
        return aval
    if aval.shape[axis] != size:
        raise ValueError(f"Axis {axis} of {aval} does not have the size {size}.")
    return aval.update(shape=(*aval.shape[:axis], *aval.shape[axis:][1:]))


def unmapped_aval(size: Any, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of `size` arrays of the type `aval`, stacked along `axis`. With no axis it is `aval`."""
    return aval if axis is None else aval.update(shape=(*aval.shape[:axis], size, *aval.shape[axis:]))


def valid_jaxtype(x: Any) -> bool:
    """Whether `x` could be an argument of a jitted function: an array of numbers, or a number."""
    return is_array_like(x) and getattr(getattr(x, "dtype", None), "kind", "f") not in "OSUMm"

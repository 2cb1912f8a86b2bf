"""Users' primitives, types, jaxprs, and what is being traced now."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from zyxf import errors
from zyxf.core.array import from_numpy, is_array_like
from zyxf.core.avals import AbstractValue, ShapedArray
from zyxf.core.tracing import Tracer
from zyxf.core.uses import Use
from zyxf.extend.core import primitives as primitives
from zyxf.extend.core.trace_state import (
    OpaqueTraceState,
    find_top_trace,
    get_opaque_trace_state,
    trace_state_clean,
)
from zyxf.graph import dtypes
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
    "concrete_or_error",
    "eval_jaxpr",
    "find_top_trace",
    "get_opaque_trace_state",
    "jaxpr_as_fun",
    "jaxprs_in_params",
    "mapped_aval",
    "no_effects",
    "primal_dtype_to_tangent_dtype",
    "subjaxprs",
    "trace_state_clean",
    "unmapped_aval",
    "valid_jaxtype",
]

Atom = Var | Literal
no_effects: frozenset[str] = frozenset()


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


def concrete_or_error(force: Callable[[Any], Any] | None, val: Any, context: str = "") -> Any:
    """`force(val)`, or `val` for None. If its contents are unknown, the error quotes `context`."""
    if isinstance(val, Tracer):
        use = Use(
            "The call", errors.ConcretizationTypeError, context, loses_derivative=False, is_syntax=False
        )
        val = from_numpy(np.asarray(val._contents(use)))
    return val if force is None else force(val)


def primal_dtype_to_tangent_dtype(primal_dtype: Any) -> Any:
    """The dtype of a derivative: the same if it is inexact, and else `float0`."""
    dtype = dtypes.as_dtype(primal_dtype)
    return dtype if dtypes.is_inexact(dtype) else dtypes.FLOAT0


def jaxprs_in_params(params: Mapping[str, Any]) -> Iterator[Jaxpr]:
    """The jaxprs among an equation's parameters."""
    for value in params.values():
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, Jaxpr | ClosedJaxpr):
                yield item.jaxpr if isinstance(item, ClosedJaxpr) else item


def subjaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    """The jaxprs that are parameters of this one's equations."""
    return (inner for equation in jaxpr.eqns for inner in jaxprs_in_params(equation.params))

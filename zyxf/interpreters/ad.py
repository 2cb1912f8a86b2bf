"""A primitive's derivatives.

`primitive_jvps[p] = rule` sets `rule(primals, tangents, **params) -> (result, tangent)`, in which a tangent
may be a `Zero`. If `p` is applied to tangents, reverse mode needs `primitive_transposes[p]` too:
`rule(cotangent, *operands, **params)` gets an `UndefinedPrimal` for each operand that `p` is linear in, and
returns a cotangent or None for every operand.
"""

import functools
from collections.abc import Callable
from typing import Any

from zyxf.core import ops
from zyxf.core.avals import ShapedArray, type_in
from zyxf.core.tracing import Tracer, is_live, to_array
from zyxf.graph import dtypes
from zyxf.transforms.autodiff.derivatives import finished
from zyxf.transforms.external.primitive import Primitive
from zyxf.transforms.external.rules import UndefinedPrimal, Zero, primitive_jvps, primitive_transposes
from zyxf.transforms.interpreters.jvp import JvpTrace
from zyxf.transforms.staging.stages import typeof

__all__ = [
    "JVPTracer",
    "UndefinedPrimal",
    "Zero",
    "add_tangents",
    "defjvp",
    "defjvp2",
    "deflinear",
    "deflinear2",
    "instantiate_zeros",
    "is_undefined_primal",
    "primitive_jvps",
    "primitive_transposes",
    "zeros_like_aval",
]

Rule = Callable[..., Any]


class _HasTangent(type):
    def __instancecheck__(cls, x: object) -> bool:
        if not (isinstance(x, Tracer) and isinstance(x._trace, JvpTrace) and is_live(x)):
            return False
        return x._trace.meaning(x._value).tangent is not None


class JVPTracer(metaclass=_HasTangent):
    """`isinstance(x, JVPTracer)` tells whether `x` has a tangent under the transform that traced it."""


def is_undefined_primal(x: Any) -> bool:
    """Whether an operand of a transpose rule is one that the primitive is linear in."""
    return isinstance(x, UndefinedPrimal)


def zeros_like_aval(aval: ShapedArray) -> Any:
    """An array of zeros of this type."""
    return finished(None, type_in(aval)) if aval.dtype is dtypes.FLOAT0 else ops.zeros(type_in(aval))


def instantiate_zeros(tangent: Any) -> Any:
    """An array of zeros for a `Zero`. Any other tangent is returned as it is."""
    return zeros_like_aval(tangent.aval) if isinstance(tangent, Zero) else tangent


def add_tangents(x: Any, y: Any) -> Any:
    """The sum of two tangents, of which either may be a `Zero`."""
    return y if isinstance(x, Zero) else x if isinstance(y, Zero) else ops.add(to_array(x), to_array(y))


def defjvp2(primitive: Primitive, *rules: Rule | None) -> None:
    """Set a jvp from a `rule(tangent, result, *primals, **params)` for each operand. None means no part."""

    def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        result = primitive.bind(*primals, **params)
        parts = (
            rule(tangent, result, *primals, **params)
            for rule, tangent in zip(rules, tangents)
            if rule is not None and not isinstance(tangent, Zero)
        )
        return result, functools.reduce(add_tangents, parts, Zero(typeof(result).to_tangent_aval()))

    primitive_jvps[primitive] = jvp


def defjvp(primitive: Primitive, *rules: Rule | None) -> None:
    """Like `defjvp2`, with rules that do not take the result: `rule(tangent, *primals, **params)`."""

    def skipping_result(rule: Rule) -> Rule:
        return lambda tangent, result, *primals, **params: rule(tangent, *primals, **params)

    defjvp2(primitive, *(rule and skipping_result(rule) for rule in rules))


def deflinear2(primitive: Primitive, transpose_rule: Rule) -> None:
    """Set both rules of a primitive that is linear in all its operands, from its transpose rule."""

    def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        return primitive.bind(*primals, **params), primitive.bind(*map(instantiate_zeros, tangents), **params)

    primitive_jvps[primitive], primitive_transposes[primitive] = jvp, transpose_rule


def deflinear(primitive: Primitive, transpose_rule: Rule) -> None:
    """Like `deflinear2`, with a `transpose_rule(cotangent, **params)` that does not take the operands."""
    deflinear2(primitive, lambda cotangent, *operands, **params: transpose_rule(cotangent, **params))

"""What the special functions share: their working precision, polynomials, and derivative rules."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.large_calls import mapped
from zyxf.core.nan_checks import as_one_operation
from zyxf.graph import dtypes
from zyxf.graph.types import broadcast_shapes
from zyxf.lax.operands import of_one_dtype, require_one_rank
from zyxf.transforms.autodiff.custom import CustomCall, FlatRule
from zyxf.transforms.autodiff.custom_jvp import custom_jvp
from zyxf.transforms.autodiff.derivatives import jvp
from zyxf.transforms.interpreters.jvp import Dual, Tangent

Function = Callable[..., Array]


def widened(name: str, function: Function, *operands: Any, kinds: str = "f") -> Array:
    """`function` of operands of one dtype, broadcast together and computed in 32 bits or more."""
    arrays = of_one_dtype(name, operands, kinds)
    shape = broadcast_shapes(*(x.shape for x in arrays))
    if shape is None:
        shapes = " and ".join(str(x.shape) for x in arrays)
        raise TypeError(f"[{name}] The shapes {shapes} do not broadcast together.")
    dtype = arrays[0].dtype
    wide = [ops.broadcast_to(ops.cast(x, dtypes.arithmetic(dtype)), shape) for x in arrays]
    result = as_one_operation(name, functools.partial(mapped, function), *wide)
    return ops.cast(result, dtype, all(x.weak_type for x in arrays))


def strict(name: str, function: Function, *operands: Any) -> Array:
    """`widened`, with lax's rule that ranks agree."""
    arrays = of_one_dtype(name, operands, "f")
    for x in arrays:
        require_one_rank(name, max(arrays, key=lambda array: array.ndim), x)
    return widened(name, function, *arrays)


def by_width(x: Array, single: Any, double: Any) -> Any:
    return double if dtypes.real_part(x.dtype).itemsize == 8 else single


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The polynomial with these coefficients, the constant first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


@functools.cache
def bernoulli(n: int) -> Fraction:
    if n == 0:
        return Fraction(1)
    return -sum((math.comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction(0)) / (n + 1)


class _WithSlopes(custom_jvp):
    slopes: Sequence[Function]

    def _rules(self) -> Sequence[Function]:
        return self.slopes

    def _flat_rule(self, call: CustomCall) -> FlatRule:
        def rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
            arguments, directions = call.partition(primals)[1], call.partition(tangents)[1]
            name = self.fun.__name__.strip("_")
            result = as_one_operation(name, self, *arguments)
            parts = [
                direction * as_one_operation(f"{name}_derivative", slope, result, *arguments)
                for direction, slope in zip(directions, self.slopes)
                if direction is not None
            ]
            total = ops.broadcast_to(functools.reduce(ops.add, parts), result.shape) if parts else None
            return [Dual(result, total)]

        return rule


def with_slopes(*slopes: Function) -> Callable[[Function], Function]:
    """Gives an elementwise function its partial derivatives, each as `slope(result, *arguments)`.

    Unlike `defjvps`, it skips the arguments that are not differentiated, whose slopes may be costly,
    infinite or unsupported.
    """

    def decorate(function: Function) -> Function:
        decorated = _WithSlopes(function)
        decorated.slopes = slopes
        return decorated

    return decorate


@with_slopes(lambda result, _: -result * result)
def reciprocal(x: Array) -> Array:
    """A product with this is quicker than a quotient, above all one of 0. Its slope has no division."""
    return 1 / x


def partial_derivative(function: Function, position: int, count: int) -> Function:
    """The derivative of an elementwise function of `count` arguments in one, itself `by_forward_mode`."""

    def derivative(*arguments: Array) -> Array:
        before, x, after = arguments[:position], arguments[position], arguments[position + 1 :]
        return jvp(lambda x: function(*before, x, *after), (x,), (ops.full(x.shape, 1, x.dtype),))[1]

    derivative.__name__ = function.__name__
    return by_forward_mode(derivative, count)


def forward_slopes(function: Function, count: int) -> list[Function]:
    """The slopes for `with_slopes` that `partial_derivative` gives."""

    def slope(position: int, _: Array, *arguments: Array) -> Array:
        return partial_derivative(function, position, count)(*arguments)

    return [functools.partial(slope, position) for position in range(count)]


def by_forward_mode(function: Function, count: int | None = None) -> Function:
    """Has every derivative of an elementwise function taken in forward mode, even under `grad`.

    That passes through loops of any length, and drops a NaN in a branch that is not selected.
    """
    count = len(inspect.signature(function).parameters) if count is None else count
    return with_slopes(*forward_slopes(function, count))(function)


@with_slopes(lambda result, *_: ops.full((), 1, result.dtype))
def _refined(plain: Array, accurate: Array) -> Array:
    return accurate


def refined(plain: Array, accurate: Array) -> Array:
    """The value of `accurate`, with the derivatives of `plain`, a formula that has the same shape."""
    return _refined(plain, ops.stop_gradient(accurate))

"""Ordinary differential equations, by Dormand and Prince's adaptive method of order 5."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from zyxf import lax, tree
from zyxf import numpy as jnp
from zyxf.core.array import Array, is_array_like
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.flatten_util import ravel_pytree
from zyxf.numpy.promotion import inexact_dtype
from zyxf.transforms.arguments import replacing
from zyxf.transforms.autodiff.closures import closure_convert
from zyxf.transforms.autodiff.custom_vjp import custom_vjp
from zyxf.transforms.autodiff.derivatives import vjp

__all__ = ["odeint"]

# Each stage's weights of the slopes before it. The last stage is at the step's result.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
# The quartic term of the interpolant, in Hairer and Wanner's form.
_BULGE = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)

Field = Callable[[Array, Array], Array]


class _Limits(NamedTuple):
    rtol: Any
    atol: Any
    steps: Any
    width: Any

    def size(self, change: Array, y: Array) -> Array:
        """In units of the error that is allowed at `y`."""
        return jnp.sqrt(jnp.mean(abs(change / (self.atol + self.rtol * abs(y))) ** 2))


class _Point(NamedTuple):
    t: Array
    y: Array
    slope: Array


class _Step(NamedTuple):
    start: _Point
    end: _Point
    bulge: Array

    def at(self, t: Array) -> Array:
        width, rise = self.end.t - self.start.t, self.end.y - self.start.y
        done = ((t - self.start.t) / jnp.where(width == 0, 1, width)).astype(rise.dtype)
        early, late = (width.astype(rise.dtype) * point.slope - rise for point in (self.start, self.end))
        left = 1 - done
        return self.start.y + done * (rise + left * (left * early - done * late + done * left * self.bulge))


def _combined(weights: Sequence[float], slopes: Sequence[Array], width: Array) -> Array:
    return width.astype(slopes[0].dtype) * sum(w * slope for w, slope in zip(weights, slopes) if w)


def _attempt(field: Field, start: _Point, width: Array) -> tuple[_Step, Array]:
    """A step, and an estimate of its error."""
    slopes = [start.slope]
    for weights in _STAGES:
        y = start.y + _combined(weights, slopes, width)
        slopes.append(field(y, start.t + math.fsum(weights) * width))
    step = _Step(start, _Point(start.t + width, y, slopes[-1]), _combined(_BULGE, slopes, width))
    return step, _combined(_ERROR, slopes, width)


def _first_width(field: Field, limits: _Limits, start: _Point) -> Array:
    """From the sizes of the first two derivatives, as Hairer, Norsett and Wanner advise."""
    size, speed = limits.size(start.y, start.y), limits.size(start.slope, start.y)
    trial = jnp.where(jnp.minimum(size, speed) < 1e-5, 1e-6, 0.01 * size / speed).astype(start.t.dtype)
    later = field(start.y + _combined([1], [start.slope], trial), start.t + trial)
    fastest = jnp.maximum(speed, limits.size(later - start.slope, start.y) / trial)
    width = jnp.where(fastest <= 1e-15, jnp.maximum(1e-6, trial / 1000), (0.01 / fastest) ** 0.2)
    return jnp.minimum(100 * trial, width).astype(start.t.dtype)


def _solve(function: Callable[..., Any], limits: _Limits, y0: Any, times: Array, *args: Any) -> Any:
    flat, unravel = ravel_pytree(y0)

    def field(y: Array, t: Array) -> Array:
        return ravel_pytree(function(unravel(y), t, *args))[0].astype(y.dtype)

    def advance(state: tuple[Any, _Step, Array]) -> tuple[Any, _Step, Array]:
        count, last, width = state
        width = jnp.minimum(width, limits.width)
        step, error = _attempt(field, last.end, width)
        excess = limits.size(error, jnp.maximum(abs(step.start.y), abs(step.end.y)))
        growth = jnp.clip(0.9 * excess**-0.2, jnp.where(excess < 1, 1, 0.2), 10)
        kept = tree.map(functools.partial(jnp.where, excess <= 1), step, last)
        return count + 1, kept, (width * growth).astype(width.dtype)

    def reach(state: tuple[_Step, Array], t: Array) -> tuple[tuple[_Step, Array], Any]:
        _, step, width = lax.while_loop(
            lambda s: (s[1].end.t < t) & (s[0] < limits.steps) & (s[2] > 0), advance, (0, *state)
        )
        return (step, width), unravel(
            jnp.where((step.start.t <= t) & (t <= step.end.t), step.at(t), math.nan)
        )

    start = _Point(times[0], flat, field(flat, times[0]))
    state = _Step(start, start, jnp.zeros_like(flat)), _first_width(field, limits, start)
    return lax.scan(reach, state, times)[1]


_integrate = custom_vjp(_solve, nondiff_argnums=(0, 1))


def _forward(function: Callable[..., Any], limits: _Limits, y0: Any, times: Array, *args: Any) -> Any:
    ys = _integrate(function, limits, y0, times, *args)
    return ys, (ys, times, args)


@mixes_ranks
@mixes_dtypes
def _backward(function: Callable[..., Any], limits: _Limits, saved: Any, cotangents: Any) -> tuple[Any, ...]:
    """Solves the adjoint equation back over each interval, from the solution that was saved at its end."""
    ys, times, args = saved
    leaves, structure = tree.flatten(args)
    floats = [place for place, x in enumerate(leaves) if jnp.issubdtype(x.dtype, jnp.inexact)]

    def of_floats(y: Any, t: Array, values: Sequence[Array], leaves: Sequence[Array]) -> Any:
        slope = function(y, t, *structure.unflatten(replacing(leaves, floats, values)))
        return ravel_pytree(y)[1](ravel_pytree(slope)[0].astype(ravel_pytree(y)[0].dtype))

    def adjoint_field(state: Any, reversed_t: Array, *leaves: Array) -> Any:
        y, weight, _ = state
        slope, pull = vjp(lambda y, xs: of_floats(y, -reversed_t, xs, leaves), y, [leaves[n] for n in floats])
        return tree.map(jnp.negative, slope), *pull(weight)

    def along(weight: Any, y: Any, t: Array) -> Array:
        slope = of_floats(y, t, [leaves[n] for n in floats], leaves)
        return jnp.sum(ravel_pytree(weight)[0] * ravel_pytree(slope)[0]).real.astype(times.dtype)

    def interval(state: Any, inputs: Any) -> tuple[Any, Array]:
        (weight, totals), (y, cotangent, t, earlier) = state, inputs
        end = y, tree.map(jnp.add, weight, cotangent), totals
        path = _integrate(adjoint_field, limits, end, -jnp.stack([t, earlier]), *leaves)
        return tree.map(lambda x: x[1], path[1:]), along(cotangent, y, t)

    y0, first = tree.map(lambda x: x[0], (ys, cotangents))
    later = *tree.map(lambda x: x[1:], (ys, cotangents, times)), times[:-1]
    nothing = tree.map(jnp.zeros_like, (y0, [leaves[n] for n in floats]))
    (weight, totals), of_times = lax.scan(interval, nothing, later, reverse=True)
    of_times = jnp.concatenate([-along(weight, y0, times[0])[None], of_times])
    of_args = structure.unflatten(replacing([None] * len(leaves), floats, totals))
    return tree.map(jnp.add, weight, first), of_times, *of_args


_integrate.defvjp(_forward, _backward)


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """Solve `dy/dt = func(y, t, *args)`. It has only reverse mode, which solves the adjoint equation.

    Args:
        func: Gives the derivative, in the structure of `y`.
        y0: The value at `t[0]`: a pytree of arrays.
        t: A vector of increasing times, as floats.
        *args: Pytrees of arrays for `func`.
        rtol: The error that a step may make, relative to `y`.
        atol: The error that it may make besides.
        mxstep: The most steps to try between two of the times. A time that is not reached gives NaN.
        hmax: The longest step.

    Returns:
        `y` at each time, along a new first axis.

    Example:
        >>> from zyxf.experimental.ode import odeint
        >>> print(odeint(lambda y, t: -y, 1.0, jnp.array([0.0, 1.0])).round(3))
        [1.    0.368]
    """
    if not all(map(is_array_like, tree.leaves(args))):
        raise TypeError(f"[odeint] args must hold only arrays and numbers, but got {args}.")
    times = jnp.asarray(t)
    if not jnp.issubdtype(times.dtype, jnp.floating) or times.ndim != 1 or not times.size:
        raise TypeError(f"[odeint] t must be a vector of one or more floats, but is {times._type}.")
    y0 = tree.map(lambda x: jnp.asarray(x, inexact_dtype(jnp.result_type(x))), y0)
    times, args = times.astype(times.dtype), tree.map(jnp.asarray, args)
    function, hoisted = closure_convert(func, y0, times[0], *args)
    solve = mixes_ranks(mixes_dtypes(_integrate))
    return solve(function, _Limits(rtol, atol, mxstep, hmax), y0, times, *args, *hoisted)

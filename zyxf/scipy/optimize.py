"""Minimisation of a smooth function, in loops that can be compiled and mapped."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from zyxf import lax, tree
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.numpy.promotion import promote_inexact
from zyxf.transforms.autodiff.derivatives import value_and_grad

__all__ = ["OptimizeResults", "minimize"]

# The constants of the strong Wolfe conditions: the share of the promised fall, and of the first slope.
_LEAST_FALL, _GREATEST_SLOPE = 1e-4, 0.9
_CONVERGED, _OUT_OF_STEPS, _NO_STEP_IN_BRACKET, _NO_BRACKET = 0, 1, 3, 5


class OptimizeResults(NamedTuple):
    """What `minimize` found.

    Args:
        x: The last point.
        success: Whether the gradient there is within the tolerance.
        status: 0 for success, 1 if `maxiter` was reached, 3 if a line search found no good step within its
            bracket, and 5 if the function still fell steeply at the longest step that was tried.
        fun: The value at `x`.
        jac: The gradient at `x`.
        hess_inv: The estimate of the inverse Hessian.
        nfev: How often the function was evaluated.
        njev: How often its gradient was.
        nit: The number of iterations.
    """

    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Array | None
    nfev: Array
    njev: Array
    nit: Array


class _Trial(NamedTuple):
    """The function at a step along the line."""

    step: Array
    value: Array
    slope: Array
    gradient: Array


class _Search(NamedTuple):
    """A good step lies between `best` and `bound`, whose step is infinite until one is bracketed."""

    best: _Trial
    bound: _Trial
    next_step: Array
    found: Any
    count: Any


def _dot(a: Array, b: Array) -> Array:
    return jnp.dot(a, b, precision="highest")


def _choose(condition: Array, first: Any, second: Any) -> Any:
    return tree.map(lambda x, y: jnp.where(condition, x, y), first, second)


def _between(best: _Trial, bound: _Trial) -> Array:
    """The minimum of the cubic through both, kept away from the ends."""
    width = bound.step - best.step
    near, far = best.slope * width, bound.slope * width
    bend = near + far - 3 * (bound.value - best.value)
    size = jnp.maximum(abs(bend), jnp.maximum(abs(near), abs(far)))
    root = size * jnp.sqrt((bend / size) ** 2 - (near / size) * (far / size))
    share = (root + bend - near) / (far - near + 2 * root)
    return best.step + width * jnp.where(jnp.isfinite(share), jnp.clip(share, 0.05, 0.9), 0.1)


def _line_search(evaluate: Callable[[Array], _Trial], start: _Trial, step: Array, limit: Any) -> _Search:
    """Nocedal and Wright's algorithms 3.5 and 3.6, as one loop so that the function is traced once."""
    # Near a minimum the values differ only by rounding, and the slopes must decide.
    noise = 16 * float(jnp.finfo(start.value.dtype).eps) * abs(start.value)

    def attempt(search: _Search) -> _Search:
        best, bound, trial = search.best, search.bound, evaluate(search.next_step)
        ceiling = jnp.minimum(start.value + _LEAST_FALL * trial.step * start.slope, best.value)
        is_low = (trial.value <= ceiling + noise) & jnp.isfinite(trial.slope)
        has_passed = (trial.slope > 0) == (bound.step > best.step)
        best, bound = _choose(is_low, (trial, _choose(has_passed, best, bound)), (best, trial))
        following = jnp.where(jnp.isinf(bound.step), 4 * best.step, _between(best, bound))
        found = is_low & (abs(trial.slope) <= -_GREATEST_SLOPE * start.slope)
        return _Search(best, bound, following, found, search.count + 1)

    first = _Search(start, start._replace(step=jnp.full_like(step, math.inf)), step, False, 0)
    return lax.while_loop(lambda search: ~search.found & (search.count < limit), attempt, first)


def _updated_inverse(inverse: Array, moved: Array, turned: Array) -> Array:
    """The BFGS update, for a move in the point and the change in the gradient that came with it."""
    curvature = _dot(moved, turned)
    scaled, image = moved / curvature, _dot(inverse, turned)
    half = jnp.outer(scaled, (curvature + _dot(turned, image)) / 2 * scaled - image)
    return jnp.where(curvature > 0, inverse + (half + half.T), inverse)


def _bfgs(
    objective: Callable[[Array], Array],
    x0: Array,
    maxiter: Any,
    norm: Any,
    gtol: Any,
    line_search_maxiter: Any,
) -> OptimizeResults:
    def has_converged(gradient: Array) -> Array:
        return jnp.linalg.norm(gradient, norm) < gtol

    def iterate(state: tuple[OptimizeResults, Array]) -> tuple[OptimizeResults, Array]:
        now, last_fall = state
        assert now.hess_inv is not None
        direction = -_dot(now.hess_inv, now.jac)

        def evaluate(step: Array) -> _Trial:
            value, gradient = value_and_grad(objective)(now.x + step * direction)
            return _Trial(step, value, _dot(gradient, direction), gradient)

        start = _Trial(jnp.zeros((), x0.dtype), now.fun, _dot(now.jac, direction), now.jac)
        # The step at which a parabola would fall as far as the last iteration did.
        guess = (-2.02 * last_fall / start.slope).astype(x0.dtype)
        search = _line_search(
            evaluate, start, jnp.where((guess > 0) & (guess < 1), guess, 1), line_search_maxiter
        )
        best, count = search.best, now.nfev + search.count
        moved = jnp.where(best.step > 0, best.step * direction, 0)
        success = has_converged(best.gradient)
        failure = jnp.where(jnp.isinf(search.bound.step), _NO_BRACKET, _NO_STEP_IN_BRACKET)
        status = jnp.where(success, _CONVERGED, jnp.where(search.found, _OUT_OF_STEPS, failure))
        inverse = _updated_inverse(now.hess_inv, moved, best.gradient - now.jac)
        following = (now.x + moved, success, status, best.value, best.gradient, inverse, count, count)
        return OptimizeResults(*following, now.nit + 1), now.fun - best.value

    value, gradient = value_and_grad(objective)(x0)
    success, one, identity = has_converged(gradient), jnp.asarray(1), jnp.eye(x0.size, dtype=x0.dtype)
    status = jnp.where(success, _CONVERGED, _OUT_OF_STEPS)
    first = OptimizeResults(x0, success, status, value, gradient, identity, one, one, one - 1)
    return lax.while_loop(
        lambda state: (state[0].status == _OUT_OF_STEPS) & (state[0].nit < maxiter),
        iterate,
        (first, (jnp.linalg.norm(gradient) / 2).astype(value.dtype)),
    )[0]


def minimize(
    fun: Callable[..., Array],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Find a local minimum of a scalar function of a vector. It works under `jit` and `vmap`.

    Args:
        fun: Called as `fun(x, *args)`. Its gradient comes from `grad`.
        x0: The real vector to start from.
        args: A tuple of further arguments.
        method: "BFGS", the only method.
        tol: The default for the option `gtol`.
        options: `gtol` (1e-5) is the norm of the gradient under which to stop, and `norm` (infinity) that
            norm's order. `maxiter` (200 for each variable) limits the iterations, and `line_search_maxiter`
            (20) the evaluations in each.

    Returns:
        An `OptimizeResults`. Check its `success`.

    Example:
        >>> from zyxf.scipy.optimize import minimize
        >>> found = minimize(lambda x: jnp.sum(jnp.cosh(x - 2)), jnp.zeros(2), method="BFGS")
        >>> print(found.success, found.x.round(3))
        True [2. 2.]
    """
    if method.lower() != "bfgs":
        raise ValueError(f"[minimize] The only method is 'BFGS', but got {method!r}.")
    if not isinstance(args, tuple):
        raise TypeError(f"[minimize] args must be a tuple, but got {type(args).__name__}.")
    (start,) = promote_inexact("minimize", x0)
    if start.ndim != 1 or jnp.iscomplexobj(start):
        raise ValueError(f"[minimize] x0 must be a real vector, but is {start._type}. See ravel_pytree.")
    settings = {"maxiter": 200 * start.size, "norm": math.inf, "gtol": 1e-5 if tol is None else tol}
    settings["line_search_maxiter"] = 20
    if unknown := set(options or ()) - set(settings):
        raise TypeError(f"[minimize] The options are {', '.join(settings)}, but got {min(unknown)!r}.")
    settings |= {name: value for name, value in (options or {}).items() if value is not None}
    return _bfgs(lambda x: fun(x, *args), start.astype(start.dtype), **settings)

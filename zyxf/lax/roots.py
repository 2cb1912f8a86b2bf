"""`custom_root`: differentiates a solver's result by the implicit function theorem."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.tracing import replay, trace_body
from zyxf.transforms.arguments import FlatFunction, checked_arrays, flatten_arrays
from zyxf.transforms.autodiff.closures import closure_convert
from zyxf.transforms.autodiff.custom_jvp import custom_jvp
from zyxf.transforms.autodiff.derivatives import jvp
from zyxf.transforms.autodiff.linear_maps import linearize


def _undifferentiated(function: Callable[[Any], Any], argument: Any) -> Any:
    """`function(argument)`, with no derivative entering it, even through what it closes over."""
    arrays, structure = flatten_arrays((argument,), "custom_root's initial_guess")
    flat = FlatFunction(function, structure, "custom_root's solve")
    graph, captures = trace_body(flat, [array._type for array in arrays], "custom_root")
    return flat.result_structure.unflatten(
        replay(graph, [ops.stop_gradient(x) for x in (*captures, *arrays)])
    )


def custom_root(
    f: Callable[[Any], Any],
    initial_guess: Any,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    tangent_solve: Callable[[Callable[[Any], Any], Any], Any],
    has_aux: bool = False,
) -> Any:
    """Find a root with your own solver, and differentiate it by the implicit function theorem.

    Derivatives are with respect to what `f` closes over, and do not go through the solver's steps.

    Args:
        f: The function that is to be zero. It returns the structure, shapes and dtypes that it takes.
        initial_guess: A pytree of arrays for the solver to start from.
        solve: `solve(f, initial_guess)` returns the root.
        tangent_solve: `tangent_solve(g, y)` returns the `x` for which the linear `g(x)` is `y`. For scalars,
            that is `y / g(1.0)`.
        has_aux: Whether `solve` returns a pair of the root and something else, whose derivative is zero.

    Returns:
        The root, or `(root, aux)`.

    Example:
        >>> def newton(f, x):
        ...     return lax.fori_loop(0, 8, lambda _, x: x - f(x) / zyxf.grad(f)(x), x)
        >>> def sqrt(a):
        ...     return lax.custom_root(lambda x: x * x - a, 1.0, newton, lambda g, y: y / g(1.0))
        >>> print(f"{sqrt(4.0):.3f} {zyxf.grad(sqrt)(4.0):.3f}")
        2.000 0.250
    """
    guesses, structure = flatten_arrays(initial_guess, "custom_root's initial_guess")
    types = [guess._type for guess in guesses]

    def like_guess(tree: Any, function: str) -> Any:
        root = f"[custom_root] The result of {function}"
        return structure.unflatten(checked_arrays(tree, structure, types, root, "initial_guess"))

    residual, parameters = closure_convert(lambda x: like_guess(f(x), "f"), initial_guess)
    found = _undifferentiated(lambda guess: solve(f, guess), initial_guess)
    if has_aux and not (isinstance(found, tuple | list) and len(found) == 2):
        raise TypeError("[custom_root] With has_aux, solve must return a pair (root, aux).")

    @custom_jvp
    def as_root(x: Any, parameters: Sequence[Any]) -> Any:
        return x

    @as_root.defjvp
    def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        x, given = as_root(*primals), primals[1]
        _, slope = linearize(lambda x: residual(x, *given), x)
        _, drift = jvp(lambda given: residual(x, *given), (given,), (tangents[1],))
        return x, pytree.map_leaves(ops.neg, like_guess(tangent_solve(slope, drift), "tangent_solve"))

    root = as_root(like_guess(found[0] if has_aux else found, "solve"), parameters)
    return (root, found[1]) if has_aux else root

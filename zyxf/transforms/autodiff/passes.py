"""A function's forward and backward passes, as two functions."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.transforms.autodiff.derivatives import partially_applied, vjp
from zyxf.transforms.staging.jit import jit


def fwd_and_bwd(
    fun: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool = False, jitted: bool = True
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Split `vjp` into two functions, each of which is compiled once unless `jitted` is False.

    The first takes the arguments of `fun`, and returns `(result, residuals)`, and then `aux` with `has_aux`.
    The second takes the residuals and a cotangent, and returns the cotangents of the arguments `argnums`.

    Example:
        >>> forward, backward = zyxf.fwd_and_bwd(lambda x, y: x * y, argnums=0)
        >>> result, residuals = forward(2.0, 3.0)
        >>> print(result, backward(residuals, 1.0))
        6.0 3.0
    """

    def forward(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = partially_applied(fun, argnums, args, kwargs)
        return vjp(partial, *chosen, has_aux=has_aux)

    def backward(residuals: Any, cotangent: Any) -> Any:
        cotangents = residuals(cotangent)
        return cotangents if isinstance(argnums, Sequence) else cotangents[0]

    return (jit(forward), jit(backward)) if jitted else (forward, backward)

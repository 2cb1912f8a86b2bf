"""`custom_gradient`: a `custom_vjp` written as one function, whose backward pass is a closure."""

from collections.abc import Callable
from typing import Any

from zyxf.core.array import Array
from zyxf.core.tracing import replay, trace_body
from zyxf.transforms.arguments import FlatFunction, flatten_arrays, name_of, require_callable, wraps
from zyxf.transforms.autodiff.custom import require_pair
from zyxf.transforms.autodiff.custom_vjp import custom_vjp
from zyxf.transforms.interpreters.jvp import tangent_type


def custom_gradient(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function and its reverse derivative in one body. It is a short form of `custom_vjp`.

    Args:
        fun: Returns `(result, backward)`, where `backward` takes the result's cotangent and returns one for
            each argument. It may close over intermediate values.

    Returns:
        A function that returns only the result, and that reverse mode differentiates by `backward`.

    Example:
        >>> @zyxf.custom_gradient
        ... def round_straight_through(x):
        ...     return jnp.round(x), lambda cotangent: (cotangent,)
        >>> print(*zyxf.value_and_grad(round_straight_through)(2.25))
        2.0 1.0
    """
    require_callable(fun, "custom_gradient")
    name = f"custom_gradient({name_of(fun)})"

    @custom_vjp
    @wraps(fun)
    def primal(*args: Any, **kwargs: Any) -> Any:
        return require_pair(fun(*args, **kwargs), name, "backward function")[0]

    def forward(*args: Any) -> Any:
        result, backward = require_pair(fun(*args), name, "backward function")
        results, structure = flatten_arrays((result,), f"The result of {name}")
        flat = FlatFunction(backward, structure, name)
        # What the closure holds must be seen, to be kept as residuals.
        graph, captures = trace_body(flat, [tangent_type(x._type) for x in results], name)

        def pull_back(kept: tuple[Array, ...], cotangent: Any) -> Any:
            arrays = flatten_arrays(cotangent, name)[0]
            pulled = flat.result_structure.unflatten(replay(graph, [*kept, *arrays]))
            return pulled if len(args) != 1 or type(pulled) in (tuple, list) else (pulled,)

        return result, (pull_back, captures)

    primal.defvjp(forward, lambda residuals, cotangent: residuals[0](residuals[1], cotangent))
    return primal

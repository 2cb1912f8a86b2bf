"""`linearize` and `linear_transpose`: the two halves of `vjp`, for use apart."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.tracing import replay
from zyxf.graph import dtypes
from zyxf.transforms.arguments import FlatFunction, checked_arrays, name_of, require_callable
from zyxf.transforms.autodiff.derivatives import (
    LinearMap,
    checked_tangents,
    finished,
    linearized,
    require_no_reduce_axes,
)
from zyxf.transforms.interpreters.jvp import or_zeros
from zyxf.transforms.interpreters.partial_eval import LinearTrace
from zyxf.transforms.interpreters.transpose import transpose_replay
from zyxf.transforms.staging.stages import abstract_type


class Pushforward(LinearMap):
    def __call__(self, *tangents: Any) -> Any:
        incoming = checked_tangents(tangents, *self.arguments, "tangents", ValueError)
        outgoing = replay(self.graph, [*self.residuals, *map(or_zeros, incoming, self.arguments[1])])
        structure, types = self.results
        return structure.unflatten(map(finished, outgoing, types))


def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Evaluate a function, and get its linear approximation there.

    That does what `jvp` does, for any number of directions, without running `fun` again. In return it holds
    the intermediate values, as `vjp` does.

    Args:
        fun: The function. Its arguments and its result may be pytrees of arrays.
        *primals: The arguments at which to evaluate it.
        has_aux: Whether `fun` returns `(result, aux)`, where `aux` is not differentiated.

    Returns:
        `(result, push_forward)`, and then `aux` if there is one. `push_forward` takes a tangent for each of
        `primals`, and returns the result's tangent.

    Example:
        >>> result, push_forward = zyxf.linearize(lambda x: x**2, 3.0)
        >>> print(result, push_forward(1.0), push_forward(0.5))
        9.0 6.0 3.0
    """
    return linearized(Pushforward, fun, primals, has_aux, "linearize")


class Transposed(LinearMap):
    def __call__(self, cotangents: Any) -> tuple[Any, ...]:
        incoming = checked_arrays(cotangents, *self.results, "cotangents", "the function's result")
        structure, types = self.arguments
        outgoing = transpose_replay(self.graph, [*self.residuals, *[None] * len(types)], incoming)
        parts = outgoing[len(self.residuals) :]
        return structure.unflatten(ops.zeros(t) if part is None else part for part, t in zip(parts, types))


def linear_transpose(
    fun: Callable[..., Any], *primals: Any, reduce_axes: Sequence[Any] = ()
) -> Callable[..., Any]:
    """Transpose a linear function, without evaluating it.

    Args:
        fun: A function that is linear in all its arguments together.
        *primals: Arguments with the right shapes and dtypes. Their values are not used.
        reduce_axes: Must be empty. Use `lax.psum`.

    Returns:
        A function that takes a pytree like the result of `fun`, and returns a tuple like `primals`.

    Example:
        >>> print(*zyxf.linear_transpose(lambda x, y: x - 2 * y, 0.0, 0.0)(1.0))
        1.0 -2.0
    """
    require_callable(fun, "linear_transpose")
    require_no_reduce_axes(reduce_axes)
    leaves, structure = pytree.flatten(primals)
    types = tuple(map(abstract_type, leaves))
    flat = FlatFunction(fun, structure, name_of(fun))
    with LinearTrace(f"linear_transpose({flat.name})") as trace:
        graph, constants = trace.close(flat(*map(trace.new_input, types)))
    involved = [type.dtype for type in (*types, *graph.output_types)]
    if not all(map(dtypes.is_inexact, involved)) and not all(map(dtypes.is_integer, involved)):
        raise TypeError(
            "linear_transpose needs a function from floats to floats, or from integers to integers, "
            f"but {flat.name} takes {list(types)} and returns {graph.output_types}."
        )
    return Transposed(
        constants, graph, (structure, types), (flat.result_structure, tuple(graph.output_types))
    )

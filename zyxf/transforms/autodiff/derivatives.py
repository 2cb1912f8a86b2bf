"""`jvp`, `vjp`, `grad` and `value_and_grad`."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.leaks import exempt
from zyxf.core.pytree import PyTreeDef
from zyxf.core.refs import Ref
from zyxf.core.tracing import Tracer
from zyxf.graph import dtypes
from zyxf.graph.nodes import Graph
from zyxf.graph.types import ArrayType
from zyxf.transforms.arguments import (
    FlatFunction,
    flatten_arrays,
    float0_as_numpy,
    name_of,
    positions_of,
    replacing,
    require_callable,
    wraps,
)
from zyxf.transforms.interpreters.jvp import Dual, Tangent, jvp_flat, or_zeros, tangent_type
from zyxf.transforms.interpreters.partial_eval import linearize_flat
from zyxf.transforms.interpreters.transpose import transpose_replay
from zyxf.transforms.staging.ref_arguments import call_with_contents, taking_contents


def _result_and_aux(returned: Any, name: str) -> Sequence[Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(
            f"With has_aux=True, {name} must return a pair (result, aux), "
            f"but it returned {pytree.flatten(returned)[1]}."
        )
    return returned


class WithAux:
    """A flat function whose results are followed by the traced leaves of its auxiliary data."""

    def __init__(self, function: Callable[..., Any], structure: PyTreeDef, has_aux: bool) -> None:
        self._function = function
        self._has_aux = has_aux
        self._aux_leaves, self._aux_structure = pytree.flatten(None)
        self.flat = FlatFunction(self._set_aux_aside, structure, name_of(function))

    def _set_aux_aside(self, *args: Any) -> Any:
        result = self._function(*args)
        if not self._has_aux:
            return result
        result = _result_and_aux(result, self.flat.name)
        self._aux_leaves, self._aux_structure = pytree.flatten(result[1])
        exempt(self._aux_leaves)
        return result[0]

    def __call__(self, *leaves: Array) -> list[Array]:
        return self.flat(*leaves) + [leaf for leaf in self._aux_leaves if isinstance(leaf, Tracer)]

    @property
    def result_count(self) -> int:
        return self.flat.result_structure.num_leaves

    def aux(self, outputs: Sequence[Array]) -> tuple[Any, ...]:
        """What to append to the transform's results: the auxiliary data, if there is any."""
        remaining = iter(outputs[self.result_count :])
        leaves = [next(remaining) if isinstance(leaf, Tracer) else leaf for leaf in self._aux_leaves]
        return (self._aux_structure.unflatten(leaves),) if self._has_aux else ()


def finished(tangent: Tangent, primal: ArrayType) -> Any:
    """A tangent as users get it."""
    return float0_as_numpy(or_zeros(tangent, primal))


def checked_tangents(
    tree: Any, structure: PyTreeDef, types: Sequence[ArrayType], root: str, error: type | None = None
) -> list[Tangent]:
    """The leaves of `tree`, which must be tangents of values with this structure and these types.

    Unless `error` is given, a wrong shape is a ValueError and a wrong dtype a TypeError.
    """
    arrays, actual = flatten_arrays(tree, root)
    if actual != structure:
        raise TypeError(
            f"The {root} must have the structure {structure.format(map(str, types))}, "
            f"but got {actual.format(str(array._type) for array in arrays)}."
        )
    for position, (array, type) in enumerate(zip(arrays, types)):
        if not array._type.matches(tangent_type(type)):
            error = error or (ValueError if array.shape != type.shape else TypeError)
            name = pytree.leaf_names(structure, root)[position]
            raise error(f"{name} must be {tangent_type(type)}, to go with {type}, but is {array._type}.")
    return [None if array.dtype is dtypes.FLOAT0 else array for array in arrays]


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """Evaluate a function and its derivative in one direction, in forward mode.

    Args:
        fun: The function. Its arguments and its result may be pytrees of arrays.
        primals: A tuple of the arguments at which to evaluate it.
        tangents: The direction: a tuple with the structure, shapes and dtypes of `primals`. The tangent of an
            integer has the dtype `float0`, and that of a `Ref` is a `Ref`, which is written too.
        has_aux: Whether `fun` returns `(result, aux)`, where `aux` is not differentiated.

    Returns:
        `(result, tangent)`, where `tangent` is the Jacobian times `tangents`. With `has_aux`, `aux` comes
        third.

    Example:
        >>> value, slope = zyxf.jvp(lambda x: x**2, (3.0,), (1.0,))
        >>> print(value, slope)
        9.0 6.0
    """
    require_callable(fun, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes its primals and its tangents as tuples, with one item for each argument.")
    if Ref in map(type, pytree.flatten(primals)[0]):
        return _jvp_of_refs(fun, tuple(primals), tuple(tangents), has_aux)
    arrays, structure = flatten_arrays(tuple(primals), "primals")
    directions = checked_tangents(tuple(tangents), structure, [x._type for x in arrays], "tangents")
    function = WithAux(fun, structure, has_aux)
    duals = jvp_flat(function, list(map(Dual, arrays, directions)), f"jvp({name_of(fun)})")
    results, rebuild = duals[: function.result_count], function.flat.result_structure.unflatten
    return (
        rebuild(primal for primal, _ in results),
        rebuild(finished(tangent, primal._type) for primal, tangent in results),
        *function.aux([primal for primal, _ in duals]),
    )


def _jvp_of_refs(fun: Callable[..., Any], primals: tuple, tangents: tuple, has_aux: bool) -> Any:
    @wraps(fun)
    def writes_before_aux(*args: Any) -> Any:
        returned, written = taking_contents(fun)(*args)
        if not has_aux:
            return returned, written
        result, aux = _result_and_aux(returned, name_of(fun))
        return (result, written), aux

    def pure(primals: tuple, tangents: tuple) -> Any:
        (result, written), (tangent, changes), *aux = jvp(writes_before_aux, primals, tangents, has_aux)
        return (result, tangent, *aux), [*written, *changes]

    return call_with_contents(pure, (primals, tangents), {})


class LinearMap:
    """A derivative at a point. It is a pytree whose leaves are the residuals, so it can cross a jit."""

    def __init__(
        self,
        residuals: Sequence[Array],
        graph: Graph,
        arguments: tuple[PyTreeDef, tuple[ArrayType, ...]],
        results: tuple[PyTreeDef, tuple[ArrayType, ...]],
    ) -> None:
        self.residuals = residuals
        self.graph = graph
        self.arguments = arguments
        self.results = results

    def __init_subclass__(cls) -> None:
        pytree.register(
            cls,
            lambda linear: (linear.residuals, (linear.graph, linear.arguments, linear.results), None),
            lambda static, residuals: cls(residuals, *static),
        )


def _without_integers(cotangents: Any, types: Sequence[ArrayType]) -> Any:
    """An integer result may be given an integer cotangent, such as `ones_like` makes. It counts as float0."""
    arrays, structure = flatten_arrays(cotangents, "cotangents")
    for position, (array, type) in enumerate(zip(arrays, types)):
        if array.dtype == type.dtype and not dtypes.is_inexact(type.dtype):
            arrays[position] = or_zeros(None, array._type)
    return structure.unflatten(arrays)


class Pullback(LinearMap):
    def __call__(self, cotangents: Any) -> tuple[Any, ...]:
        incoming = checked_tangents(
            _without_integers(cotangents, self.results[1]), *self.results, "cotangents", ValueError
        )
        structure, types = self.arguments
        outgoing = transpose_replay(self.graph, [*self.residuals, *[None] * len(types)], incoming)
        return structure.unflatten(map(finished, outgoing[len(self.residuals) :], types))


def linearized(
    kind: type[LinearMap], fun: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool, transform: str
) -> tuple[Any, ...]:
    """`fun(*primals)`, its derivative there as a `kind`, and any auxiliary data."""
    require_callable(fun, transform)
    arrays, structure = flatten_arrays(primals, f"{transform}'s argument ")
    function = WithAux(fun, structure, has_aux)
    outputs, (graph, residuals) = linearize_flat(function, arrays, f"{transform}({name_of(fun)})")
    results, result_structure = outputs[: function.result_count], function.flat.result_structure
    linear = kind(
        residuals,
        Graph(graph.inputs, graph.nodes, graph.outputs[: len(results)]),
        (structure, tuple(array._type for array in arrays)),
        (result_structure, tuple(result._type for result in results)),
    )
    return result_structure.unflatten(results), linear, *function.aux(outputs)


def require_no_reduce_axes(reduce_axes: Sequence[Any]) -> None:
    if reduce_axes:
        raise NotImplementedError(
            f"reduce_axes={reduce_axes} is not supported. Apply lax.psum to the result."
        )


def vjp(
    fun: Callable[..., Any], *primals: Any, has_aux: bool = False, reduce_axes: Sequence[Any] = ()
) -> Any:
    """Evaluate a function, and get a second one that multiplies by its transposed Jacobian there.

    This is reverse mode for any result, not only a scalar. The second function holds the intermediate values
    that it needs. It can be called many times, and is a pytree, so it can pass through `jit`.

    Args:
        fun: The function. Its arguments and its result may be pytrees of arrays.
        *primals: The arguments at which to evaluate it.
        has_aux: Whether `fun` returns `(result, aux)`, where `aux` is not differentiated.
        reduce_axes: Must be empty. Use `lax.psum`.

    Returns:
        `(result, pull_back)`, and then `aux` if there is one. `pull_back` takes a cotangent that is shaped
        like the result, and returns a tuple with a cotangent for each of `primals`.

    Example:
        >>> result, pull_back = zyxf.vjp(lambda x: x**2, jnp.array([1.0, 3.0]))
        >>> pull_back(jnp.array([1.0, 10.0]))
        (Array([ 2., 60.], dtype=float32),)
    """
    require_no_reduce_axes(reduce_axes)
    return linearized(Pullback, fun, primals, has_aux, "vjp")


def partially_applied(
    fun: Callable[..., Any], argnums: int | Sequence[int], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`fun` as a function of the numbered arguments alone, and their values."""
    positions = positions_of(argnums, len(args), "argnums")

    def partial(*chosen: Any) -> Any:
        return fun(*replacing(args, positions, chosen), **kwargs)

    partial.__name__ = name_of(fun)
    return partial, tuple(args[position] for position in positions)


def require_floats(primals: tuple[Any, ...], transform: str, remedy: str = "") -> None:
    arrays, structure = flatten_arrays(primals, f"{transform}'s argument ")
    for position, array in enumerate(arrays):
        if not dtypes.is_inexact(array.dtype):
            name = pytree.leaf_names(structure, "differentiated argument ")[position]
            raise TypeError(
                f"{transform} needs floating-point inputs, but {name} is {array._type}. "
                f"Pass a float (3.0, not 3, or astype){remedy}."
            )


def pulled_back(
    fun: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool, allow_int: bool, transform: str
) -> Any:
    """`vjp`, for the transforms that take integers only if they are asked to."""
    if not allow_int:
        require_floats(primals, transform, ", or set allow_int=True")
    return linearized(Pullback, fun, primals, has_aux, transform)


def require_holomorphy(holomorphic: bool, transform: str, inputs: Any, results: Any, real_side: str) -> None:
    """One pass finds a whole derivative only if the function is holomorphic, or if `real_side` is real."""
    for side, tree in (("inputs", inputs), ("results", results)):
        for array in flatten_arrays(tree, side)[0]:
            if holomorphic and not dtypes.is_complex(array.dtype):
                raise TypeError(
                    f"{transform} with holomorphic=True needs complex {side}, but got {array._type}."
                )
            if not holomorphic and side == real_side and dtypes.is_complex(array.dtype):
                raise TypeError(
                    f"{transform} needs real {side}, but got {array._type}. If the function is holomorphic, "
                    "pass holomorphic=True. Otherwise use jvp or vjp."
                )


def _to_make_scalar(value: Any) -> str:
    if value is None:
        return "Does it lack a `return`?"
    if not isinstance(value, Array):
        return "Return (loss, extras) with has_aux=True, or use vjp or jacrev."
    if dtypes.is_inexact(value.dtype):
        return "Reduce it with sum or mean, or use vjp or jacrev."
    return "A count, an index or a comparison has no derivative: differentiate a smooth loss."


def value_and_grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = (),
) -> Callable[..., Any]:
    """Make a function that gives a scalar function's value and its gradient, from one evaluation.

    Args:
        fun: A function that returns a floating-point scalar.
        argnums: The position of the argument to differentiate by, or a sequence of positions. Each such
            argument may be a pytree.
        has_aux: Whether `fun` returns `(scalar, aux)`, where `aux` is not differentiated.
        holomorphic: Promises that `fun` is a holomorphic function from complex to complex.
        allow_int: Whether to accept integer arguments. Their derivatives have the empty dtype `float0`.
        reduce_axes: Must be empty. Use `lax.psum`.

    Returns:
        A function with the arguments of `fun`. It returns `(value, gradient)`, or with `has_aux`
        `((value, aux), gradient)`. The gradient is as in `grad`.

    Example:
        >>> def loss(w, x):
        ...     return ((w * x) ** 2).sum()
        >>> value, gradient = zyxf.value_and_grad(loss)(jnp.array([1.0, 2.0]), 3.0)
        >>> print(value, gradient)
        45.0 [18. 36.]
    """
    require_no_reduce_axes(reduce_axes)
    require_callable(fun, "grad")

    @wraps(fun)
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        partial, primals = partially_applied(fun, argnums, args, kwargs)
        value, pull_back, *aux = pulled_back(partial, primals, has_aux, allow_int, "grad")
        if not isinstance(value, Array) or value.shape or not dtypes.is_inexact(value.dtype):
            returned = value._type if isinstance(value, Array) else pytree.flatten(value)[1]
            shape = f" (shape {value.shape})" if isinstance(value, Array) else ""
            raise TypeError(
                f"grad needs a floating-point scalar result, but {name_of(fun)} returned {returned}{shape}. "
                + _to_make_scalar(value)
            )
        require_holomorphy(holomorphic, "grad", primals, value, real_side="results")
        gradients = pull_back(ops.full((), 1, value.dtype, value.weak_type))
        gradient = gradients[0] if hasattr(argnums, "__index__") else gradients
        return ((value, *aux) if has_aux else value), gradient

    return value_and_gradient


def grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = (),
) -> Callable[..., Any]:
    """Make a function that gives the gradient of a scalar function, in reverse mode.

    Args:
        fun: A function that returns a floating-point scalar.
        argnums: The position of the argument to differentiate by, or a sequence of positions. Each such
            argument may be a pytree.
        has_aux: Whether `fun` returns `(scalar, aux)`, where `aux` is not differentiated.
        holomorphic: Promises that `fun` is a holomorphic function from complex to complex.
        allow_int: Whether to accept integer arguments. Their derivatives have the empty dtype `float0`.
        reduce_axes: Must be empty. Use `lax.psum`.

    Returns:
        A function with the arguments of `fun`. It returns a gradient shaped like the argument at `argnums`,
        or a tuple of them if that is a sequence. With `has_aux` it returns `(gradient, aux)`.

    Example:
        >>> def loss(params, x):
        ...     return (params["w"] * x + params["b"]) ** 2
        >>> gradient = zyxf.grad(loss)({"w": 2.0, "b": 1.0}, 3.0)
        >>> print(gradient["w"], gradient["b"])
        42.0 14.0
        >>> print(zyxf.grad(zyxf.grad(lambda x: x**3))(2.0))
        12.0
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int, reduce_axes)

    @wraps(fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient

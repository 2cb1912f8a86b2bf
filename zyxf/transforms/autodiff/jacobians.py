"""Whole derivatives, found by mapping `jvp` or `vjp` over a basis."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.pytree import PyTreeDef
from zyxf.core.tracing import to_array
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.types import ArrayType
from zyxf.transforms.arguments import flatten_arrays, name_of, require_callable, wraps
from zyxf.transforms.autodiff.derivatives import (
    jvp,
    partially_applied,
    pulled_back,
    require_floats,
    require_holomorphy,
)
from zyxf.transforms.interpreters.batching import vmap


def _starts(arrays: Sequence[Array]) -> list[Dim]:
    """Where each array starts if all are flattened and joined, and then where the last one ends."""
    return list(itertools.accumulate((array.size for array in arrays), initial=0))


def _basis(arrays: Sequence[Array], structure: PyTreeDef) -> tuple[Any, Any]:
    """A stack of pytrees like these arrays, each with a single one among zeros; and how many there are."""
    *starts, count = _starts(arrays)

    def columns(array: Array, start: Dim) -> Array:
        shape = (count, array.size)
        diagonal = ops.eq(ops.iota(shape, 0), ops.add(ops.iota(shape, 1), start))
        return ops.reshape(ops.cast(diagonal, array.dtype, array.weak_type), (count, *array.shape))

    return structure.unflatten(map(columns, arrays, starts)), count


def _block(stack: Any, axis: int, start: Dim, part: ArrayType, like: ArrayType, shape: Shape) -> Array:
    """What the basis vectors of `part` gave, as an array of `shape` with the dtype of `like`."""
    if not dtypes.is_inexact(like.dtype):
        return ops.zeros(like.with_shape(shape))
    block = ops.slice_axis(to_array(stack), axis, start, part.size)
    return ops.cast(ops.reshape(block, shape), like.dtype, like.weak_type)


def _nested(rows: Sequence[Sequence[Array]], results: PyTreeDef, arguments: PyTreeDef, argnums: Any) -> Any:
    """A pytree like the results, with a pytree like the differentiated arguments at each leaf."""
    inner = arguments.children()[0] if hasattr(argnums, "__index__") else arguments
    return results.unflatten(map(inner.unflatten, rows))


def jacfwd(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """Make a function that gives a Jacobian, in forward mode. Its cost grows with the number of inputs.

    Args:
        fun: The function. Its result may be a pytree of arrays.
        argnums: The position of the argument to differentiate by, or a sequence of positions. Each such
            argument may be a pytree.
        has_aux: Whether `fun` returns `(result, aux)`, where `aux` is not differentiated.
        holomorphic: Promises that `fun` is a holomorphic function from complex to complex.

    Returns:
        A function with the arguments of `fun`. It returns a pytree like the result, each leaf of which is a
        pytree like the differentiated arguments. Each array has the axes of a result, then those of an
        argument. With `has_aux` it returns `(jacobian, aux)`.

    Example:
        >>> zyxf.jacfwd(lambda x: x**2)(jnp.array([1.0, 2.0]))
        Array([[2., 0.],
               [0., 4.]], dtype=float32)
    """
    require_callable(fun, "jacfwd")

    @wraps(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, primals = partially_applied(fun, argnums, args, kwargs)
        require_floats(primals, "jacfwd")
        inputs, structure = flatten_arrays(primals, "jacfwd's argument ")
        basis, count = _basis(inputs, structure)
        out_axes = (None, -1, None) if has_aux else (None, -1)
        columns = vmap(lambda tangents: jvp(partial, primals, tangents, has_aux), 0, out_axes, None, count)
        result, stacks, *aux = columns(basis)
        require_holomorphy(holomorphic, "jacfwd", primals, result, real_side="inputs")
        outputs, result_structure = pytree.flatten(result)
        rows = [
            [
                _block(stack, y.ndim, i, x._type, y._type, y.shape + x.shape)
                for x, i in zip(inputs, _starts(inputs))
            ]
            for y, stack in zip(outputs, pytree.flatten(stacks)[0])
        ]
        blocks = _nested(rows, result_structure, structure, argnums)
        return (blocks, *aux) if has_aux else blocks

    return jacobian


def jacrev(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """Make a function that gives a Jacobian, in reverse mode. Its cost grows with the number of outputs.

    Args:
        fun: The function. Its result may be a pytree of arrays.
        argnums: The position of the argument to differentiate by, or a sequence of positions. Each such
            argument may be a pytree.
        has_aux: Whether `fun` returns `(result, aux)`, where `aux` is not differentiated.
        holomorphic: Promises that `fun` is a holomorphic function from complex to complex.
        allow_int: Whether to accept integer arguments. Their derivatives have the empty dtype `float0`.

    Returns:
        A function with the arguments of `fun`, whose result is laid out as in `jacfwd`: each array has the
        axes of a result, then those of an argument.

    Example:
        >>> zyxf.jacrev(lambda x: jnp.stack([x.sum(), x[0] * x[2]]))(jnp.array([1.0, 2.0, 3.0]))
        Array([[1., 1., 1.],
               [3., 0., 1.]], dtype=float32)
    """
    require_callable(fun, "jacrev")

    @wraps(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, primals = partially_applied(fun, argnums, args, kwargs)
        inputs, structure = flatten_arrays(primals, "jacrev's argument ")
        result, pull_back, *aux = pulled_back(partial, primals, has_aux, allow_int, "jacrev")
        outputs, result_structure = pytree.flatten(result)
        _require_float_results(outputs, result_structure, name_of(fun))
        require_holomorphy(holomorphic, "jacrev", primals, result, real_side="results")
        basis, count = _basis(outputs, result_structure)
        stacks = pytree.flatten(vmap(pull_back, axis_size=count)(basis))[0]
        rows = [
            [_block(stack, 0, i, y._type, x._type, y.shape + x.shape) for x, stack in zip(inputs, stacks)]
            for y, i in zip(outputs, _starts(outputs))
        ]
        blocks = _nested(rows, result_structure, structure, argnums)
        return (blocks, *aux) if has_aux else blocks

    return jacobian


def _require_float_results(outputs: Sequence[Array], structure: PyTreeDef, function: str) -> None:
    for name, output in zip(pytree.leaf_names(structure, "result"), outputs):
        if not dtypes.is_inexact(output.dtype):
            raise TypeError(
                f"jacrev needs floating-point results, but {function}'s {name} is {output._type}. "
                "Return it as auxiliary data with has_aux=True, or use jacfwd."
            )


def hessian(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """Make a function that gives all second derivatives, by forward mode over reverse mode.

    Args:
        fun: The function. Its result may be a pytree of arrays.
        argnums: The position of the argument to differentiate by, or a sequence of positions. Each such
            argument may be a pytree.
        has_aux: Whether `fun` returns `(result, aux)`, where `aux` is not differentiated.
        holomorphic: Promises that `fun` is a holomorphic function from complex to complex.

    Returns:
        A function with the arguments of `fun`. Each array that it returns has the axes of a result, then
        those of two arguments, and pytrees nest in the same order. With `has_aux` it returns `(hessian,
        aux)`.

    Example:
        >>> zyxf.hessian(lambda x: (x**3).sum())(jnp.array([1.0, 2.0]))
        Array([[ 6.,  0.],
               [ 0., 12.]], dtype=float32)
    """
    require_callable(fun, "hessian")
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)

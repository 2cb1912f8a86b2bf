"""Derivatives with respect to the stored entries of sparse arguments. Each has its argument's indices."""

from collections.abc import Callable, Sequence
from typing import Any

import zyxf
from zyxf import Array, tree
from zyxf.experimental.sparse.bcoo import SparseArray, is_sparse
from zyxf.transforms.arguments import as_tuple, replacing, require_callable, wraps

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def _data(x: Any) -> Any:
    return x.data if is_sparse(x) else x


def _like(x: Any, data: Array) -> Any:
    """`data` with the indices of `x`. A Jacobian's leading axes become batch axes that share them."""
    if not isinstance(x, SparseArray):
        return data
    added = data.shape[: data.ndim - x.data.ndim]
    indices = [array.reshape((1,) * len(added) + array.shape) for array in x.tree_flatten()[0][1:]]
    return x.with_arrays((data, *indices), (*added, *x.shape))


def _on_data(
    transform: Function, fun: Function, argnums: Argnums, has_aux: bool, options: dict[str, Any]
) -> Function:
    require_callable(fun, f"sparse.{transform.__name__}")

    @wraps(fun)
    def derivative(*args: Any, **kwargs: Any) -> Any:
        numbers = as_tuple(argnums)
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(f"argnums={argnums} does not fit a call with {len(args)} positional arguments.")
        chosen = tuple(args[number] for number in numbers)
        leaves, structure = tree.flatten(chosen, is_sparse)

        def rebuilt(data: "_Data") -> Any:
            return structure.unflatten(map(_like, leaves, data))

        def of_data(data: "_Data") -> Any:
            return fun(*replacing(args, [number % len(args) for number in numbers], rebuilt(data)), **kwargs)

        def restored(node: Any) -> Any:
            if not isinstance(node, _Data):
                return node
            return rebuilt(node) if isinstance(argnums, Sequence) else rebuilt(node)[0]

        results = transform(of_data, has_aux=has_aux, **options)(_Data(map(_data, leaves)))
        return tree.map(restored, results, is_leaf=lambda node: isinstance(node, _Data))

    return derivative


class _Data(list[Any]):
    """The differentiated arrays. The class marks their derivatives, wherever a transform puts those."""


zyxf.tree_util.register_pytree_node(_Data, lambda data: (list(data), None), lambda _, leaves: _Data(leaves))


def grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """As `zyxf.grad`, but the gradient for a sparse argument is sparse, with that argument's indices.

    Example:
        >>> from zyxf.experimental import sparse
        >>> print(sparse.grad(lambda m: (m @ jnp.array([2.0, 3.0])).sum())(sparse.eye(2)).todense())
        [[2. 0.]
         [0. 3.]]
    """
    return _on_data(zyxf.grad, fun, argnums, has_aux, kwargs)


def value_and_grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """As `zyxf.value_and_grad`, with the gradients of `sparse.grad`."""
    return _on_data(zyxf.value_and_grad, fun, argnums, has_aux, kwargs)


def jacfwd(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """As `zyxf.jacfwd`. For a sparse argument, the result's axes are the batch axes of a sparse Jacobian."""
    return _on_data(zyxf.jacfwd, fun, argnums, has_aux, kwargs)


def jacrev(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """As `sparse.jacfwd`, in reverse mode. `jacobian` is the same."""
    return _on_data(zyxf.jacrev, fun, argnums, has_aux, kwargs)

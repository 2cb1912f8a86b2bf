"""A pytree of arrays as one vector, for optimisers and solvers that take nothing else."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.pytree import PyTreeDef, flatten
from zyxf.core.tracing import to_array
from zyxf.graph import dtypes
from zyxf.graph.dtypes import DType
from zyxf.graph.types import ArrayType
from zyxf.typing import ArrayLike

__all__ = ["ravel_pytree"]


@dataclass(frozen=True)
class _Unravel:
    """Compares by value, so that as a static argument it does not make `jit` trace again."""

    structure: PyTreeDef
    types: tuple[ArrayType, ...]
    dtype: DType

    def __call__(self, flat: ArrayLike) -> Any:
        vector = to_array(flat)
        *starts, size = itertools.accumulate((type.size for type in self.types), initial=0)
        if vector.shape != (size,):
            raise ValueError(f"Unravelling {self.structure} needs shape {(size,)}, but got {vector.shape}.")
        mixed = any(type.dtype != self.dtype for type in self.types)
        if mixed and vector.dtype != self.dtype:
            raise TypeError(
                f"Unravelling leaves of several dtypes needs a {self.dtype} vector, but got {vector.dtype}."
            )
        leaves = []
        for start, type in zip(starts, self.types):
            leaf = ops.reshape(ops.slice_axis(vector, 0, start, type.size), type.shape)
            leaves.append(ops.cast(leaf, type.dtype) if mixed else leaf)
        return self.structure.unflatten(leaves)


def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[ArrayLike], Any]]:
    """Join all the arrays of a pytree into one vector.

    Args:
        pytree: A pytree of arrays and numbers.

    Returns:
        The vector, in the leaves' common dtype, and a function that turns such a vector back into a pytree
        with the original shapes.

    Example:
        >>> vector, unravel = zyxf.flatten_util.ravel_pytree({"b": jnp.zeros(1), "w": jnp.ones((1, 2))})
        >>> print(vector, unravel(2 * vector)["w"])
        [0. 1. 1.] [[2. 2.]]
    """
    leaves, structure = flatten(pytree)
    arrays = [to_array(leaf) for leaf in leaves]
    if not arrays:
        return ops.full((0,), 0, dtypes.FLOAT32), _Unravel(structure, (), dtypes.FLOAT32)
    dtype = dtypes.promote(*((array.dtype, False) for array in arrays))[0]
    weak = all(array.weak_type and array.dtype == dtype for array in arrays)
    vector = ops.concatenate(
        [ops.reshape(ops.cast(array, dtype, weak), (array.size,)) for array in arrays], 0
    )
    return vector, _Unravel(structure, tuple(array._type for array in arrays), dtype)

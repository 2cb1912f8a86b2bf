"""Matrix and tensor products."""

import operator
from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.core.shortcuts import with_shortcuts
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.arguments import common_shape, is_sequence, refuse_out, require_rank
from zyxf.numpy.arithmetic import multiply
from zyxf.numpy.contraction import Contraction, Term
from zyxf.numpy.promotion import promote
from zyxf.numpy.shapes import moveaxis, ravel, reshape


def _require_equal_sizes(name: str, a: Array, b: Array, a_axes: Sequence[int], b_axes: Sequence[int]) -> None:
    if [a.shape[axis] for axis in a_axes] != [b.shape[axis] for axis in b_axes]:
        raise TypeError(
            f"[{name}] Axes {list(a_axes)} of shape {a.shape} and {list(b_axes)} of shape {b.shape} are "
            "summed together, so their sizes must be equal. Transpose or reshape an operand."
        )


def _summing(
    name: str, a: Array, b: Array, a_axes: Sequence[int], b_axes: Sequence[int], precision: Any, dtype: Any
) -> Array:
    _require_equal_sizes(name, a, b, a_axes, b_axes)
    contraction = Contraction.of(a, precision, dtype)
    return contraction.finish(contraction.product(a, b, (a_axes, b_axes), ((), ())))


@with_shortcuts
@with_out_sharding
def dot(
    a: Any, b: Any, *, precision: Any = None, preferred_element_type: Any = None, out_sharding: Any = None
) -> Array:
    """Multiply and sum the last axis of `a` with the second to last axis of `b`, or with its only one.

    For vectors and matrices this is `a @ b`. Leading axes do not broadcast, as they do in `matmul`.

    Args:
        a: An array. If it or `b` is a scalar, the two are just multiplied.
        b: Another array.
        precision: On recent NVIDIA GPUs float32 is multiplied as TF32 by default. "highest" keeps all its
            bits.
        preferred_element_type: The dtype of the result, such as float32 for bfloat16 operands.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array with the other axes of `a`, followed by the other axes of `b`.

    Example:
        >>> jnp.dot(jnp.array([1, 2, 3]), jnp.array([4, 5, 6]))
        Array(32, dtype=int32)
    """
    a, b = promote("dot", a, b)
    axes = ([a.ndim - 1], [max(b.ndim - 2, 0)]) if a.ndim and b.ndim else ([], [])
    return _summing("dot", a, b, *axes, precision, preferred_element_type)


def inner(a: Any, b: Any, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """Multiply and sum the last axes of `a` and `b`. The other axes of both stay. Scalars multiply."""
    a, b = promote("inner", a, b)
    axes = ([a.ndim - 1], [b.ndim - 1]) if a.ndim and b.ndim else ([], [])
    return _summing("inner", a, b, *axes, precision, preferred_element_type)


def vdot(a: Any, b: Any, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """`sum(conj(a) * b)` of the flattened arrays, as a scalar."""
    a, b = map(ravel, promote("vdot", a, b))
    return _summing("vdot", ops.conjugate(a), b, [0], [0], precision, preferred_element_type)


@with_shortcuts
def outer(a: Any, b: Any, out: None = None) -> Array:
    """Multiply every element of one array by every element of another.

    Args:
        a: An array, which is flattened.
        b: Another, likewise.
        out: Must be None, since arrays are immutable.

    Returns:
        The matrix of `a[i] * b[j]`.

    Example:
        >>> jnp.outer(jnp.array([1, 2]), jnp.array([1, 10, 100]))
        Array([[  1,  10, 100],
               [  2,  20, 200]], dtype=int32)
    """
    refuse_out("outer", out)
    a, b = promote("outer", a, b)
    return multiply(reshape(a, (a.size, 1)), reshape(b, (1, b.size)))


@with_out_sharding
def tensordot(
    a: Any,
    b: Any,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Multiply two arrays and sum over chosen pairs of their axes.

    Args:
        a: An array.
        b: Another array.
        axes: A pair `(axes of a, axes of b)`, or a number `n` for the last `n` axes of `a` and the first `n`
            of `b`.
        precision: On recent NVIDIA GPUs float32 is multiplied as TF32 by default. "highest" keeps all its
            bits.
        preferred_element_type: The dtype of the result, such as float32 for bfloat16 operands.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array with the other axes of `a`, followed by the other axes of `b`.

    Example:
        >>> jnp.tensordot(jnp.ones((2, 3, 4)), jnp.ones((3, 5)), axes=([1], [0])).shape
        (2, 4, 5)
    """
    a, b = promote("tensordot", a, b)
    if not is_sequence(axes):
        count = operator.index(axes)
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise TypeError(f"[tensordot] Shapes {a.shape} and {b.shape} do not both have {count} axes.")
        axes = range(a.ndim - count, a.ndim), range(count)
    if len(axes) != 2:
        raise TypeError(
            f"[tensordot] axes must be a count, or a pair of axes or of axis lists, but got {axes}."
        )
    a_axes, b_axes = (
        [normalize_axis(axis, x, "tensordot") for axis in (given if is_sequence(given) else [given])]
        for x, given in zip((a, b), axes)
    )
    return _summing("tensordot", a, b, a_axes, b_axes, precision, preferred_element_type)


def _stacked_product(
    name: str, a: Array, a_core: str, b: Array, b_core: str, contraction: Contraction
) -> Array:
    """Sum over "k" of the labelled last axes. The axes before them broadcast."""
    a_batch, b_batch = a.ndim - len(a_core), b.ndim - len(b_core)
    rank = len(common_shape(name, a.shape[:a_batch], b.shape[:b_batch]))
    terms = [Term(a, (*range(-a_batch, 0), *a_core)), Term(b, (*range(-b_batch, 0), *b_core))]
    return contraction.run(terms, (*range(-rank, 0), *(a_core + b_core).replace("k", "")), [(0, 1)])


@with_shortcuts
@with_out_sharding
def matmul(
    a: Any, b: Any, *, precision: Any = None, preferred_element_type: Any = None, out_sharding: Any = None
) -> Array:
    """`a @ b`: multiply the matrices in the last two axes. The axes before them broadcast.

    Args:
        a: An array of shape `(..., m, k)`, or a vector of size `k`.
        b: An array of shape `(..., k, n)`, or a vector of size `k`.
        precision: On recent NVIDIA GPUs float32 is multiplied as TF32 by default. "highest" keeps all its
            bits.
        preferred_element_type: The dtype of the result, such as float32 for bfloat16 operands.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of shape `(..., m, n)`, without the axis that a vector lacks.

    Example:
        >>> jnp.matmul(jnp.array([[1, 2], [3, 4]]), jnp.array([1, 10]))
        Array([21, 43], dtype=int32)
        >>> (jnp.ones((8, 2, 3)) @ jnp.ones((3, 5))).shape
        (8, 2, 5)
    """
    a, b = promote("matmul", a, b)
    require_rank("matmul", a, 1)
    require_rank("matmul", b, 1)
    axes = [a.ndim - 1], [max(b.ndim - 2, 0)]
    if b.ndim <= 2 or a.ndim == 1:
        return _summing("matmul", a, b, *axes, precision, preferred_element_type)
    _require_equal_sizes("matmul", a, b, *axes)
    return _stacked_product("matmul", a, "mk", b, "kn", Contraction.of(a, precision, preferred_element_type))


def vecdot(
    x1: Any, x2: Any, /, *, axis: int = -1, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """`sum(conj(x1) * x2)` along `axis`: the dot products of vectors. The other axes broadcast."""
    a, b = (moveaxis(x, normalize_axis(axis, x, "vecdot"), -1) for x in promote("vecdot", x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"[vecdot] Axis {axis} must have one size, but has {a.shape[-1]} and {b.shape[-1]}.")
    return _stacked_product(
        "vecdot", ops.conjugate(a), "k", b, "k", Contraction.of(a, precision, preferred_element_type)
    )

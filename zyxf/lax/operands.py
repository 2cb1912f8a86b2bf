"""Checks the arguments of lax functions, which neither promote dtypes nor broadcast ranks."""

import operator
from collections.abc import Iterable
from typing import Any

from zyxf.core.array import Array, is_array_like, not_an_array
from zyxf.core.source import warn_user
from zyxf.core.tracing import to_array
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, Shape, SymbolicDim, provably_lt
from zyxf.graph.dtypes import DType

ANY_KIND = "biufck0"
_KIND_NAMES = {
    "b": "bool",
    "i": "signed integer",
    "u": "unsigned integer",
    "f": "floating-point",
    "c": "complex",
}


def unwrapped(x: Any) -> Any:
    """The array that `x` stands for, if it has the method `__jax_array__`. Otherwise `x`."""
    convert = None if isinstance(x, type) else getattr(x, "__jax_array__", None)
    return x if convert is None else convert()


def as_operand(name: str, x: Any, kinds: str = ANY_KIND) -> Array:
    """`x` as an array whose dtype is of one of `kinds`."""
    if not isinstance(x, Array):
        if not is_array_like(x):
            raise TypeError(f"[{name}] {not_an_array(x)}")
        x = to_array(x)
    if dtypes.kind(x.dtype) not in kinds:
        accepted = " or ".join(_KIND_NAMES[kind] for kind in kinds if kind in _KIND_NAMES)
        raise TypeError(f"[{name}] The operand must be {accepted}, but got {x._type}. Use astype to convert.")
    return x


def of_one_dtype(name: str, xs: Iterable[Any], kinds: str = ANY_KIND) -> list[Array]:
    arrays = [as_operand(name, x, kinds) for x in xs]
    if any(array.dtype != arrays[0].dtype for array in arrays):
        raise TypeError(
            f"[{name}] Operands need one dtype, but got {', '.join(str(array._type) for array in arrays)}. "
            "Convert them with astype, or use zyxf.numpy, which promotes dtypes."
        )
    return arrays


def require_one_rank(name: str, x: Array, y: Array) -> None:
    if x.ndim != y.ndim and x.ndim and y.ndim:
        raise TypeError(
            f"[{name}] Operands need one rank unless one is a scalar, but got shapes {x.shape} and "
            f"{y.shape}. Add axes with expand_dims, or use zyxf.numpy, which broadcasts ranks."
        )


def require_one_shape(name: str, arrays: Iterable[Array]) -> None:
    shapes = [array.shape for array in arrays]
    if len(set(shapes)) > 1:
        raise TypeError(
            f"[{name}] Operands need one shape, but got {' and '.join(map(str, shapes))}. "
            "Broadcast them with zyxf.numpy.broadcast_arrays."
        )


def require_unset(name: str, **arguments: Any) -> None:
    """Refuse the arguments that JAX has and zyxf does not."""
    for argument, value in arguments.items():
        if value is not None:
            raise NotImplementedError(f"[{name}] {argument}={value!r} is not supported. Leave it out.")


def as_dim(name: str, size: Any) -> Dim:
    if isinstance(size, SymbolicDim):
        return size
    if not hasattr(size, "__index__"):
        raise TypeError(f"[{name}] Sizes and positions must be integers, but got {size!r}.")
    return operator.index(size)


def as_shape(name: str, sizes: Any) -> Shape:
    """A size or a sequence of sizes as a shape."""
    several = isinstance(sizes, Iterable) and getattr(sizes, "ndim", 1) > 0
    shape = tuple(as_dim(name, size) for size in (sizes if several else (sizes,)))
    if any(provably_lt(size, 0) for size in shape):
        raise TypeError(f"[{name}] No size may be negative, but got shape {shape}.")
    return shape


def requested_dtype(name: str, description: Any) -> DType:
    """The dtype that a user asked for. Warns if it has to narrow because `enable_x64` is off."""
    if description is None:
        raise ValueError(f"[{name}] The dtype cannot be None. Give one such as zyxf.numpy.float32.")
    dtype, full_width = dtypes.canonical(description), dtypes.as_dtype(description)
    if dtype != full_width and description is not int and description is not float:
        message = f"[{name}] {full_width} is narrowed to {dtype}. To keep it, set ZYXF_ENABLE_X64=1."
        warn_user(message)
    return dtype

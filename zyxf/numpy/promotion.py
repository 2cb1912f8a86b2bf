"""Turns arguments into arrays of one dtype."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array, is_array_like, type_of
from zyxf.core.source import warn_user
from zyxf.core.tracing import to_array
from zyxf.dtypes import described, promote_implicitly
from zyxf.dtypes import issubdtype as is_in_category
from zyxf.dtypes import result_type as common_dtype
from zyxf.graph import dtypes
from zyxf.graph.dtypes import DType
from zyxf.lax.operands import unwrapped
from zyxf.settings import enable_x64


def as_array(name: str, x: Any) -> Array:
    """An argument of the function `name` as an array. Lists are refused, as they hide copies."""
    return x if isinstance(x, Array) else to_array(_array_like(name, x))


def _array_like(name: str, x: Any) -> Any:
    if not is_array_like(x) and not is_array_like(x := unwrapped(x)):
        remedy = " Convert it with zyxf.numpy.array." if isinstance(x, list | tuple) else ""
        raise TypeError(
            f"[{name}] Expected an array or a number, but got {type(x).__name__}: {x!r:.80}.{remedy}"
        )
    return x


def common_type(name: str, *xs: Any) -> tuple[DType, bool]:
    """The dtype that arrays and numbers promote to, and whether it is weak."""
    return promote_implicitly(
        name, *[(x._type if isinstance(x, Array) else type_of(_array_like(name, x)))[1:] for x in xs]
    )


def convert(name: str, x: Any, dtype: DType, weak: bool = False) -> Array:
    """Like `ops.convert`, but a Python integer must fit either `dtype` or the default integer."""
    if type(x) is int and abs(x) >= 2**31 and dtypes.is_integer(dtype):
        limits = map(dtypes.extremes, (dtype, default_int()))
        if not any(least <= x <= greatest for least, greatest in limits):
            raise OverflowError(
                f"[{name}] The Python integer {x} does not fit in {dtype}. Use a wider dtype."
            )
    return (
        ops.cast(x, dtype, weak) if isinstance(x, Array) else ops.convert(_array_like(name, x), dtype, weak)
    )


def promote(name: str, *xs: Any) -> list[Array]:
    """Arrays and numbers as arrays of their common dtype."""
    dtype, weak = common_type(name, *xs)
    return [convert(name, x, dtype, weak) for x in xs]


def promote_numeric(name: str, *xs: Any) -> list[Array]:
    """Like `promote`, but bool becomes int32."""
    dtype, weak = common_type(name, *xs)
    return [convert(name, x, dtypes.INT32 if dtype == dtypes.BOOL else dtype, weak) for x in xs]


def promote_inexact(name: str, *xs: Any) -> list[Array]:
    """Like `promote`, but bool and integers become floating-point."""
    dtype, weak = common_type(name, *xs)
    return [convert(name, x, inexact_dtype(dtype), weak) for x in xs]


def promote_for_formula(name: str, *xs: Any) -> list[Array]:
    """Like `promote_inexact`, but weak only if the first is a scalar, as in JAX's formulas."""
    arrays = promote_inexact(name, *xs)
    return [ops.cast(x, x.dtype) for x in arrays] if arrays[0].ndim else arrays


def inexact_dtype(dtype: DType) -> DType:
    if dtypes.kind(dtype) not in "biu":
        return dtype
    return dtypes.FLOAT64 if dtype.itemsize == 8 else dtypes.FLOAT32


def default_int() -> DType:
    return dtypes.canonical(dtypes.INT64)


def default_float() -> DType:
    return dtypes.canonical(dtypes.FLOAT64)


def dtype_or(requested: Any, default: DType) -> DType:
    """The dtype that an optional `dtype` argument asks for. Warns if it has to be narrowed."""
    if requested is None:
        return default
    dtype = dtypes.canonical(requested)
    if not any(requested is weak for weak in (int, float, complex)) and dtype != (
        wide := dtypes.as_dtype(requested)
    ):
        remedy = 'Set zyxf.config.update("jax_enable_x64", True) to keep 64 bits.'
        warn_user(f"The requested dtype {wide} is narrowed to {dtype}. {remedy}")
    return dtype


def result_type(*args: Any) -> Any:
    """The dtype that an operation on these arrays, numbers and dtypes computes in."""
    return common_dtype(*args)


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether `arg1` is the dtype `arg2`, or in that category. Unlike in NumPy, bfloat16 is `floating`."""
    return is_in_category(arg1, arg2)


def promote_types(a: Any, b: Any) -> Any:
    """The least dtype that two dtypes promote to. 64 bits are not narrowed, even without `enable_x64`."""
    if all(dtypes.real_part(described(x)[0]).itemsize < 8 for x in (a, b)):
        return result_type(a, b)
    with enable_x64():
        return result_type(a, b)

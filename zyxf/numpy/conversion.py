"""Makes arrays from other objects and other dtypes, and describes array-like objects."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from zyxf import lax
from zyxf.core import dlpack_import, ops
from zyxf.core.array import Array, from_numpy, is_array_like
from zyxf.core.placement import place, with_out_sharding
from zyxf.core.shortcuts import with_shortcuts
from zyxf.core.tracing import to_array
from zyxf.graph import dtypes
from zyxf.graph.dims import SymbolicDim, product
from zyxf.graph.dtypes import DType
from zyxf.lax.axes import normalize_axes
from zyxf.lax.operands import unwrapped
from zyxf.numpy.arguments import on_device
from zyxf.numpy.joining import stack
from zyxf.numpy.promotion import as_array, common_type, default_float, dtype_or
from zyxf.runtime.interface.device import Device

_FAMILIAR = (Array, np.ndarray, list, float, int)


def _leaves(nest: Any) -> Iterator[Any]:
    for item in nest:
        if isinstance(item, list | tuple):
            yield from _leaves(item)
        else:
            yield item


def _to_numpy(source: Any) -> np.ndarray:
    if source is None:
        raise ValueError("[array] None is not a number. Use zyxf.numpy.nan for a missing value.")
    contents = np.asarray(source)
    if contents.dtype.kind in "OSU":
        raise TypeError(f"[array] Expected numbers, or lists of them, but got {source!r:.80}.")
    return contents


def _from_host(source: Any, dtype: DType) -> Array:
    if dtype is dtypes.KEY:
        raise TypeError("[array] Numbers do not convert to random keys. Use zyxf.random.wrap_key_data.")
    with np.errstate(all="ignore"):
        return from_numpy(np.asarray(source, dtypes.storage(dtype)))


def _from_nest(nest: Any, dtype: DType | None) -> Array:
    # Python numbers of one type promote alike, so one of each is enough.
    samples = {type(x) if isinstance(x, int | float | complex) else id(x): x for x in _leaves(nest)}.values()
    leaves = [x if is_array_like(x) else _to_numpy(x) for x in map(unwrapped, samples)]
    if dtype is None:
        dtype = common_type("array", *leaves)[0] if leaves else default_float()
    if any(isinstance(x, Array | SymbolicDim) or hasattr(x, "__jax_array__") for x in samples):
        return stack([_from_object(unwrapped(item), dtype) for item in nest])
    return _from_host(nest, dtype)


def _from_object(source: Any, dtype: DType | None) -> Array:
    if isinstance(source, list | tuple):
        return _from_nest(source, dtype)
    if isinstance(source, Array | SymbolicDim):
        return to_array(source) if dtype is None else ops.convert(source, dtype)
    if not is_array_like(source):
        source = _to_numpy(source)
    return to_array(source) if dtype is None else _from_host(source, dtype)


@with_out_sharding
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    device: Device | None = None,
    out_sharding: Any = None,
) -> Array:
    """Make an array from numbers, nested lists, or an array of zyxf's or another library's.

    Args:
        object: The contents. A NumPy array is always copied.
        dtype: By default that of the contents, with 64 bits narrowed to 32 unless `enable_x64` is on.
        copy: If true, the result outlives the donation or deletion of `object`.
        order: Only "K" or None, since the compiler chooses layouts.
        ndmin: The least rank. Axes of size 1 are added in front to reach it.
        device: The device to commit the result to.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An `Array`.

    Example:
        >>> jnp.array([[1, 2], [3, 4]])
        Array([[1, 2],
               [3, 4]], dtype=int32)
        >>> jnp.array(np.ones(2))
        Array([1., 1.], dtype=float32)
    """
    if order not in (None, "K"):
        raise NotImplementedError(
            f"[array] The compiler chooses layouts, so order={order!r} is not supported."
        )
    object = unwrapped(object)
    if not isinstance(object, _FAMILIAR) and dlpack_import.is_on_cuda(object):
        object, copy = dlpack_import.from_cuda(object, copy), None
    result = _from_object(object, None if dtype is None else dtype_or(dtype, default_float()))
    if ndmin > result.ndim:
        result = ops.reshape(result, (1,) * (ndmin - result.ndim) + result.shape)
    # A copy shares memory, but outlives the donation or deletion of its source.
    return place(result, device) if copy and result is object else on_device(result, device)


@with_out_sharding
def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Device | None = None,
    out_sharding: Any = None,
) -> Array:
    """Convert a value to an array. An `Array` that needs no conversion is returned as it is.

    Args:
        a: A number, nested lists, or an array of zyxf's or another library's.
        dtype: By default that of the contents, with 64 bits narrowed to 32 unless `enable_x64` is on.
        order: Only "K" or None, since the compiler chooses layouts.
        copy: True always gives a new array. False raises for a list or a NumPy array, which must be copied.
        device: The device to commit the result to.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An `Array`.

    Example:
        >>> x = jnp.asarray([1.0, 2.0])
        >>> jnp.asarray(x) is x
        True
    """
    if copy is False and not (isinstance(unwrapped(a), Array) or dlpack_import.is_on_cuda(a)):
        raise ValueError(f"[asarray] Converting a {type(a).__name__} needs a copy. Leave out copy=False.")
    return array(a, dtype, copy=copy, order=order, device=device)


def from_dlpack(x: Any, /, *, device: Device | None = None, copy: bool | None = None) -> Array:
    """Import another library's array through DLPack, sharing its memory where possible.

    That memory must not be written to while the result is in use. `copy=True` asks for a copy instead.
    """
    return dlpack_import.from_dlpack(x, device, copy)


def copy(a: Any, order: str | None = None) -> Array:
    """An equal array that outlives the donation or deletion of `a`."""
    return array(as_array("copy", a), order=order)


@with_shortcuts
def astype(x: Any, dtype: Any, /, *, copy: bool = False, device: Device | None = None) -> Array:
    """Convert the elements to another dtype.

    Args:
        x: The array.
        dtype: The new dtype. Floats that become integers are rounded towards zero and saturate, and NaN
            becomes 0.
        copy: If true, the result is a new array even if `x` has that dtype already.
        device: The device to commit the result to.

    Returns:
        An array of the same shape.

    Example:
        >>> jnp.astype(jnp.array([1.9, -1.9, 300.0]), jnp.int8)
        Array([  1,  -1, 127], dtype=int8)
    """
    result = ops.cast(as_array("astype", x), dtype_or(dtype, default_float()))
    return place(result, device) if copy and result is x else on_device(result, device)


def view(x: Array, dtype: Any = None, type: None = None) -> Array:
    """Reinterpret the array's bytes as `dtype`. The last axis grows or shrinks to hold them."""
    if isinstance(dtype, int | tuple):
        raise TypeError("[view] It reads the bytes as another dtype. For another shape, use reshape.")
    if type is not None:
        raise NotImplementedError("[view] There is one class of array, so `type` is not supported.")
    target = dtype_or(dtype, x.dtype)
    if target == x.dtype:
        return x
    if target == dtypes.BOOL:
        return ops.cast(view(x, dtypes.UINT8), target)
    if x.dtype == dtypes.BOOL:
        return view(ops.cast(x, dtypes.UINT8), target)
    old, new = dtypes.bits(x.dtype), dtypes.bits(target)
    is_complex = dtypes.is_complex(x.dtype) or dtypes.is_complex(target)
    if new == old and not is_complex:
        return ops.bitcast(x, target)
    if new == old and not x.ndim:
        return ops.reshape(view(ops.reshape(x, (1,)), target), ())
    if not x.ndim or x.shape[-1] * old % new != 0:
        raise ValueError(f"[view] The last axis of {x._type} must hold a whole number of {target} values.")
    if dtypes.is_complex(x.dtype):
        pairs = stack([ops.real(x), ops.imag(x)], -1)
        return view(ops.reshape(pairs, (*x.shape[:-1], 2 * x.shape[-1])), target)
    if is_complex:
        parts = view(x, dtypes.real_part(target))
        return ops.complex(*(ops.slice_axis(parts, x.ndim - 1, at, parts.shape[-1] // 2, 2) for at in (0, 1)))
    shape = (*x.shape[:-1], x.shape[-1] * old // new)
    if new > old:
        x = ops.reshape(x, (*shape, new // old))
    return ops.reshape(lax.bitcast_convert_type(x, target), shape)


def shape(a: Any) -> tuple[Any, ...]:
    """The size of each axis of an array, a number or nested lists, as a tuple."""
    a = unwrapped(a)
    return a.shape if hasattr(a, "shape") else np.shape(a)


def ndim(a: Any) -> int:
    """The number of axes of an array, a number or nested lists."""
    return len(shape(a))


def size(a: Any, axis: Any = None) -> Any:
    """The number of elements, in all or along the given axes."""
    sizes = shape(a)
    return product(sizes[position] for position in normalize_axes(axis, sizes, "size"))


def isscalar(element: Any) -> bool:
    """Whether `element` is a number or an array of rank 0."""
    element = unwrapped(element)
    return element.ndim == 0 if isinstance(element, Array | np.ndarray) else np.isscalar(element)


def iscomplexobj(x: Any) -> bool:
    """Whether `x` has a complex dtype, whatever its values."""
    x = unwrapped(x)
    return dtypes.is_complex(x.dtype) if isinstance(x, Array) else bool(np.iscomplexobj(x))


def isrealobj(x: Any) -> bool:
    """Whether `x` has a dtype that is not complex, whatever its values."""
    return not iscomplexobj(x)

"""`Array`, and the concrete arrays that hold data."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zyxf import errors
from zyxf.core import uses
from zyxf.core.avals import ShapedArray, aval_of
from zyxf.core.layouts import Format, by_rows
from zyxf.core.shardings import Index, Sharding, is_spread, whole_on
from zyxf.core.source import user_line
from zyxf.core.uses import Use
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, SymbolicDim
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import SourceLine
from zyxf.graph.types import ArrayType
from zyxf.runtime.discovery import default_device
from zyxf.runtime.interface.device import Buffer, Device
from zyxf.runtime.process.aligned import private_copy


# `zyxf.numpy.methods` attaches its operators and NumPy methods.
class Array:
    """An immutable n-dimensional array. It is concrete, or within a transform it may be traced.

    Make one with `zyxf.numpy.array` or the like. It has NumPy's operators and methods. Instead of assigning
    to elements, use `x.at[index].set(value)`, which returns a new array.

    Example:
        >>> x = jnp.arange(3)
        >>> isinstance(x, zyxf.Array), x.shape
        (True, (3,))
        >>> x.at[0].set(7) * 2
        Array([14,  2,  4], dtype=int32)
    """

    __slots__ = ("__weakref__", "_sharding", "_type")
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]
    _type: ArrayType
    # Set only if it was given one, so that other arrays cost no more to make. See `given_sharding`.
    _sharding: Sharding

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("Array cannot be made directly. Use zyxf.numpy.array or zyxf.numpy.zeros.")

    @property
    def aval(self) -> ShapedArray:
        """Its shape and dtype, as `typeof` gives them."""
        return aval_of(self._type, given_sharding(self))

    @property
    def shape(self) -> tuple[Any, ...]:
        """The size of each axis."""
        return self._type.shape

    @property
    def dtype(self) -> Any:
        """The type of the elements."""
        return self._type.dtype

    @property
    def weak_type(self) -> bool:
        """Whether it promotes as a Python number does, by taking the dtype of the other operand."""
        return self._type.weak_type

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._type.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return self._type.size

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self._type.dtype.itemsize

    @property
    def nbytes(self) -> Dim:
        """The bytes in all the elements."""
        return self._type.nbytes

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object: the array has rank 0.")
        return self.shape[0]

    def _contents(self, use: Use) -> np.ndarray:
        """The contents, in their storage format. If they are unknown, raises the error of `use`."""
        raise NotImplementedError

    def _numbers(self, use: Use) -> np.ndarray:
        if self.dtype is dtypes.KEY:
            raise TypeError(f"{use.name} does not take random keys. Use zyxf.random.key_data for their bits.")
        contents = self._contents(use)
        return np.zeros(self.shape, dtypes.FLOAT0) if self.dtype is dtypes.FLOAT0 else contents

    def _scalar(self, use: Use) -> Any:
        if self.shape:
            raise TypeError(
                f"{use.name} needs an array of rank 0, but got shape {self.shape}. Index it first."
            )
        return self._numbers(use).item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        contents = self._numbers(uses.NUMPY_BY_KIND.get(dtypes.kind(self.dtype), uses.NUMPY)).view()
        contents.flags.writeable = False
        return np.array(contents, dtype, copy=copy)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"The truth value of an array of shape {self.shape} is ambiguous. Use .any() or .all()."
            )
        return bool(self._numbers(uses.CONDITION).item())

    def __int__(self) -> int:
        return int(self._scalar(uses.INT))

    def __float__(self) -> float:
        return float(self._scalar(uses.FLOAT))

    def __complex__(self) -> complex:
        return complex(self._scalar(uses.COMPLEX))

    def __index__(self) -> int:
        if not dtypes.is_integer(self.dtype):
            raise TypeError(f"Only an integer array can be used as a Python integer, but got {self._type}.")
        return int(self._scalar(uses.INDEX))

    def __format__(self, specification: str) -> str:
        if not specification:
            return str(self)
        if self.shape:
            raise TypeError(
                f"The format {specification!r} is for one number, but the array has shape {self.shape}. "
                "Reduce or index it, or set the digits with numpy.printoptions."
            )
        return format(self._scalar(uses.FORMAT), specification)

    def item(self, *index: Any) -> Any:
        """One element as a Python number: the only one, or that at `index`. The array must be concrete."""
        return self._numbers(uses.ITEM).item(*index)

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers. The array must be concrete."""
        return self._numbers(uses.TOLIST).tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """The raw bytes of the elements, by rows, or by columns if `order` is "F". It must be concrete."""
        return self._numbers(uses.TOBYTES).tobytes(order)

    def devices(self) -> set[Device]:
        """The set of the devices that hold the array. A traced array raises."""
        raise errors.ConcretizationTypeError(f"A traced {self._type} is on no device, so has no devices().")

    @property
    def sharding(self) -> Sharding:
        """The one that it was given, or else that it is whole on its device. A traced array raises."""
        raise AttributeError(f"A traced {self._type} has no sharding. Use zyxf.typeof(x).sharding.")

    def block_until_ready(self) -> Array:
        """Wait until the contents have been computed, and return the array."""
        return self

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Array: ...
        def __iter__(self) -> Iterator[Array]: ...
        def __neg__(self) -> Array: ...
        def __add__(self, other: Any) -> Array: ...
        def __eq__(self, other: Any) -> Array: ...  # type: ignore[override]
        def __ne__(self, other: Any) -> Array: ...  # type: ignore[override]

        __pos__ = __abs__ = __invert__ = __neg__
        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __add__
        __matmul__ = __rmatmul__ = __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __add__
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __lt__ = __le__ = __gt__ = __ge__ = __add__


def given_sharding(x: object) -> Sharding | None:
    """The sharding that `device_put` or a constraint gave an array, as it was spelled."""
    return getattr(x, "_sharding", None) if isinstance(x, Array) else None


class Shard(NamedTuple):
    """One device's part of an array."""

    device: Device
    index: Index  # type: ignore[assignment]
    replica_id: int
    data: Array


# Tells which of two arrays was made first.
next_serial = itertools.count().__next__


class ConcreteArray(Array):
    """An array with contents: on the host, on a device, or both.

    One that was placed on a device by name is `committed` to it. Others move to where they are needed.
    """

    __slots__ = ("_buffer", "_deleted_at", "_host", "_serial", "committed")
    # The name of its format, if it is quantised.
    _packing: str | None = None

    def __init__(
        self,
        type: ArrayType,
        host: np.ndarray | None,
        buffer: Buffer | None = None,
        committed: Device | None = None,
    ) -> None:
        self._type = type
        self._host = host
        self._buffer = buffer
        self.committed = committed
        self._deleted_at: str | None = None
        self._serial = next_serial()

    @property
    def device(self) -> Device:
        return self.committed or (self._buffer.device if self._buffer else default_device())

    def devices(self) -> set[Device]:
        return {self.device}

    @property
    def sharding(self) -> Sharding:
        return given_sharding(self) or whole_on(self.device, self.ndim, self.committed is not None)

    is_fully_addressable = is_fully_replicated = True

    @property
    def format(self) -> Format:
        return Format(by_rows(self.ndim), self.sharding)

    @property
    def addressable_shards(self) -> list[Shard]:
        if self.committed is None and is_spread(sharding := self.sharding):
            # Under `set_mesh` it counts as being on every device, and is copied to them as it is needed.
            return self.to_device(sharding).addressable_shards
        return [Shard(self.device, (slice(None),) * self.ndim, 0, self)]

    global_shards = addressable_shards

    def addressable_data(self, index: int) -> Array:
        return self.addressable_shards[index].data

    def copy_to_host_async(self) -> None:
        """A hint that it will be read. zyxf copies it then, so that no second copy is held meanwhile."""
        if self.is_deleted():
            self._live_buffer()

    def on_device_size_in_bytes(self) -> Dim:
        return self.nbytes

    def _read(self) -> np.ndarray:
        """The contents on the host, in their storage format. They must not be written to."""
        if self._host is not None:
            return self._host
        buffer = self._live_buffer()
        contents = buffer.read(self.shape, dtypes.storage(self.dtype))
        if buffer.device.shares_host_memory:
            self._host = contents
        return contents

    def _buffer_on(self, device: Device) -> Buffer:
        buffer = self._buffer
        if buffer is None or buffer.device is not device:
            buffer = self._buffer = device.upload(self._read())
            # Scalars stay on the host too, where a trace can take them as literals.
            if self.shape:
                self._host = None
        return buffer

    def _live_buffer(self) -> Buffer:
        if self._buffer is None:
            raise RuntimeError(f"This array ({self._type}) has been deleted: {self._deleted_at}")
        return self._buffer

    def _contents(self, use: Use) -> np.ndarray:
        return self._read()

    def block_until_ready(self) -> Array:
        if self._host is None:
            (buffer := self._live_buffer()).wait()
            buffer.is_written = _always
        return self

    def is_ready(self) -> bool:
        """Whether the contents have been computed, with all that was started before this was first asked."""
        if self._host is not None:
            return True
        if not hasattr(buffer := self._live_buffer(), "is_written"):
            buffer.is_written = buffer.device.mark()
        return buffer.is_written()

    def clone(self) -> Array:
        """A copy, which outlives this array's deletion or donation."""
        return self.copy()

    def delete(self) -> None:
        """Free the contents now. Any later use raises."""
        self._discard(f"delete() was called on it at {user_line()}.")

    def _discard(self, why: str) -> None:
        self._host = self._buffer = None
        self._deleted_at = why

    def is_deleted(self) -> bool:
        return self._deleted_at is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._read(), self.dtype, self.weak_type)

    def __str__(self) -> str:
        return repr(self) if self.dtype is dtypes.KEY or self.is_deleted() else str(np.asarray(self))

    def __format__(self, specification: str) -> str:
        # As in NumPy, a scalar is formatted as the Python number that it equals.
        if specification or self.shape or self.dtype is dtypes.KEY or self.is_deleted():
            return super().__format__(specification)
        return format(self.item())

    def __repr__(self) -> str:
        if self.is_deleted():
            return f"Array({self._type}, deleted)"
        if self.dtype is dtypes.KEY:
            words = np.stack(np.divmod(self._read(), np.uint64(2**32)), -1)
            return f"Array({self.shape}, dtype={self.dtype}) overlaying:\n{words}"
        text = np.array2string(np.asarray(self), separator=", ", prefix="Array(", suffix=",")
        text += f", shape={self.shape}" if self.size == 0 else ""
        details = f"dtype={self.dtype}{', weak_type=True' * self.weak_type})"
        return f"Array({text}, {details}"


def mark_donated(arrays: list[ConcreteArray], line: SourceLine | None) -> None:
    why = (
        f"it was donated to a jitted function at {line}. Use that function's result "
        "instead, pass it a copy, or leave the argument out of donate_argnums."
    )
    for array in arrays:
        array._discard(why)


def _unpickle(contents: np.ndarray, dtype: DType, weak: bool) -> Array:
    # With out-of-band buffers, `contents` is the caller's memory.
    own = private_copy(contents, contents.dtype)
    return ConcreteArray(ArrayType(contents.shape, dtypes.as_dtype(dtype), weak), own)


def scalar(value: Any, dtype: DType, weak: bool = False) -> Array:
    """A Python or NumPy number as an array of rank 0. Integers wrap around into `dtype`."""
    storage = dtypes.storage(dtype)
    if type(value) is int and dtypes.is_integer(storage):
        contents = np.asarray(value % 2**64, np.uint64).astype(storage)
    elif type(value) is float and storage is dtypes.FLOAT32 and 1e-30 < abs(value) < 1e30:
        contents = np.array(value, storage)
    else:
        with np.errstate(all="ignore"):
            contents = np.asarray(value).astype(storage)
    return ConcreteArray(ArrayType((), dtype, weak), contents)


def from_numpy(contents: np.ndarray | np.generic) -> Array:
    """A copy of a NumPy array, narrowed to 32 bits unless `enable_x64` is on."""
    dtype = dtypes.canonical(
        contents.dtype.newbyteorder("=") if contents.dtype.kind in "iufc" else contents.dtype
    )
    if dtype is dtypes.FLOAT0:
        return ConcreteArray(ArrayType(contents.shape, dtype), np.zeros(contents.shape, bool))
    with np.errstate(all="ignore"):
        return ConcreteArray(ArrayType(contents.shape, dtype), private_copy(contents, dtypes.storage(dtype)))


def _always() -> bool:
    return True


def is_array_like(x: object) -> bool:
    """Whether `x` is an array or a number. Lists are not."""
    return isinstance(x, Array | np.ndarray | np.generic | int | float | complex | SymbolicDim)


def python_scalar_type(x: complex) -> ArrayType:
    if isinstance(x, bool):
        return ArrayType((), dtypes.BOOL)
    inexact = dtypes.COMPLEX128 if isinstance(x, complex) else dtypes.FLOAT64
    return ArrayType((), dtypes.canonical(dtypes.INT64 if isinstance(x, int) else inexact), True)


def type_of(x: Any) -> ArrayType:
    """The type that `x` has, or would have as an array."""
    if isinstance(x, Array):
        return x._type
    if isinstance(x, np.ndarray | np.generic):
        return ArrayType(x.shape, dtypes.canonical(x.dtype))
    if isinstance(x, int | float | complex):
        return python_scalar_type(x)
    if isinstance(x, SymbolicDim):
        return python_scalar_type(0)
    raise not_an_array(x)


def not_an_array(x: object) -> TypeError:
    remedy = " Convert it with zyxf.numpy.array." if isinstance(x, list | tuple) else ""
    return TypeError(f"Expected an array or a number, but got {type(x).__name__}: {x!r:.80}.{remedy}")

"""The primitives that make, convert and move arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, Shape, product, provably_le, provably_lt
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Primitive
from zyxf.graph.types import ArrayType, without_axes


@dataclass(frozen=True)
class Literal:
    """A scalar, held as bytes so that 0 and -0 differ and NaN equals itself."""

    bits: bytes
    dtype: DType

    @staticmethod
    def of(value: Any, dtype: DType) -> "Literal":
        return Literal(np.asarray(value, dtypes.storage(dtype)).tobytes(), dtype)

    @property
    def value(self) -> np.ndarray:
        return np.frombuffer(self.bits, dtypes.storage(self.dtype)).reshape(())

    def __repr__(self) -> str:
        return str(self.value)


class ConstantParams(TypedDict):
    literal: Literal
    weak: bool


class Constant(Primitive[ConstantParams]):
    def infer(self, *, literal: Literal, weak: bool) -> ArrayType:
        return ArrayType((), literal.dtype, weak)

    def evaluate(self, *, literal: Literal, weak: bool) -> np.ndarray:
        return literal.value


class DimensionParams(TypedDict):
    dim: Dim
    dtype: DType


class Dimension(Primitive[DimensionParams]):
    """A symbolic dimension as a weak integer."""

    def infer(self, *, dim: Dim, dtype: DType) -> ArrayType:
        return ArrayType((), dtype, True)

    def evaluate(self, *, dim: int, dtype: np.dtype) -> np.ndarray:
        return np.asarray(dim, dtype)


def most_positions(dtype: DType) -> int | None:
    """The longest axis that a 32-bit dtype may count along. Narrower ones wrap around, as in JAX."""
    return 2**31 - 1 if dtype == dtypes.INT32 else 2**32 if dtype == dtypes.UINT32 else None


def require_countable(name: str, size: Dim, dtype: DType) -> None:
    if isinstance(size, int) and size > (most_positions(dtype) or size):
        raise OverflowError(
            f"[{name}] Positions along an axis of {size:,} elements do not fit in the 32 bits of {dtype}. "
            "Reshape it into shorter axes, or turn on enable_x64 if this function then counts in int64."
        )


class IotaParams(TypedDict):
    size: Dim
    dtype: DType


class Iota(Primitive[IotaParams]):
    """0, 1, ..., size - 1."""

    def infer(self, *, size: Dim, dtype: DType) -> ArrayType:
        result = ArrayType((size,), dtype)
        self.require(dtypes.is_integer(dtype), "The dtype must be an integer", result)
        require_countable(self.name, size, dtype)
        return result

    def evaluate(self, *, size: int, dtype: np.dtype) -> np.ndarray:
        return np.arange(size).astype(dtype)


class CastParams(TypedDict):
    dtype: DType
    weak: bool


class Cast(Primitive[CastParams]):
    """Convert values. To an integer it saturates, and NaN becomes 0. A real dtype drops an imaginary part."""

    def infer(self, x: ArrayType, *, dtype: DType, weak: bool) -> ArrayType:
        numeric = x.dtype in dtypes.NUMERIC and dtype in dtypes.NUMERIC
        self.require(numeric or x.dtype == dtype, f"There is no conversion to {dtype}", x)
        return ArrayType(x.shape, dtype, weak)

    def evaluate(self, x: np.ndarray, *, dtype: DType, weak: bool) -> np.ndarray:
        target = dtypes.storage(dtype)
        if x.dtype == target:
            return x
        if x.dtype.kind == "c" and target.kind not in "cb":
            x = x.real
        x = x.astype(dtypes.arithmetic(x.dtype), copy=False)
        if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype):
            least, greatest = dtypes.extremes(dtype)
            if x.size and float(least) <= x.min() and x.max() < float(greatest + 1):
                return x.astype(dtypes.arithmetic(dtype)).astype(target, copy=False)
            too_large = x >= float(greatest + 1)
            inside = np.where(too_large | np.isnan(x), 0, np.maximum(x, float(least)))
            wide = dtypes.arithmetic(dtype)
            return np.where(too_large, wide.type(greatest), inside.astype(wide)).astype(target, copy=False)
        return x.astype(dtypes.arithmetic(dtype)).astype(target, copy=False)


class BitcastParams(TypedDict):
    dtype: DType


class Bitcast(Primitive[BitcastParams]):
    """Read the same bits as another dtype of the same width."""

    def infer(self, x: ArrayType, *, dtype: DType) -> ArrayType:
        self.require(dtypes.bits(x.dtype) == dtypes.bits(dtype), f"The operand must be as wide as {dtype}", x)
        self.require(dtypes.BOOL not in (x.dtype, dtype), "bool has no defined bits (use astype)", x)
        is_complex = dtypes.is_complex(x.dtype) or dtypes.is_complex(dtype)
        self.require(not is_complex, "Complex numbers have no single word (use their parts)", x)
        return ArrayType(x.shape, dtype)

    def evaluate(self, x: np.ndarray, *, dtype: DType) -> np.ndarray:
        return x.view(dtypes.storage(dtype))


class ReshapeParams(TypedDict):
    shape: Shape


class Reshape(Primitive[ReshapeParams]):
    def infer(self, x: ArrayType, *, shape: Shape) -> ArrayType:
        if product(shape) != x.size or any(provably_lt(dim, 0) for dim in shape):
            raise TypeError(
                f"[reshape] Shape {x.shape} has {x.size} elements, so it cannot become shape {shape}. "
                "Give sizes with the same product, or -1 for one of them."
            )
        return x.with_shape(shape)

    def evaluate(self, x: np.ndarray, *, shape: tuple[int, ...]) -> np.ndarray:
        return x.reshape(shape)


class TransposeParams(TypedDict):
    permutation: tuple[int, ...]


class Transpose(Primitive[TransposeParams]):
    def infer(self, x: ArrayType, *, permutation: tuple[int, ...]) -> ArrayType:
        self.require(sorted(permutation) == [*range(x.ndim)], f"{permutation} must name each axis once", x)
        return x.with_shape(tuple(x.shape[axis] for axis in permutation))

    def evaluate(self, x: np.ndarray, *, permutation: tuple[int, ...]) -> np.ndarray:
        return x.transpose(permutation)


class BroadcastParams(TypedDict):
    shape: Shape
    axes: tuple[int, ...]


class Broadcast(Primitive[BroadcastParams]):
    """Repeat the operand to fill `shape`. Its axes become `axes`, which increase."""

    def infer(self, x: ArrayType, *, shape: Shape, axes: tuple[int, ...]) -> ArrayType:
        fits = (
            len(axes) == x.ndim
            and all(a < b for a, b in zip((-1, *axes), (*axes, len(shape))))
            and all(dim == 1 or dim == shape[axis] for dim, axis in zip(x.shape, axes))
            and not any(provably_lt(dim, 0) for dim in shape)
        )
        if not fits:
            raise ValueError(
                f"[broadcast] Shape {x.shape} cannot be broadcast to {shape}. "
                "Each size must be 1 or equal to the one that it becomes, and none may be negative."
            )
        return x.with_shape(shape)

    def evaluate(self, x: np.ndarray, *, shape: tuple[int, ...], axes: tuple[int, ...]) -> np.ndarray:
        sizes = dict(zip(axes, x.shape))
        return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


class SliceParams(TypedDict):
    starts: Shape
    shape: Shape
    strides: tuple[int, ...]


class Slice(Primitive[SliceParams]):
    """Along each axis, `shape` elements from `starts`, `strides` apart."""

    def infer(self, x: ArrayType, *, starts: Shape, shape: Shape, strides: tuple[int, ...]) -> ArrayType:
        self.require(len(starts) == len(shape) == len(strides) == x.ndim, "Give one range per axis", x)
        for dim, start, size, stride in zip(x.shape, starts, shape, strides):
            outside = size != 0 and provably_le(dim, start + (size - 1) * stride)
            if outside or stride < 1 or provably_lt(start, 0) or provably_lt(size, 0):
                self.require(False, f"{size} elements from {start}, {stride} apart, do not fit in {dim}", x)
        return x.with_shape(shape)

    def evaluate(self, x: np.ndarray, *, starts: Any, shape: Any, strides: Any) -> np.ndarray:
        return x[_ranges(starts, shape, strides)]


class Pad(Primitive[SliceParams]):
    """The inverse of a slice: the operand lands at `starts`, `strides` apart, in an array of `fill`."""

    def infer(
        self, x: ArrayType, fill: ArrayType, *, starts: Shape, shape: Shape, strides: tuple[int, ...]
    ) -> ArrayType:
        self.require(fill.shape == () and fill.dtype == x.dtype, "The fill must be a like scalar", x, fill)
        result = ArrayType(shape, x.dtype, x.weak_type and fill.weak_type)
        SLICE.infer(result, starts=starts, shape=x.shape, strides=strides)
        return result

    def evaluate(self, x: np.ndarray, fill: np.ndarray, *, starts: Any, shape: Any, strides: Any) -> Any:
        result = np.full(shape, fill, x.dtype)
        result[_ranges(starts, x.shape, strides)] = x
        return result


def _ranges(starts: Any, shape: Any, strides: Any) -> tuple[slice, ...]:
    return tuple(slice(start, start + size * step, step) for start, size, step in zip(starts, shape, strides))


class WindowsParams(TypedDict):
    shape: Shape
    axes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]


class Windows(Primitive[WindowsParams]):
    """A strided slice whose elements are windows, each of which has a trailing axis for each of `axes`.

    Along such an axis, position `w` of window `o` is the operand's `o * stride + w * dilation`.
    """

    def infer(self, x: ArrayType, *, shape: Shape, axes: Any, strides: Any, dilations: Any) -> ArrayType:
        require_axes(self, x, axes)
        self.require(len(shape) - x.ndim == len(axes) == len(dilations), "Give one size per window axis", x)
        self.require(all(dilation >= 1 for dilation in dilations), "Dilations must be positive", x)
        reach = {axis: (size - 1) * step for axis, size, step in zip(axes, shape[x.ndim :], dilations)}
        last_taps = tuple(reach.get(axis, 0) for axis in range(x.ndim))
        SLICE.infer(x, starts=last_taps, shape=shape[: x.ndim], strides=strides)
        return x.with_shape(shape)

    def evaluate(self, x: np.ndarray, *, shape: Any, axes: Any, strides: Any, dilations: Any) -> np.ndarray:
        steps = [x.strides[axis] * step for axis, step in (*enumerate(strides), *zip(axes, dilations))]
        # NumPy's stride tricks lose the dtypes that it does not define itself.
        as_bytes = x.view(f"V{x.itemsize}")
        return np.lib.stride_tricks.as_strided(as_bytes, shape, steps, writeable=False).view(x.dtype)


class FlipParams(TypedDict):
    axes: tuple[int, ...]


class Flip(Primitive[FlipParams]):
    def infer(self, x: ArrayType, *, axes: tuple[int, ...]) -> ArrayType:
        require_axes(self, x, axes)
        return x

    def evaluate(self, x: np.ndarray, *, axes: tuple[int, ...]) -> np.ndarray:
        return np.flip(x, axes)


class ConcatenateParams(TypedDict):
    axis: int


class Concatenate(Primitive[ConcatenateParams]):
    def infer(self, *pieces: ArrayType, axis: int) -> ArrayType:
        first = pieces[0]
        require_axes(self, first, (axis,))
        across = without_axes(first.shape, (axis,))
        for piece in pieces:
            agree = piece.ndim == first.ndim and without_axes(piece.shape, (axis,)) == across
            self.require(agree, f"Shapes must be equal apart from axis {axis}", first, piece)
            self.require(piece.dtype == first.dtype, "Operands need one dtype (use astype)", first, piece)
        shape = (*across[:axis], sum(piece.shape[axis] for piece in pieces), *across[axis:])
        return ArrayType(shape, first.dtype, all(piece.weak_type for piece in pieces))

    def evaluate(self, *pieces: np.ndarray, axis: int) -> np.ndarray:
        return np.concatenate(pieces, axis)


def require_axes(primitive: Primitive, x: ArrayType, axes: tuple[int, ...]) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.ndim for axis in axes):
        raise ValueError(f"[{primitive}] {axes} must be distinct axes of shape {x.shape}, counted from 0.")


CONSTANT = Constant("constant")
DIMENSION = Dimension("dimension")
IOTA = Iota("iota")
CAST = Cast("cast")
BITCAST = Bitcast("bitcast")
RESHAPE = Reshape("reshape")
TRANSPOSE = Transpose("transpose")
BROADCAST = Broadcast("broadcast")
SLICE = Slice("slice")
PAD = Pad("pad")
WINDOWS = Windows("windows")
FLIP = Flip("flip")
CONCATENATE = Concatenate("concatenate")

# Each element of these is one element of the only operand.
VIEWS: frozenset[Primitive] = frozenset({RESHAPE, TRANSPOSE, BROADCAST, SLICE, WINDOWS, FLIP})


def with_leading_axis(primitive: Primitive, params: Mapping[str, Any], size: Dim) -> dict[str, Any]:
    """The parameters that do the same to operands with one more axis in front, and leave that alone."""
    changes: dict[str, Callable[[Any], Any]] = {
        "shape": lambda shape: (size, *shape),
        "starts": lambda starts: (0, *starts),
        "strides": lambda strides: (1, *strides),
        "permutation": lambda order: (0, *(axis + 1 for axis in order)),
        "axis": lambda axis: axis + 1,
        "axes": lambda axes: (0,) * (primitive is BROADCAST) + tuple(axis + 1 for axis in axes),
    }
    return {name: changes[name](param) if name in changes else param for name, param in params.items()}

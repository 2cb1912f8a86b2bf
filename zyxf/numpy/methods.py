"""Attaches operators and methods to `Array`, and array arithmetic to symbolic sizes. Nothing else does."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from zyxf.core import dlpack_export, ops
from zyxf.core.array import Array, ConcreteArray, is_array_like
from zyxf.core.tracing import to_array
from zyxf.graph.dims import SymbolicDim, product
from zyxf.lax.operands import unwrapped
from zyxf.numpy import (
    arithmetic,
    array_api,
    choosing,
    conversion,
    diagonals,
    editing,
    indexing,
    logic,
    ordering,
    products,
    rearranging,
    reductions,
    searching,
    shapes,
)
from zyxf.numpy.arguments import is_sequence
from zyxf.numpy.joining import element_at
from zyxf.numpy.promotion import default_int

# Python would fall back on repeating, joining or comparing these by identity, which hides a mistake.
_REFUSED_OPERANDS = (list, tuple, set, dict)

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.true_divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "divmod": arithmetic.divmod,
    "pow": arithmetic.power,
    "matmul": products.matmul,
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
    "lshift": logic.left_shift,
    "rshift": logic.right_shift,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less,
    "le": logic.less_equal,
    "gt": logic.greater,
    "ge": logic.greater_equal,
}


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[[Array, Any], Any]:
    def method(self: Array, other: Any) -> Any:
        if isinstance(other, Array) or is_array_like(other) or is_array_like(other := unwrapped(other)):
            return function(other, self) if reflected else function(self, other)
        if type(other) in _REFUSED_OPERANDS:
            raise TypeError(
                f"[{function.__name__}] An array cannot be combined with a {type(other).__name__}. "
                "Give a number, or an array made with zyxf.numpy.array."
            )
        return NotImplemented

    return method


def _size_operator(name: str, member: Callable[[Array, Any], Any]) -> Callable[[SymbolicDim, Any], Any]:
    """Arithmetic on a symbolic size gives a size where it can, and otherwise a weakly typed array."""
    exact = vars(SymbolicDim).get(name)

    def method(self: SymbolicDim, other: Any) -> Any:
        if exact is not None and isinstance(other, int | SymbolicDim):
            return exact(self, other)
        if exact is not None and isinstance(other, np.integer):
            return exact(self, int(other))
        if name == "__pow__" and isinstance(other, int | np.integer):
            power = product([self] * abs(int(other)))
            return power if other >= 0 else arithmetic.true_divide(1, power)
        return member(to_array(self), other) if is_array_like(other) else NotImplemented

    return method


def _iterate(self: Array) -> Iterator[Array]:
    if not self.ndim:
        raise TypeError("An array of rank 0 cannot be iterated over. Use it as it is, or call item().")
    return (element_at(self, 0, position) for position in range(self.shape[0]))


def _refuse_assignment(self: Array, index: Any, value: Any) -> NoReturn:
    raise TypeError("Arrays are immutable. Instead of x[index] = y, write x = x.at[index].set(y).")


def _round(self: Array, ndigits: int | None = None) -> Array:
    rounded = arithmetic.round(self, ndigits or 0)
    return ops.cast(rounded, default_int()) if ndigits is None else rounded


def _astype(self: Array, dtype: Any, copy: bool = False, device: Any = None) -> Array:
    """The array converted to `dtype`. Floats that become integers saturate, and NaN becomes 0."""
    return conversion.astype(self, dtype, copy=copy, device=device)


def _reshape(self: Array, *shape: Any, order: str = "C") -> Array:
    """The same elements in a new shape, given as one sequence or as separate sizes. One may be -1."""
    return shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order)


def _transpose(self: Array, *axes: Any) -> Array:
    """Put the axes in an order given as one sequence or as separate axes, by default the reverse one."""
    if len(axes) == 1 and (axes[0] is None or is_sequence(axes[0])):
        return shapes.transpose(self, axes[0])
    return shapes.transpose(self, axes or None)


def _contains(self: Array, value: Any) -> bool:
    if self.ndim != 1 or conversion.ndim(value):
        raise ValueError(
            f"`in` looks for a scalar in a vector, but the array has shape {self.shape}. See isin."
        )
    return bool(logic.equal(self, value).any())


def _compress(self: Array, condition: Any, axis: int | None = None, **options: Any) -> Array:
    """The slices along `axis` for which the vector `condition` is true. See `zyxf.numpy.compress`."""
    return editing.compress(condition, self, axis, **options)


def _byteswap(self: Array) -> Array:
    """The array with the bytes of each real number in the opposite order."""
    width = self.real.itemsize
    words = self.ravel().view(f"uint{8 * width}")
    moved = (((words >> 8 * byte) & 255) << 8 * (width - 1 - byte) for byte in range(width))
    return functools.reduce(operator.or_, moved).view(self.dtype).reshape(self.shape)


_MEMBERS: dict[str, Any] = {
    **{f"__{name}__": _operator(function) for name, function in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{name}__": _operator(function, reflected=True) for name, function in _ARITHMETIC.items()},
    "__abs__": arithmetic.absolute,
    "__array_namespace__": array_api.namespace,
    "__contains__": _contains,
    "__getitem__": indexing.getitem,
    "__invert__": logic.invert,
    "__iter__": _iterate,
    "__neg__": arithmetic.negative,
    "__pos__": arithmetic.positive,
    "__round__": _round,
    "__setitem__": _refuse_assignment,
    "T": property(shapes.transpose, doc="The array with its axes in reverse order."),
    "at": property(indexing.IndexHelper),
    "imag": property(arithmetic.imag),
    "mT": property(shapes.matrix_transpose),
    "real": property(arithmetic.real),
    "all": reductions.all,
    "any": reductions.any,
    "argmax": searching.argmax,
    "argmin": searching.argmin,
    "argpartition": ordering.argpartition,
    "argsort": searching.argsort,
    "astype": _astype,
    "byteswap": _byteswap,
    "choose": choosing.choose,
    "clip": arithmetic.clip,
    "compress": _compress,
    "conj": arithmetic.conjugate,
    "conjugate": arithmetic.conjugate,
    "copy": conversion.copy,
    "cumprod": reductions.cumprod,
    "cumsum": reductions.cumsum,
    "diagonal": diagonals.diagonal,
    "dot": products.dot,
    "flatten": shapes.ravel,
    "max": reductions.max,
    "mean": reductions.mean,
    "min": reductions.min,
    "nonzero": searching.nonzero,
    "prod": reductions.prod,
    "ptp": reductions.ptp,
    "ravel": shapes.ravel,
    "repeat": rearranging.repeat,
    "reshape": _reshape,
    "round": arithmetic.round,
    "searchsorted": searching.searchsorted,
    "sort": searching.sort,
    "squeeze": shapes.squeeze,
    "std": reductions.std,
    "sum": reductions.sum,
    "swapaxes": shapes.swapaxes,
    "take": indexing.take,
    "to_device": array_api.to_device,
    "trace": diagonals.trace,
    "transpose": _transpose,
    "var": reductions.var,
    "view": conversion.view,
}
_SIZE_OPERATORS = [
    *(
        f"__{side}{name}__"
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
        for side in ("", "r")
    ),
    *(f"__{name}__" for name in ("lt", "le", "gt", "ge")),
]
_CONCRETE_MEMBERS: dict[str, Any] = {
    "unsafe_buffer_pointer": dlpack_export.unsafe_buffer_pointer,
    "__cuda_array_interface__": property(dlpack_export.cuda_array_interface),
    "__dlpack__": dlpack_export.export_dlpack,
    "__dlpack_device__": dlpack_export.dlpack_device,
}


def attach() -> None:
    for name, member in _CONCRETE_MEMBERS.items():
        setattr(ConcreteArray, name, member)
    for name, member in _MEMBERS.items():
        setattr(Array, name, member)
    for name in _SIZE_OPERATORS:
        setattr(SymbolicDim, name, _size_operator(name, _MEMBERS[name]))

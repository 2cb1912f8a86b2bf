"""Elementwise functions that also have the methods `reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

import math
from collections.abc import Callable
from typing import Any

from zyxf import lax
from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.graph import dtypes
from zyxf.lax.axes import normalize_axes, normalize_axis
from zyxf.numpy import arithmetic, floats, logic, reductions, transcendental
from zyxf.numpy.arguments import refuse_inplace, refuse_out
from zyxf.numpy.creation import arange, full
from zyxf.numpy.joining import concatenate
from zyxf.numpy.mapping import vectorize
from zyxf.numpy.promotion import as_array, convert, dtype_or
from zyxf.numpy.shapes import broadcast_to, expand_dims, moveaxis
from zyxf.transforms.staging.jit import eval_shape

Method = Callable[..., Array] | None


class ufunc:
    """An elementwise function that also has the methods `reduce`, `accumulate`, `reduceat`, `outer` and `at`.

    `add`, `multiply`, `maximum` and a few others are ufuncs, and `frompyfunc` makes one. Unlike in NumPy,
    most elementwise functions, such as `sin`, are plain functions. Each method is a loop over the elements,
    unless the constructor is given a faster one under its name.

    Example:
        >>> jnp.maximum.accumulate(jnp.array([1, 3, 2]))
        Array([1, 3, 3], dtype=int32)
    """

    # Whether a loop may keep a 16-bit total in float32. A user's function sees the dtype that it was given.
    _widens = False

    def __init__(
        self,
        func: Callable[..., Any],
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        nargs: int | None = None,
        identity: Any = None,
        call: Method = None,
        reduce: Method = None,
        accumulate: Method = None,
        at: Method = None,
        reduceat: Method = None,
    ) -> None:
        self.__name__ = self.__qualname__ = name or getattr(func, "__name__", "function")
        self.__doc__ = func.__doc__
        self.nin, self.nout, self.nargs, self.identity = nin, nout, nargs or nin, identity
        self._call = call or vectorize(func)
        self._reduce, self._accumulate, self._at, self._reduceat = reduce, accumulate, at, reduceat

    def __repr__(self) -> str:
        return f"<jnp.ufunc '{self.__name__}'>"

    def __reduce__(self) -> str:
        return self.__name__

    def __call__(self, *args: Any, out: None = None, where: None = None) -> Any:
        if out is not None or where is not None:
            raise NotImplementedError(
                f"[{self.__name__}] `out` and `where` are not supported. Use the result."
            )
        return self._call(*args)

    def _binary_method(self, method: str, out: None = None) -> str:
        name = f"{self.__name__}.{method}"
        refuse_out(name, out)
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(f"[{name}] Only a function of two arguments and one result has this method.")
        return name

    def _rows(self, name: str, a: Any, axis: int, dtype: Any) -> Array:
        """The array with `axis` first, in the dtype that the function returns."""
        x = as_array(name, a)
        x = x.astype(dtype_or(dtype, eval_shape(self._call, x, x).dtype))
        return moveaxis(x, normalize_axis(axis, x, name), 0)

    def _working(self, x: Array) -> Array:
        return widened(x) if self._widens else x

    def _step(self, total: Array, x: Array) -> Array:
        return convert(self.__name__, self._call(total, self._working(x)), total.dtype)

    def reduce(
        self,
        a: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = None,
    ) -> Array:
        """Fold the function over the elements along `axis`, starting from `initial` or the identity."""
        name = self._binary_method("reduce", out)
        x = as_array(name, a)
        if self._reduce:
            return self._reduce(x, axis=axis, dtype=dtype, keepdims=keepdims, initial=initial, where=where)
        axes, initial = normalize_axes(axis, x, name), self.identity if initial is None else initial
        kept = [i for i in range(x.ndim) if i not in axes]
        shape = [math.prod(x.shape[i] for i in axes), *(x.shape[i] for i in kept)]
        if initial is None and (where is not None or not shape[0]):
            raise ValueError(f"[{name}] There may be no elements, and there is no identity. Give `initial`.")
        rows = self._rows(name, x.transpose([*axes, *kept]).reshape(shape), 0, dtype)
        mask = (
            broadcast_to(True if where is None else where, x.shape).transpose([*axes, *kept]).reshape(shape)
        )
        if initial is None:
            start, rows, mask = rows[0], rows[1:], mask[1:]
        else:
            start = full(shape[1:], initial, rows.dtype)
        total, _ = lax.scan(
            lambda total, row: (logic.where(row[1], self._step(total, row[0]), total), None),
            self._working(start),
            (rows, mask),
        )
        return narrowed(expand_dims(total, axes) if keepdims else total, rows)

    def accumulate(self, a: Any, axis: int = 0, dtype: Any = None, out: None = None) -> Array:
        """Fold the function along `axis`, and keep each partial result, as `cumsum` does for `add`."""
        name = self._binary_method("accumulate", out)
        if axis is None:
            raise ValueError(f"[{name}] Give one axis.")
        if self._accumulate:
            return self._accumulate(as_array(name, a), axis=axis, dtype=dtype)
        rows = self._rows(name, a, axis, dtype)
        if len(rows) > 1:
            start = self._working(rows[0])
            _, later = lax.scan(lambda total, row: (self._step(total, row),) * 2, start, rows[1:])
            rows = concatenate([rows[:1], narrowed(later, rows)])
        return moveaxis(rows, 0, axis)

    def reduceat(self, a: Any, indices: Any, axis: int = 0, dtype: Any = None, out: None = None) -> Array:
        """Fold the function over each slice along `axis` from one of `indices` up to the next, or to the end.

        Where the next index is no greater, the result is the one element at the index.
        """
        name = self._binary_method("reduceat", out)
        if self._reduceat:
            return self._reduceat(a, indices, axis=axis, dtype=dtype)
        rows, starts = self._rows(name, a, axis, dtype), as_array(name, indices)
        if starts.ndim != 1:
            raise ValueError(f"[{name}] `indices` must be a vector, but has shape {starts.shape}.")
        stops = concatenate([starts[1:], full(1, len(rows))])

        def step(i: Array, totals: Array) -> Array:
            inside = expand_dims((starts < i) & (i < stops), tuple(range(1, rows.ndim)))
            return logic.where(inside, self._step(totals, rows[i]), totals)

        totals = lax.fori_loop(1, len(rows), step, self._working(rows[starts]))
        return moveaxis(narrowed(totals, rows), 0, axis)

    def outer(self, A: Any, B: Any, /) -> Array:
        """The function of each element of `A` with each of `B`, in an array of shape `A.shape + B.shape`."""
        name = self._binary_method("outer")
        x, y = as_array(name, A), as_array(name, B)
        return self._call(x.reshape(x.shape + (1,) * y.ndim), y.reshape((1,) * x.ndim + y.shape))

    def at(self, a: Any, indices: Any, b: Any = None, /, *, inplace: bool = True) -> Array:
        """A copy of `a` with the function applied at `indices`, as many times as each is selected.

        `b` is the second operand, if there is one. Arrays are immutable, so pass `inplace=False`.
        """
        name = f"{self.__name__}.at"
        refuse_inplace(name, inplace)
        x, others = as_array(name, a), [] if b is None else [as_array(name, b)]
        if len(others) != self.nin - 1:
            raise ValueError(f"[{name}] The function takes {self.nin} arguments, but got {1 + len(others)}.")
        if self._at:
            return self._at(x, indices, *others)
        positions = arange(x.size).reshape(x.shape)[indices]

        def step(flat: Array, entry: list[Array]) -> tuple[Array, None]:
            position, *rest = entry
            return flat.at[position].set(convert(name, self._call(flat[position], *rest), x.dtype)), None

        entries = [broadcast_to(part, positions.shape).ravel() for part in (positions, *others)]
        return lax.scan(step, x.ravel(), entries)[0].reshape(x.shape)


def frompyfunc(func: Callable[..., Any], /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """Make a `ufunc` from a traceable function of `nin` scalars that has `nout` results.

    `identity` is the value that its `reduce` starts from.
    """
    return ufunc(func, nin, nout, identity=identity)


def _builtin(
    name: str, function: Callable[..., Array], identity: Any = None, nin: int = 2, **methods: Any
) -> ufunc:
    builtin = ufunc(function, nin, 1, name=name, identity=identity, call=function, **methods)
    builtin._widens = True
    return builtin


def _typed(x: Array, dtype: Any) -> Array:
    return x.astype(dtype_or(dtype, x.dtype))


def _extreme(name: str, function: Callable[..., Array], method: str, running: Callable[..., Array]) -> ufunc:
    def accumulate(x: Array, axis: int, dtype: Any) -> Array:
        x = _typed(x, dtype)
        return running(x.astype(dtypes.UINT8) if x.dtype == dtypes.BOOL else x, axis).astype(x.dtype)

    return _builtin(
        name,
        function,
        reduce=lambda x, dtype, **options: getattr(_typed(x, dtype), method)(**options),
        accumulate=accumulate,
        at=lambda x, index, y: getattr(x.at[index], method)(y),
    )


def _logical(
    name: str, function: Callable[..., Array], identity: bool, reduce: Callable[..., Array]
) -> ufunc:
    def reduced(x: Array, dtype: Any, initial: Any, **options: Any) -> Array:
        total = reduce(x.astype(dtypes.BOOL), **options)
        return _typed(total if initial is None else function(initial, total), dtype)

    return _builtin(name, function, identity, reduce=reduced)


def _update(method: str, on_bool: str) -> Callable[..., Array]:
    return lambda x, index, y: getattr(x.at[index], on_bool if x.dtype == dtypes.BOOL else method)(y)


add = _builtin(
    "add",
    arithmetic.add,
    0,
    reduce=reductions.sum,
    accumulate=reductions.cumsum,
    at=_update("add", on_bool="max"),
)
multiply = _builtin(
    "multiply",
    arithmetic.multiply,
    1,
    reduce=reductions.prod,
    accumulate=reductions.cumprod,
    at=_update("multiply", on_bool="min"),
)
subtract = _builtin("subtract", arithmetic.subtract, at=lambda x, i, y: x.at[i].subtract(y))
negative = _builtin("negative", arithmetic.negative, nin=1)
maximum = _extreme("maximum", arithmetic.maximum, "max", lax.cummax)
minimum = _extreme("minimum", arithmetic.minimum, "min", lax.cummin)
logical_and = _logical("logical_and", logic.logical_and, True, reductions.all)
logical_or = _logical("logical_or", logic.logical_or, False, reductions.any)
logical_xor = _logical(
    "logical_xor", logic.logical_xor, False, lambda x, **options: x.sum(**options) % 2 == 1
)
bitwise_and = _builtin("bitwise_and", logic.bitwise_and, -1)
bitwise_or = _builtin("bitwise_or", logic.bitwise_or, 0)
bitwise_xor = _builtin("bitwise_xor", logic.bitwise_xor, 0)
logaddexp = _builtin("logaddexp", transcendental.logaddexp, -math.inf)
logaddexp2 = _builtin("logaddexp2", floats.logaddexp2, -math.inf)

"""Applies a function of scalars or slices across arrays."""

import functools
import re
from collections.abc import Callable, Collection
from typing import Any

from zyxf.core.array import Array
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.arguments import as_shape, common_shape
from zyxf.numpy.conversion import asarray
from zyxf.numpy.creation import arange
from zyxf.numpy.promotion import as_array
from zyxf.numpy.shapes import expand_dims
from zyxf.transforms.interpreters.batching import vmap

# The names of the trailing axes that a function takes or returns whole.
Core = tuple[str, ...]
_CORE = r"\((?:\w+(?:,\w+)*)?\)"
_CORES = rf"{_CORE}(?:,{_CORE})*"


def _parse(signature: str) -> list[list[Core]]:
    compact = "".join(signature.split())
    if not re.fullmatch(f"{_CORES}->{_CORES}", compact):
        raise ValueError(f"[vectorize] Expected a signature such as '(m,n),(n)->(m)', but got {signature!r}.")
    return [
        [tuple(re.findall(r"\w+", core)) for core in re.findall(_CORE, side)] for side in compact.split("->")
    ]


def _batch_shape(shape: tuple[int, ...], core: Core, sizes: dict[str, int]) -> tuple[int, ...]:
    """The axes before the core ones, whose sizes are recorded in `sizes`."""
    rank = len(shape) - len(core)
    if rank < 0 or any(sizes.setdefault(name, size) != size for name, size in zip(core, shape[rank:])):
        raise ValueError(f"[vectorize] Shape {shape} does not end in the core axes {core}, given {sizes}.")
    return shape[:rank]


def _check_results(result: Any, cores: list[Core], sizes: dict[str, int]) -> None:
    results = result if isinstance(result, tuple) else (result,)
    if len(results) != len(cores):
        raise TypeError(f"[vectorize] The signature has {len(cores)} results, but got {len(results)}.")
    for x, core in zip(results, cores):
        # A result may be a pytree that has a shape of its own.
        shape = x.shape if hasattr(x, "shape") else as_array("vectorize", x).shape
        if _batch_shape(shape, core, sizes):
            raise ValueError(f"[vectorize] A result of shape {shape} has more than the core axes {core}.")


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Collection[Any] = frozenset(), signature: str | None = None
) -> Callable[..., Any]:
    """Make a function of scalars, or of a few last axes, broadcast over all the other axes.

    It is built on `vmap`, so unlike NumPy's it is not a Python loop, and the function must be traceable.

    Args:
        pyfunc: The function.
        excluded: The positions or names of arguments to pass on as they are. Every keyword argument must be
            listed.
        signature: The last axes that the function takes and returns whole, as in "(m,n),(n)->(m)". By default
            none.

    Returns:
        The function that broadcasts.

    Example:
        >>> dot = jnp.vectorize(jnp.dot, signature="(n),(n)->()")
        >>> dot(jnp.array([[1, 2], [3, 4]]), jnp.array([1, 1]))
        Array([3, 7], dtype=int32)
    """
    if not all(isinstance(key, str) or (isinstance(key, int) and key >= 0) for key in excluded):
        raise ValueError(f"[vectorize] `excluded` takes names and positions from 0, but got {excluded}.")
    inputs, outputs = (None, None) if signature is None else _parse(signature)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        if unmapped := [key for key in kwargs if key not in excluded]:
            raise TypeError(f"[vectorize] Pass {unmapped} by position, or list them in `excluded`.")
        positions = [i for i in range(len(args)) if i not in excluded]
        if inputs is not None and len(inputs) != len(positions):
            raise TypeError(
                f"[vectorize] {signature!r} has {len(inputs)} arguments, but got {len(positions)}."
            )
        cores = {i: core for i, core in zip(positions, inputs or [()] * len(args)) if args[i] is not None}
        arrays, sizes = [asarray(args[i]) for i in cores], dict[str, int]()
        batches = [_batch_shape(x.shape, core, sizes) for x, core in zip(arrays, cores.values())]
        shape = common_shape("vectorize", *batches)

        def call(*slices: Array) -> Any:
            given = dict(zip(cores, slices))
            result = pyfunc(*[given.get(i, argument) for i, argument in enumerate(args)], **kwargs)
            if outputs is not None:
                _check_results(result, outputs, sizes)
            return result

        # An argument is not mapped along an axis that it is only broadcast to, so its work is done once.
        padded = [(1,) * (len(shape) - len(batch)) + batch for batch in batches]
        mapped: Callable[..., Any] = call
        for axis in reversed(range(len(shape))):
            mapped = vmap(mapped, tuple(0 if batch[axis] == shape[axis] else None for batch in padded))
        return mapped(
            *[
                x.reshape([n for n, full in zip(own, shape) if n == full] + [*x.shape[len(batch) :]])
                for x, batch, own in zip(arrays, batches, padded)
            ]
        )

    return vectorized


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Array:
    """Apply a traceable function to each vector along `axis`. The axes of its result replace that axis."""
    x = as_array("apply_along_axis", arr)
    axis = normalize_axis(axis, x, "apply_along_axis")

    def call(vector: Array) -> Any:
        return func1d(vector, *args, **kwargs)

    mapped: Callable[..., Any] = call
    for _ in range(axis + 1, x.ndim):
        mapped = vmap(mapped, -1, -1)
    for _ in range(axis):
        mapped = vmap(mapped)
    return mapped(x)


def apply_over_axes(func: Callable[..., Array], a: Any, axes: Any) -> Array:
    """Apply a reduction `func(array, axis)` along each of `axes` in turn. They stay, with size 1."""
    x = as_array("apply_over_axes", a)
    for axis in axes:
        result = func(x, axis)
        if x.ndim - result.ndim not in (0, 1):
            raise ValueError(f"[apply_over_axes] The function turned shape {x.shape} into {result.shape}.")
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    """The array of `shape` whose element at `(i, j, ...)` is `function(i, j, ...)`.

    The function is traced on scalars of `dtype` and mapped with `vmap`, where NumPy passes whole index
    arrays.
    """
    sizes = as_shape("fromfunction", shape)
    mapped: Callable[..., Any] = functools.partial(function, **kwargs)
    for axis in reversed(range(len(sizes))):
        mapped = vmap(mapped, tuple(0 if i == axis else None for i in range(len(sizes))))
    return mapped(*[arange(size, dtype=dtype) for size in sizes])

"""`x.at[index]`: reads with options, and updates that return a new array."""

from collections.abc import Callable
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.core.shortcuts import with_shortcuts
from zyxf.core.source import warn_user
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import broadcast_shapes
from zyxf.lax.applying import map_scalars, repeatedly
from zyxf.numpy.conversion import asarray
from zyxf.numpy.index_access import check_selection, is_unhandled, parse_mode, read, write
from zyxf.numpy.index_parsing import Selection, parse_index
from zyxf.numpy.promotion import as_array, common_type, convert

# Scatters the caller's values into an array with an op, or sets them if the op is None.
Scatter = Callable[[ScalarOp | None, Array], Array]


def _working_values(name: str, x: Array, values: Any, selection: Selection, combines: bool) -> Array:
    """The values in the selection's shape. They are promoted with `x` if they combine with it."""
    values = asarray(values) if isinstance(values, list | tuple) else values
    dtype, _ = common_type(name, x, values)
    if dtype != x.dtype:
        warn_user(
            f"[{name}] Values of type {as_array(name, values)._type} may not fit in {x.dtype}, which the "
            "result keeps. Convert one of the two with astype.",
            FutureWarning,
        )
    values = convert(name, values, dtype if combines else x.dtype, x.weak_type)
    if broadcast_shapes(values.shape, selection.shape) != selection.shape:
        raise ValueError(
            f"[{name}] Values of shape {values.shape} do not broadcast to {selection.shape}, which the "
            f"index selects from shape {x.shape}. Reshape the values."
        )
    return ops.broadcast_to(values, selection.shape)


def _update_method(
    method: str, summary: str, update: Callable[[Array, Scatter], Array]
) -> Callable[..., Array]:
    name = f"at[].{method}"

    @with_shortcuts
    def updated(array: Array, index: Any, values: Any, mode: Any, unique: bool, wrap_negative: bool) -> Array:
        selection = parse_index(array.shape, index)
        if is_unhandled(mode):
            check_selection(name, selection, wrap_negative)
        mode = parse_mode(name, mode, "drop")

        def scatter(op: ScalarOp | None, x: Array) -> Array:
            updates = _working_values(name, x, values, selection, combines=op is not None)
            if op is scalar.SUB:
                op, updates = scalar.ADD, ops.neg(updates)
            target = ops.cast(x, updates.dtype, x.weak_type)
            result = write(op, target, selection, updates, mode, unique, wrap_negative)
            return ops.cast(result, x.dtype, x.weak_type)

        return update(array, scatter)

    @with_out_sharding
    def function(
        self: "IndexedArray",
        values: Any,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | None = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        return updated(self.array, self.index, values, mode, unique_indices, wrap_negative_indices)

    function.__name__, function.__qualname__, function.__doc__ = method, f"IndexedArray.{method}", summary
    return function


def _ones(x: Array) -> Array:
    return ops.full(x.shape, 1, x.dtype, x.weak_type)


class IndexedArray:
    """`x.at[index]`: the chosen elements of an array. Each update returns a new array, and leaves `x` alone.

    Every method takes these keywords. `mode` says what an index out of range does: by default a read clamps
    it and an update skips it; "clip" clamps for both; "fill" and "drop" read `fill_value` and skip updates.
    `unique_indices` promises that no element is selected twice, which makes updates faster. With
    `wrap_negative_indices=False`, a negative index is out of range instead of counting from the end.
    `indices_are_sorted` changes nothing.

    An update's `values` broadcast to the shape of `x[index]`. Unlike in NumPy, an element that is selected
    several times is combined with each of its values.
    """

    __slots__ = ("array", "index")

    def __init__(self, array: Array, index: Any) -> None:
        self.array = array
        self.index = index

    def __repr__(self) -> str:
        return f"{self.array!r}.at[{self.index!r}]"

    @with_out_sharding
    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | None = None,
        fill_value: Any = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Read `x[index]`, with a choice of what an index out of range gives.

        Args:
            indices_are_sorted: Changes nothing.
            unique_indices: A promise that no element is selected twice, which makes the gradient faster.
            mode: By default, and with "clip", such an index is clamped. "fill" and "drop" give `fill_value`.
            fill_value: By default NaN for floats, the least value for signed integers, and the greatest for
                unsigned ones.
            out_sharding: A sharding or a `PartitionSpec` for the result.
            wrap_negative_indices: If false, a negative index is out of range instead of counting from the
                end.

        Returns:
            The selected elements.

        Example:
            >>> x, index = jnp.array([10, 20, 30]), jnp.array([0, 5])
            >>> x.at[index].get()
            Array([10, 30], dtype=int32)
            >>> x.at[index].get(mode="fill", fill_value=-1)
            Array([10, -1], dtype=int32)
        """
        selection = parse_index(self.array.shape, self.index)
        if is_unhandled(mode, fill_value):
            check_selection("at[].get", selection, wrap_negative_indices)
        mode = parse_mode("at[].get", mode, "promise_in_bounds")
        return read(self.array, selection, mode, fill_value, unique_indices, wrap_negative_indices)

    set = _update_method(
        "set",
        "A copy of `x` with `values` at `index`. Where an index repeats, one of its values stays.",
        lambda x, scatter: scatter(None, x),
    )
    add = _update_method(
        "add", "A copy of `x` with `values` added at `index`.", lambda x, scatter: scatter(scalar.ADD, x)
    )
    subtract = _update_method(
        "subtract",
        "A copy of `x` with `values` subtracted at `index`.",
        lambda x, scatter: scatter(scalar.SUB, x),
    )
    multiply = _update_method(
        "multiply",
        "A copy of `x` with the elements at `index` multiplied by `values`.",
        lambda x, scatter: scatter(scalar.MUL, x),
    )
    mul = multiply
    divide = _update_method(
        "divide",
        "A copy of `x` with the elements at `index` divided by `values`. Integers become floats.",
        lambda x, scatter: x / scatter(scalar.MUL, _ones(x)),
    )
    power = _update_method(
        "power",
        "A copy of `x` with the elements at `index` raised to the powers `values`.",
        lambda x, scatter: x ** scatter(scalar.MUL, _ones(x)),
    )
    min = _update_method(
        "min",
        "A copy of `x` that has the lesser of each element at `index` and its value in `values`.",
        lambda x, scatter: scatter(scalar.MIN, x),
    )
    max = _update_method(
        "max",
        "A copy of `x` that has the greater of each element at `index` and its value in `values`.",
        lambda x, scatter: scatter(scalar.MAX, x),
    )

    def apply(
        self,
        func: Callable[[Array], Array],
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """A copy of the array with `func`, a function of a scalar, applied to each selected element.

        It is applied as many times as the element is selected. With traced index arrays that is a loop, which
        has no reverse derivative, unless they are `unique_indices`.
        """
        x, selection = self.array, parse_index(self.array.shape, self.index)
        if is_unhandled(mode):
            check_selection("at[].apply", selection, wrap_negative_indices)
        mode = parse_mode("at[].apply", mode, "drop")
        if x.size == 0 or 0 in selection.shape:
            return x

        def get(source: Array) -> Array:
            return read(source, selection, mode, None, unique_indices, wrap_negative_indices)

        def put(op: ScalarOp | None, target: Array, values: Array) -> Array:
            return write(op, target, selection, values, mode, unique_indices, wrap_negative_indices)

        values = map_scalars("at[].apply", func, get(x))
        if not (unique_indices or selection.unique):
            ones = ops.full(selection.shape, 1, dtypes.INT32)
            repeats = get(put(scalar.ADD, ops.full(x.shape, 0, dtypes.INT32), ones))
            values = repeatedly("at[].apply", func, values, repeats - 1)
        return put(None, x, values)


class IndexHelper:
    """`x.at`: index it, and call a method, to read elements or to get a copy with them updated.

    `x.at[index].set(y)` takes the place of `x[index] = y`. The other methods are `get`, `add`, `subtract`,
    `multiply`, `divide`, `power`, `min`, `max` and `apply`. By default an update skips an index out of range,
    and a read clamps it. Unlike in NumPy, an index that repeats is updated each time.

    Example:
        >>> x = jnp.zeros(3, jnp.int32)
        >>> x.at[1].set(5)
        Array([0, 5, 0], dtype=int32)
        >>> x.at[jnp.array([0, 0, 2, 9])].add(1)
        Array([2, 0, 1], dtype=int32)
    """

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> IndexedArray:
        return IndexedArray(self.array, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.array[index] = value  # It raises, and says what to write.

    def __repr__(self) -> str:
        return f"{self.array!r}.at"

"""`reduce_window`: a reduction over a view of sliding windows."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zyxf.core import ops, pytree
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.tracing import FlatFunction, trace_body
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.convolution import span
from zyxf.graph.dims import Shape, product
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import ArrayType
from zyxf.lax.operands import as_operand, require_one_shape
from zyxf.lax.slicing import pad
from zyxf.lax.window_geometry import Padding, as_padding, as_steps, window_count
from zyxf.transforms.batching import Lanes, vmap_flat
from zyxf.transforms.custom_jvp import custom_jvp

__all__ = ["reduce_window"]

_NAME = "reduce_window"
_REDUCIBLE = (scalar.ADD, scalar.MUL, scalar.MAX, scalar.MIN, scalar.AND, scalar.OR, scalar.XOR)


class _Grid(NamedTuple):
    """The windows over an array. Each field has an entry for every axis."""

    counts: Shape
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Padding
    base_dilation: tuple[int, ...]
    window_dilation: tuple[int, ...]

    def padded(self, x: Array, fill: Any) -> Array:
        config = [(*ends, dilation - 1) for ends, dilation in zip(self.padding, self.base_dilation)]
        return pad(x, ops.full((), fill, x.dtype, x.weak_type), config) if any(map(any, config)) else x

    def windows(self, padded: Array) -> Array:
        """Every window, with a trailing axis for each axis along which it has several taps."""
        axes = [axis for axis, size in enumerate(self.taps) if size > 1]
        shape = (*self.counts, *(self.taps[axis] for axis in axes))
        return ops.windows(padded, shape, axes, self.strides, (self.window_dilation[axis] for axis in axes))

    def at_tap(self, padded: Array, tap: Sequence[int]) -> Array:
        """One element of every window, as a vector."""
        starts = [position * dilation for position, dilation in zip(tap, self.window_dilation)]
        return ops.reshape(ops.slice(padded, starts, self.counts, self.strides), (product(self.counts),))


def _grid(shape: Shape, window: Any, strides: Any, padding: Any, base_dilation: Any, dilation: Any) -> _Grid:
    taps = as_steps(_NAME, "window_dimensions", () if window is None else window, shape)
    strides = as_steps(_NAME, "window_strides", strides, shape)
    base_dilation = as_steps(_NAME, "base_dilation", base_dilation, shape)
    dilation = as_steps(_NAME, "window_dilation", dilation, shape)
    widths = tuple(map(span, taps, dilation))
    padding = as_padding(_NAME, padding, shape, widths, strides)
    counts = tuple(map(window_count, map(span, shape, base_dilation), padding, widths, strides))
    return _Grid(counts, taps, strides, padding, base_dilation, dilation)


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Fold `computation` over each sliding window, from `init_value`. Padding and holes are skipped.

    `operand` and `init_value` may be pytrees of one structure. A maximum's or a minimum's gradient goes
    to the first winner in each window.

    >>> max_pooled = reduce_window(images, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    """
    (leaves, structure), (init_leaves, init_structure) = pytree.flatten(operand), pytree.flatten(init_value)
    if structure != init_structure or not leaves:
        raise ValueError(
            f"[{_NAME}] Give at least one operand, and an init_value of the same structure, "
            f"but got {structure} and {init_structure}."
        )
    xs, inits = ([as_operand(_NAME, leaf, "biuf") for leaf in group] for group in (leaves, init_leaves))
    require_one_shape(_NAME, xs)
    grid = _grid(xs[0].shape, window_dimensions, window_strides, padding, base_dilation, window_dilation)
    types = [ArrayType((), x.dtype) for x in xs]

    def combine(*scalars: Array) -> list[Array]:
        result = computation(structure.unflatten(scalars[: len(xs)]), structure.unflatten(scalars[len(xs) :]))
        totals, result_structure = pytree.flatten(result)
        totals = [as_operand(_NAME, total) for total in totals]
        if result_structure != structure or not all(x.type.matches(t) for x, t in zip(totals, types)):
            raise TypeError(
                f"[{_NAME}] The computation must return what each of its arguments is, "
                f"{structure.unflatten(types)}, but returned "
                f"{result_structure.unflatten([total.type for total in totals])}."
            )
        return totals

    op = _as_reducible(combine, types)
    if op is not None and _is_identity(inits[0], op, xs[0]):
        return structure.unflatten([_reduced(op, xs[0], grid)])
    for x, init in zip(xs, inits):
        if init.shape or init.dtype != x.dtype:
            raise TypeError(
                f"[{_NAME}] init_value must be a {x.dtype} scalar for an operand {x.type}, but got "
                f"{init.type}. Convert it with zyxf.numpy.asarray(init_value, operand.dtype)."
            )
    inits = [ops.cast(init, init.dtype) for init in inits]
    if op is not None:
        return structure.unflatten([ops.elementwise(op, inits[0], _reduced(op, xs[0], grid))])
    return structure.unflatten(_folded(combine, xs, inits, grid))


def _as_reducible(combine: FlatFunction, types: list[ArrayType]) -> ScalarOp | None:
    """The op that `combine` consists of, if a reduction can use it."""
    graph = trace_body(combine, types * 2, _NAME).graph
    if len(graph.nodes) != 1 or len(graph.inputs) != 2:
        return None
    (node,) = graph.nodes
    is_whole = set(node.operands) == set(graph.inputs) and node.results == graph.outputs
    return next((op for op in _REDUCIBLE if is_whole and node.primitive is op), None)


def _is_identity(init: Array, op: ScalarOp, x: Array) -> bool:
    """An identity may have any dtype: -inf starts a maximum of integers, too."""
    if not isinstance(init, ConcreteArray) or init.shape:
        return False
    (converted,) = evaluate_primitive(prim.CAST, [init.read()], {"dtype": x.dtype, "weak": False})
    is_exact = np.isinf(float(init.read())) or float(converted) == float(init.read())
    return bool(is_exact and converted == identity_of(op, x.dtype))


def _reduced(op: ScalarOp, x: Array, grid: _Grid) -> Array:
    identity = identity_of(op, x.dtype)
    if 0 in grid.counts:
        return ops.full(grid.counts, identity, x.dtype, x.weak_type)
    windows = grid.windows(grid.padded(x, identity))
    axes = tuple(range(x.ndim, windows.ndim))
    if op in (scalar.MAX, scalar.MIN) and dtypes.is_float(x.dtype):
        return _extreme(op, axes, windows)
    return ops.reduce(op, windows, axes)


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _extreme(op: ScalarOp, axes: tuple[int, ...], windows: Array) -> Array:
    return ops.reduce(op, windows, axes)


@_extreme.defjvp
def _first_winner(op: ScalarOp, axes: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """A plain reduction would share the tangent among ties."""
    (windows,), (tangent,) = primals, tangents
    extreme = _extreme(op, axes, windows)
    window = windows.shape[extreme.ndim :]

    def to_each_tap(x: Array) -> Array:
        return ops.broadcast(x, windows.shape, range(x.ndim))

    positions = ops.reshape(ops.iota((product(window),), 0), window)
    wins = ops.or_(ops.eq(windows, to_each_tap(extreme)), ops.ne(windows, windows))
    first = ops.reduce(scalar.MIN, ops.select(wins, positions, product(window)), axes)
    return extreme, ops.sum(ops.select(ops.eq(positions, to_each_tap(first)), tangent, 0), axes)


def _folded(combine: FlatFunction, xs: list[Array], inits: list[Array], grid: _Grid) -> list[Array]:
    """Any computation, applied to all windows at once for each tap in turn."""
    size = product(grid.counts)
    totals = [ops.broadcast_to(init, (size,)) for init in inits]
    if size != 0:
        padded = [grid.padded(ops.cast(x, x.dtype), init) for x, init in zip(xs, inits)]
        is_element = grid.padded(ops.full(xs[0].shape, True, dtypes.BOOL), False)
        for tap in itertools.product(*map(range, grid.taps)):
            lanes = [Lanes(x, True) for x in (*totals, *(grid.at_tap(x, tap) for x in padded))]
            combined, counts = vmap_flat(combine, lanes, size, _NAME), grid.at_tap(is_element, tap)
            totals = [ops.select(counts, new.stacked(size), old) for new, old in zip(combined, totals)]
    return [ops.reshape(total, grid.counts) for total in totals]

"""Products in which one axis is cut into groups, of sizes that are known only at run time.

Each group is padded to whole tiles of about a group's mean size. That makes at most two tiles for each group,
so one batched matmul does the work with at most twice the arithmetic. Tensor cores need no such padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.core.tracing import apply, trace_body
from zyxf.graph import dtypes, scalar_ops
from zyxf.graph.array_ops import MATMUL
from zyxf.graph.dims import ceil_div
from zyxf.graph.grouped import GROUPED_MATMUL, GroupedMatmulParams
from zyxf.graph.nodes import all_nodes
from zyxf.lax.operands import as_operand, require_unset
from zyxf.lax.products import DotDimensionNumbers, dot_general
from zyxf.lax.reductions import cumsum
from zyxf.transforms.interpreters.batching import vmap

_NAME = "ragged_dot_general"
# The names of axes that only this module makes. The operands' own are numbers.
_GROUP, _TILE = "group", "tile"


@dataclass(frozen=True)
class RaggedDotDimensionNumbers:
    """The axes of `ragged_dot_general`.

    Args:
        dot_dimension_numbers: As for `dot_general`.
        lhs_ragged_dimensions: The one axis of `lhs` that is cut into groups.
        rhs_group_dimensions: The axis of `rhs` that has an operand for each group, if the ragged axis is
            neither summed nor a batch axis. Otherwise none.
    """

    dot_dimension_numbers: DotDimensionNumbers
    lhs_ragged_dimensions: Sequence[int]
    rhs_group_dimensions: Sequence[int]

    def __post_init__(self) -> None:
        # As tuples, so that it can be a static argument.
        pairs = tuple(tuple(map(tuple, pair)) for pair in self.dot_dimension_numbers)
        object.__setattr__(self, "dot_dimension_numbers", pairs)
        object.__setattr__(self, "lhs_ragged_dimensions", tuple(self.lhs_ragged_dimensions))
        object.__setattr__(self, "rhs_group_dimensions", tuple(self.rhs_group_dimensions))


class _Named(NamedTuple):
    array: Array
    names: list[Any]

    def arranged(self, names: Sequence[Any]) -> Array:
        return ops.transpose(self.array, [self.names.index(name) for name in names])

    def others(self, *names: Any) -> list[Any]:
        return [name for name in self.names if name not in names]

    def picked(self, name: Any, index: Array, kept: Array, *new: Any) -> "_Named":
        """The slices at `index` along an axis, or zeros where they are not `kept`. `new` names its axes."""
        rest = self.others(name)
        x = ops.gather(self.arranged([name, *rest]), [ops.select(kept, index, 0)], [0])
        return _Named(_only(kept, x), [*new, *rest])


def _only(kept: Array, x: Array) -> Array:
    return ops.select(ops.broadcast(kept, x.shape, range(kept.ndim)), x, ops.full((), 0, x.dtype))


def _product(a: _Named, b: _Named, summed: Sequence[Any], options: dict[str, Any]) -> _Named:
    batch = [name for name in a.names if name in b.names and name not in summed]
    numbers: Any = [[[x.names.index(name) for name in names] for x in (a, b)] for names in (summed, batch)]
    result = dot_general(a.array, b.array, numbers, **options)
    return _Named(result, [*batch, *a.others(*b.names), *b.others(*a.names)])


def _count_reached(ends: Array, places: Array) -> Array:
    return ops.sum(ops.cast(ends[None, :] <= places[:, None], dtypes.INT32), [1])


def _grouped(a: _Named, b: _Named, sizes: Array, ragged: int, summed: list[Any], options: Any) -> _Named:
    """The product for one vector of sizes."""
    length, count = a.array.shape[a.names.index(ragged)], sizes.shape[0]
    rows, ends = ops.iota((length,), 0), ops.minimum(cumsum(sizes), length)
    if ragged in b.names and ragged not in summed:
        return _product(a, b, summed, options)
    width = ceil_div(length, count)
    starts = ops.concatenate([ops.full((1,), 0, dtypes.INT32), ends[:-1]], 0)
    tile_counts = (ends - starts + width - 1) // width
    tile_ends = cumsum(tile_counts)
    first_tiles, tiles = tile_ends - tile_counts, ops.iota((2 * count - 1,), 0)
    group = ops.minimum(_count_reached(tile_ends, tiles), count - 1)
    sources = (starts[group] + (tiles - first_tiles[group]) * width)[:, None] + ops.iota((1, width), 1)
    tiling = ragged, sources, sources < ends[group][:, None], _TILE, ragged
    if ragged in summed:
        parts = _product(a.picked(*tiling), b.picked(*tiling), summed, options)
        x = parts.arranged([_TILE, *parts.others(_TILE)])
        zeros = ops.full((count, *x.shape[1:]), 0, x.dtype)
        return _Named(
            ops.scatter(scalar_ops.ADD, zeros, x, [group], [0], False), [_GROUP, *parts.others(_TILE)]
        )
    parts = _product(
        a.picked(*tiling), b.picked(_GROUP, group, tiles < tile_ends[-1], _TILE), summed, options
    )
    rest, owner = parts.others(_TILE, ragged), ops.minimum(_count_reached(ends, rows), count - 1)
    x = parts.arranged([_TILE, ragged, *rest])
    flat = _Named(ops.reshape(x, (x.shape[0] * width, *x.shape[2:])), [ragged, *rest])
    return flat.picked(ragged, first_tiles[owner] * width + rows - starts[owner], rows < ends[-1], ragged)


def _grouped_matmul(a: Array, b: Array, sizes: Array, dtype: Any, precision: Any) -> Array:
    def in_tiles(a: Array, b: Array, sizes: Array) -> list[Array]:
        names, summed, order = ([_GROUP, 1, 2], [1], [0, 2]) if b.ndim == 3 else ([0, 2], [0], [_GROUP, 1, 2])
        options = {"precision": precision, "preferred_element_type": dtype}
        return [_grouped(_Named(a, [0, 1]), _Named(b, names), sizes, 0, summed, options).arranged(order)]

    body = trace_body(in_tiles, [x._type for x in (a, b, sizes)], _NAME).graph
    (matmul,) = (MATMUL.params(node) for node in all_nodes(body) if node.primitive is MATMUL)
    params = GroupedMatmulParams(
        body=body, dtype=body.output_types[0].dtype, precision=matmul["precision"], product=_grouped_matmul
    )
    return apply(GROUPED_MATMUL, (a, b, sizes), params)[0]


def _as_one_node(
    a: _Named, b: _Named, sizes: Array, ragged: int, summed: list[Any], options: Any
) -> _Named | None:
    """The product of matrices of floats, which lowering may compute with no tiles in memory."""
    x, y, other, columns = a.array, b.array, a.others(ragged), b.others(_GROUP, *a.names)
    shared = [ragged] if ragged in summed else [_GROUP, *other]
    if not (x.ndim == 2 and len(columns) == len(summed) == 1 and {*b.names} == {*shared, *columns}):
        return None
    if x.dtype != y.dtype or not dtypes.is_float(x.dtype) or 0 in (*x.shape, *y.shape):
        return None
    operands = a.arranged([ragged, *other]), b.arranged([*shared, *columns]), sizes
    result = _grouped_matmul(*operands, options["preferred_element_type"], options["precision"])
    return _Named(result, [_GROUP, *other, *columns] if ragged in summed else [ragged, *columns])


def _mapped(
    a: _Named, b: _Named, sizes: Array, outer: list[Any], ragged: int, summed: list[Any], options: Any
) -> _Named:
    """The product for sizes that vary along the `outer` axes."""
    if sizes.ndim == 1:
        return _as_one_node(a, b, sizes, ragged, summed, options) or _grouped(
            a, b, sizes, ragged, summed, options
        )
    name, names = outer[0], list[Any]()

    def one(x: Array, y: Array, sizes: Array) -> Array:
        operands, inner = (
            (_Named(x, a.others(name)), _Named(y, b.others(name))),
            [s for s in summed if s != name],
        )
        result, names[:] = _mapped(*operands, sizes, outer[1:], ragged, inner, options)
        return result

    places = a.names.index(name), b.names.index(name) if name in b.names else None, 0
    stacked = vmap(one, places)(a.array, b.array, sizes)
    return _Named(ops.sum(stacked, [0]), names) if name in summed else _Named(stacked, [name, *names])


@with_out_sharding
def ragged_dot_general(
    lhs: Any,
    rhs: Any,
    group_sizes: Any,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: Any = None,
    preferred_element_type: Any = None,
    group_offset: None = None,
    out_sharding: Any = None,
) -> Array:
    """`dot_general`, with one axis of `lhs` cut into consecutive groups of `group_sizes` elements.

    If that axis is summed, each group has its own sum, along a new first axis. If it is a batch axis, the
    groups change nothing. Otherwise each group meets its own slice of `rhs`, and rows in no group give zeros.
    `group_sizes` is a vector, or has one for each place along the batch axes and then along the axes of the
    ragged one's kind that come before it. `group_offset` is not supported.
    """
    require_unset(_NAME, group_offset=group_offset)
    x, y = as_operand(_NAME, lhs, "biufc"), as_operand(_NAME, rhs, "biufc")
    sizes, numbers = as_operand(_NAME, group_sizes, "iu"), ragged_dot_dimension_numbers
    (summed, rhs_summed), (batch, rhs_batch) = (map(list, pair) for pair in numbers.dot_dimension_numbers)
    cut, grouped = list(numbers.lhs_ragged_dimensions), list(numbers.rhs_group_dimensions)
    free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
    rhs_free = [axis for axis in range(y.ndim) if axis not in (*rhs_summed, *rhs_batch, *grouped)]
    if (
        len(cut) != 1
        or len(grouped) != (cut[0] in free)
        or not 0 <= cut[0] < x.ndim
        or (len(summed), len(batch)) != (len(rhs_summed), len(rhs_batch))
        or sorted([*summed, *batch, *free]) != list(range(x.ndim))
        or sorted([*rhs_summed, *rhs_batch, *grouped, *rhs_free]) != list(range(y.ndim))
    ):
        raise TypeError(
            f"[{_NAME}] {numbers} does not fit shapes {x.shape} and {y.shape}. lhs needs one ragged axis, "
            "and rhs a group axis just if that is neither summed nor a batch axis."
        )
    kinds = [*batch, *(summed if cut[0] in summed else free)]
    outer = kinds[: kinds.index(cut[0])]
    if not sizes.ndim or (sizes.ndim > 1 and sizes.shape[:-1] != tuple(x.shape[axis] for axis in outer)):
        raise TypeError(
            f"[{_NAME}] group_sizes {sizes.shape} must be a vector, or follow axes {outer} of lhs."
        )
    if not sizes.shape[-1] or any(y.shape[axis] != sizes.shape[-1] for axis in grouped):
        raise TypeError(f"[{_NAME}] group_sizes {sizes.shape} needs a size for each group of rhs {y.shape}.")
    shared: dict[int, Any] = dict(zip([*rhs_summed, *rhs_batch, *grouped], [*summed, *batch, _GROUP]))
    a, b = _Named(x, list(range(x.ndim))), _Named(y, [shared.get(k, x.ndim + k) for k in range(y.ndim)])
    if any(x.shape[shared[k]] != y.shape[k] for k in (*rhs_summed, *rhs_batch)):
        raise TypeError(f"[{_NAME}] The summed and batch axes of {x.shape} and {y.shape} differ in size.")
    if x.shape[cut[0]] == 0:
        # One element that no group has gives the tiles something to read.
        padded = _with_one_more(a, cut[0]), _with_one_more(b, cut[0])
        options = precision, preferred_element_type
        result = ragged_dot_general(*padded, sizes * 0, numbers, *options)
        return result if cut[0] in summed else ops.slice_axis(result, [*batch, *free].index(cut[0]), 0, 0)
    numerics = {"precision": precision, "preferred_element_type": preferred_element_type}
    sizes = ops.maximum(ops.cast(sizes, dtypes.INT32), 0)
    product = _mapped(a, b, sizes, outer, cut[0], summed, numerics)
    return product.arranged([*[_GROUP] * (cut[0] in summed), *batch, *free, *(x.ndim + k for k in rhs_free)])


def _with_one_more(x: _Named, name: int) -> Array:
    shape = tuple(1 if each == name else size for each, size in zip(x.names, x.array.shape))
    return ops.full(shape, 0, x.array.dtype) if name in x.names else x.array


def ragged_dot(
    lhs: Any,
    rhs: Any,
    group_sizes: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    group_offset: None = None,
    out_sharding: Any = None,
) -> Array:
    """Multiply consecutive groups of the rows of `lhs` `[m, k]` each by its matrix of `rhs` `[groups, k, n]`.

    This is the layer of a mixture of experts. Rows beyond the last group give zeros.

    Example:
        >>> print(lax.ragged_dot(jnp.ones((4, 1)), jnp.array([[[2.0]], [[3.0]]]), jnp.array([1, 2])).T)
        [[2. 3. 3. 0.]]
    """
    numbers = RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), (0,), (0,))
    options = precision, preferred_element_type, group_offset, out_sharding
    return ragged_dot_general(lhs, rhs, group_sizes, numbers, *options)

"""`vmap`, and the batching of graphs."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from zyxf.core import ops, pytree
from zyxf.core.array import Array, is_array_like
from zyxf.core.leaks import call_user
from zyxf.core.placement import split_first_axis
from zyxf.core.refs import Ref, lending
from zyxf.core.tracing import (
    Closed,
    FlatFunction,
    NamedAxis,
    interpret,
    live,
    reapply,
    to_array,
    trace_body,
)
from zyxf.core.uses import Varies
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.types import ArrayType
from zyxf.transforms.arguments import memoised, name_of, replacing, require_callable, wraps
from zyxf.transforms.interpreters.recording import RecordingTrace
from zyxf.transforms.interpreters.rule_table import RuleTable


class MaybeBatched(NamedTuple):
    """An array under vmap. If it is `batched` its first axis is the mapped one. If not, all share it.

    Keeping that axis first costs nothing once compiled, as a transpose is only an index function.
    """

    array: Array
    batched: bool = False

    def stacked(self, size: Dim) -> Array:
        return self.array if self.batched else ops.broadcast_to(self.array, (size, *self.array.shape))


# A rule takes a node, its operands, at least one of which is batched, and the batch size.
BatchRule = Callable[[Node, list[MaybeBatched], Dim], Sequence[MaybeBatched]]
BATCH_RULES: RuleTable[BatchRule] = RuleTable("batch")
# Classes for which a library asked for a way of mapping that zyxf lacks.
UNMAPPABLE: set[type] = set()
# Containers that record their shape, as sparse arrays do. From one, its leaves' mapped axis and a size, the
# function makes one whose shape has that size at that axis. With None for the size, the shape loses the axis.
SHAPED: dict[type, Callable[[Any, Any, Dim | None], Any]] = {}


def _stepper(size: Dim) -> Callable[[Node, list[MaybeBatched]], Sequence[MaybeBatched]]:
    def step(node: Node, operands: list[MaybeBatched]) -> Sequence[MaybeBatched]:
        if any(operand.batched for operand in operands):
            return BATCH_RULES[node.primitive](node, operands, size)
        return [MaybeBatched(result) for result in reapply(node, [operand.array for operand in operands])]

    return step


class BatchTrace(RecordingTrace[MaybeBatched]):
    def __init__(self, name: str, size: Dim) -> None:
        super().__init__(name, MaybeBatched, _stepper(size))
        self.size = size

    def array_for(self, meaning: MaybeBatched) -> Array:
        return self.argument(element_type(meaning.array._type), meaning) if meaning.batched else meaning.array

    def lower_value(self, value: Value, loses_derivative: bool) -> Array:
        array, batched = self.meaning(value)
        if batched:
            raise Varies(
                f"they differ along the axis that {self.name} maps.",
                "If it is a setting, leave its argument unmapped with in_axes=None.",
            )
        return array


def element_type(type: ArrayType) -> ArrayType:
    return type.with_shape(type.shape[1:])


def stacked_type(type: ArrayType, size: Dim) -> ArrayType:
    return type.with_shape((size, *type.shape))


def vmap_flat(
    function: FlatFunction,
    arguments: Sequence[MaybeBatched],
    size: Dim,
    name: str,
    axis_name: Hashable | None = None,
) -> list[MaybeBatched]:
    positions = None if axis_name is None else ops.iota((size,), 0)
    with BatchTrace(name, size) as trace:
        if positions is not None:
            trace.axis = NamedAxis(axis_name, size, trace.array_for(MaybeBatched(positions, True)))
        return trace.finish(function(*map(trace.array_for, arguments)))


class BatchedGraph(NamedTuple):
    closed: Closed
    batched_outputs: tuple[bool, ...]


def batch_graph(
    graph: Graph, batched: tuple[bool, ...], size: Dim, forced: tuple[bool, ...] | None = None
) -> BatchedGraph:
    """`graph` over a batch of `size`. Outputs that are `forced` are batched even if all elements agree."""

    def derive() -> BatchedGraph:
        batched_outputs: list[bool] = []

        def mapped(*arguments: Array) -> list[Array]:
            results = interpret(
                graph, dict(zip(graph.inputs, map(MaybeBatched, arguments, batched))), _stepper(size)
            )
            batched_outputs.extend(r.batched or f for r, f in zip(results, forced or [False] * len(results)))
            return [r.stacked(size) if flag else r.array for r, flag in zip(results, batched_outputs)]

        types = [stacked_type(type, size) if flag else type for type, flag in zip(graph.input_types, batched)]
        return BatchedGraph(trace_body(mapped, types, "vmap"), tuple(batched_outputs))

    return memoised(graph, ("vmap", batched, size, forced), derive)


def _checked_axis(axis: Any, rank: int, option: str, subject: Callable[[], str]) -> int:
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"vmap's {option} must hold integers or None, but got {axis!r}.")
    if not -rank <= axis < rank:
        raise ValueError(
            f"vmap's {option} names axis {axis} of {subject()}, which has no such axis. "
            "Name one that it has, or None to leave it unmapped."
        )
    return int(axis) % rank


def _batch_size(sizes: dict[int, Dim], axis_size: Dim | None, describe: Callable[[int], str]) -> Dim:
    distinct = {*sizes.values()} | ({axis_size} if axis_size is not None else set())
    if not distinct:
        raise ValueError("vmap needs at least one argument with a mapped axis, or an axis_size.")
    if len(distinct) > 1:
        examples = {size: position for position, size in reversed(sizes.items())}
        found = [f"{size} in {describe(position)}" for size, position in reversed(examples.items())]
        found += [f"axis_size={axis_size}"] * (axis_size is not None)
        raise ValueError(
            f"vmap's mapped axes must have one size, but got {'; '.join(found)}. "
            "Use in_axes to say which axis of each argument is mapped, or None for none."
        )
    return distinct.pop()


def _refuse_unmappable(node: Any) -> bool:
    if type(node) in UNMAPPABLE:
        raise NotImplementedError(f"vmap cannot map a {type(node).__name__}: zyxf lacks register_vmappable.")
    return False


def _reshaped(tree: Any, axes: Sequence[Any], size: Dim | None) -> Any:
    """`tree` with the recorded shapes changed. `axes` has the mapped axis of each leaf."""
    nodes, structure = pytree.flatten(tree, lambda node: type(node) in SHAPED)
    remaining = iter(axes)

    def change(node: Any) -> Any:
        if type(node) not in SHAPED:
            next(remaining)
            return node
        own = {next(remaining) for _ in pytree.flatten(node)[0]}
        # With an axis for each leaf, the caller maps the arrays within, and the shape is one element's.
        return node if len(own) != 1 or None in own else SHAPED[type(node)](node, own.pop(), size)

    return structure.unflatten(map(change, nodes)) if any(type(x) in SHAPED for x in nodes) else tree


def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable | None = None,
    axis_size: int | None = None,
    spmd_axis_name: Hashable | None = None,
    sum_match: bool = False,
) -> Callable[..., Any]:
    """Make a function that applies another to each slice along an axis, and stacks the results.

    There is no loop: each operation within is replaced by one over the whole batch.

    Args:
        fun: A function of one batch element.
        in_axes: The axis to map in each positional argument, or None for an argument that all elements share.
            It is one value for all, or a tuple with an entry for each, which may be a pytree that stops at or
            short of the argument's leaves. Keyword arguments are mapped along their first axis.
        out_axes: Where the mapped axis goes in each result, in the same form. None is for a result that is
            the same for all elements.
        axis_name: A name by which collectives, such as `lax.psum`, can refer to the mapped axis.
        axis_size: The size of the mapped axis. It is needed only if no argument is mapped.
        spmd_axis_name: The axes of the current mesh to split the mapped axis of the results over.
        sum_match: Whether a result that varies, but whose `out_axes` is None, is summed and not refused.

    Returns:
        A function with the arguments of `fun`, in which the mapped arrays have one more axis.

    Example:
        >>> matrix, vector = jnp.array([[1, 2], [3, 4], [5, 6]]), jnp.array([10, 1])
        >>> zyxf.vmap(jnp.dot, in_axes=(0, None))(matrix, vector)
        Array([12, 34, 56], dtype=int32)
    """
    require_callable(fun, "vmap")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    name = f"vmap({name_of(fun)}{'' if axis_name is None else f', axis_name={axis_name!r}'})"

    @wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = pytree.flatten((args, kwargs))
        if UNMAPPABLE:
            pytree.flatten((args, kwargs), _refuse_unmappable)
        axes = [*pytree.broadcast_prefix(in_axes, args, "vmap's in_axes")]
        axes += [0] * (len(leaves) - len(axes))
        if SHAPED:
            leaves, structure = pytree.flatten(_reshaped((args, kwargs), axes, None))
        refs = {p: leaf for p, leaf in enumerate(leaves) if type(leaf) is Ref and axes[p] is not None}
        if len(set(refs.values())) < len(refs):
            raise ValueError(f"A Ref is among the arguments of {name} twice. Pass each only once.")
        leaves = replacing(leaves, list(refs), [ref._read() for ref in refs.values()]) if refs else leaves
        arrays = {p: live(to_array(leaves[p])) for p, axis in enumerate(axes) if axis is not None}

        def describe(position: int) -> str:
            path = "".join(map(str, pytree.leaf_paths(structure)[position][1:]))
            return f"argument {path} (shape {arrays[position].shape})"

        stacks = {
            p: ops.move_axis(x, _checked_axis(axes[p], x.ndim, "in_axes", lambda p=p: describe(p)), 0)  # type: ignore[misc]
            for p, x in arrays.items()
        }
        size = _batch_size({p: stack.shape[0] for p, stack in stacks.items()}, axis_size, describe)
        result = None
        written: list[int] = []

        def flat(*tracers: Array) -> list[Array]:
            nonlocal result
            own = dict(zip(stacks, tracers))
            opened = {p: Ref(own[p]) for p in refs}
            positional, keywords = structure.unflatten(
                replacing(leaves, list(own), list((own | opened).values()))
            )
            result = call_user(fun, *positional, **keywords)
            written.extend(p for p, ref in opened.items() if ref._read() is not own[p])
            returned = [to_array(leaf) for leaf in pytree.flatten(result)[0] if is_array_like(leaf)]
            return [*(opened[p]._read() for p in written), *returned]

        with lending(refs.values()):
            outputs = vmap_flat(
                flat, [MaybeBatched(stack, True) for stack in stacks.values()], size, name, axis_name
            )
        if spmd_axis_name is not None:
            outputs = [
                x._replace(array=split_first_axis(x.array, spmd_axis_name)) if x.batched else x
                for x in outputs
            ]
        for p, contents in zip(written, outputs):
            refs[p]._write(ops.move_axis(contents.stacked(size), 0, axes[p] % refs[p].ndim))
        return _place_batch_axes(result, outputs[len(written) :], out_axes, size, sum_match)

    return mapped


def _place_batch_axes(
    result: Any, outputs: Sequence[MaybeBatched], out_axes: Any, size: Dim, sums: bool
) -> Any:
    """`result` with its arrays replaced by `outputs`, their mapped axes where `out_axes` puts them."""
    leaves, structure = pytree.flatten(result)
    remaining = iter(outputs)

    def place(position: int, axis: Any) -> Any:
        def describe() -> str:
            return pytree.leaf_names(structure, "the result")[position]

        leaf = leaves[position]
        if not is_array_like(leaf):
            if axis is not None:
                raise TypeError(f"vmap cannot stack {describe()}, which is {type(leaf).__name__}.")
            return leaf
        output = next(remaining)
        if axis is not None:
            stack = output.stacked(size)
            axis = _checked_axis(axis, stack.ndim, "out_axes", lambda: f"{describe()} (shape {stack.shape})")
            return ops.move_axis(stack, 0, axis)
        if output.batched and sums:
            return ops.sum(output.array, (0,))
        if output.batched:
            raise ValueError(
                f"vmap's out_axes is None for {describe()}, but it varies along the mapped axis."
            )
        return output.array if isinstance(leaf, Array) else leaf

    axes = pytree.broadcast_prefix(out_axes, result, "vmap's out_axes")
    stacked = structure.unflatten([place(position, axis) for position, axis in enumerate(axes)])
    return _reshaped(stacked, axes, size) if SHAPED else stacked

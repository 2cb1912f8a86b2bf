"""Loops that are traced once, whatever their number of steps."""

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array, type_of
from zyxf.core.leaks import call_user
from zyxf.core.manual import vary
from zyxf.core.pytree import PyTreeDef
from zyxf.core.tracing import Closed, is_concrete, replay, to_array, trace_body
from zyxf.errors import ConcretizationTypeError, TracerIntegerConversionError
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim, SymbolicDim, provably_le
from zyxf.graph.lists import sections, selected
from zyxf.graph.splits import MeshType
from zyxf.graph.types import ArrayType
from zyxf.lax.operands import as_dim
from zyxf.settings import config
from zyxf.transforms.arguments import flatten_arrays, name_of, require_callable
from zyxf.transforms.interpreters.batching import element_type, vmap
from zyxf.transforms.interpreters.partial_eval import merge
from zyxf.transforms.rules.bodies import apply_scan, apply_while, arguments_of, rewired
from zyxf.transforms.staging.closed_refs import ClosedRefs, sharing_refs
from zyxf.transforms.staging.trace_cache import eager_body


class _Carry:
    """A loop's carry, whose structure and types its body must keep."""

    def __init__(self, initial: Any, loop: str) -> None:
        self.arrays, self.structure = flatten_arrays(initial, f"{loop}'s initial carry")
        self.loop = loop

    @property
    def names(self) -> list[str]:
        return pytree.leaf_names(self.structure, "carry")

    def leaves_of(self, returned: Any) -> list[Array]:
        arrays, structure = flatten_arrays(returned, f"{self.loop}'s new carry")
        if structure != self.structure:
            where, before, after = pytree.first_difference(self.structure, structure, "carry")
            raise TypeError(
                f"The body of {self.loop} must return a carry with the structure that it is given, "
                f"but {where} goes in as {before} and comes out as {after}."
            )
        return arrays

    def trace(self, body: Callable[..., Sequence[Array]], others: Sequence[ArrayType] = ()) -> Closed:
        """Trace `body`. A weak initial value, such as 0, takes the dtype that the body gives it."""
        while True:
            closed = trace_body(
                body, [*(array._type for array in self.arrays), *others], f"the body of {self.loop}"
            )
            promoted = list(builtins.map(_promoted, self.arrays, closed.graph.output_types))
            if all(builtins.map(operator.is_, promoted, self.arrays)):
                break
            self.arrays = promoted
        for name, array, new in zip(self.names, self.arrays, closed.graph.output_types):
            if not array._type.matches(new):
                raise TypeError(
                    f"The body of {self.loop} must keep the carry's types, but {name} goes in as "
                    f"{array._type} and comes out as {new}. Give the initial value that shape and dtype, "
                    "or convert the new one."
                )
        return closed

    def promote_for(self, body: Closed) -> None:
        """Give the arrays the types that `trace` gave others like them."""
        self.arrays = [
            x if x._type == value.type else ops.cast(x, value.type.dtype, value.type.weak_type)
            for x, value in zip(self.arrays, arguments_of(body))
        ]


def _promoted(initial: Array, new: ArrayType) -> Array:
    if isinstance(new, MeshType):
        initial = vary(initial, new.mesh, new.varying)
    if not initial.weak_type or initial.dtype == new.dtype or new.dtype not in dtypes.NUMERIC:
        return initial
    dtype, weak = dtypes.promote((initial.dtype, True), (new.dtype, new.weak_type))
    return initial if dtype == initial.dtype else ops.cast(initial, dtype, weak)


def _common_length(arrays: Sequence[Array], structure: PyTreeDef, length: Any, loop: str) -> Dim:
    lengths = {
        name: x.shape[0] if x.shape else None for name, x in zip(pytree.leaf_names(structure, "xs"), arrays)
    }
    if length is not None:
        lengths["length"] = length if isinstance(length, SymbolicDim) else operator.index(length)
    if len(set(lengths.values())) != 1 or None in lengths.values():
        found = ", ".join(
            f"{'no axis' if size is None else size} for {name}" for name, size in lengths.items()
        )
        raise ValueError(
            f"{loop} needs one length, from `length` or the first axis of each xs, but got {found or 'none'}."
        )
    common = next(iter(lengths.values()))
    if isinstance(common, int) and common < 0:
        raise ValueError(f"{loop}'s length cannot be negative, but is {common}.")
    return common  # type: ignore[return-value]


def _row(x: Array, position: int) -> Array:
    return ops.reshape(ops.slice_axis(x, 0, position, 1), x.shape[1:])


def _stacked(rows: Sequence[Array]) -> Array:
    return ops.concatenate([ops.reshape(row, (1, *row.shape)) for row in rows], 0)


def _written_out(
    step: Callable[..., Sequence[Array]],
    carry: Sequence[Array],
    sequences: Sequence[Array],
    count: int,
    reverse: bool,
) -> list[list[Array]]:
    """`count` steps of a scan, one after another."""
    rows = {}
    for position in reversed(range(count)) if reverse else range(count):
        carry, rows[position] = sections(step(*carry, *(_row(x, position) for x in sequences)), len(carry))
    return [list(carry), [_stacked(column) for column in zip(*(rows[position] for position in range(count)))]]


def _scan_in_blocks(
    body: Closed, carry: list[Array], sequences: list[Array], length: Dim, reverse: bool, block: int
) -> list[list[Array]]:
    """A scan whose body does `block` steps. The steps that are left over come after it."""
    blocks, leftover = length // block, operator.index(length % block)

    def step(*arguments: Array) -> list[Array]:
        return replay(body.graph, [*body.captures, *arguments])

    def several_steps(*arguments: Array) -> list[Array]:
        final, stacks = _written_out(step, arguments[: len(carry)], arguments[len(carry) :], block, reverse)
        return final + stacks

    first, rest = (leftover, 0) if reverse else (0, blocks * block)
    folded = [
        ops.reshape(ops.slice_axis(x, 0, first, blocks * block), (blocks, block, *x.shape[1:]))
        for x in sequences
    ]
    types = [array._type for array in carry] + [element_type(x._type) for x in folded]
    final, stacks = apply_scan(trace_body(several_steps, types, "scan"), [], carry, folded, blocks, reverse)
    stacks = [ops.reshape(stack, (blocks * block, *stack.shape[2:])) for stack in stacks]
    if leftover:
        rows = [ops.slice_axis(x, 0, rest, leftover) for x in sequences]
        final, last = _written_out(step, final, rows, leftover, reverse)
        stacks = [ops.concatenate(pair[::-1] if reverse else pair, 0) for pair in zip(stacks, last)]
    return [final, stacks]


def _without_unchanged(body: Closed, carry: Sequence[Array]) -> tuple[Closed, list[bool]]:
    """`body` with the carries that it only passes on as constants, and which they are."""
    inputs, rows = sections(arguments_of(body), len(carry))
    unchanged = list(builtins.map(operator.is_, inputs, body.graph.outputs))
    changed = [not flag for flag in unchanged]
    outputs = selected(body.graph.outputs[: len(carry)], changed) + list(body.graph.outputs[len(carry) :])
    return rewired(body, selected(inputs, unchanged) + selected(inputs, changed) + rows, outputs), unchanged


def _scan(f: Callable[..., Any], init: Any, *others: Any) -> tuple[Any, Any]:
    """As `_pure_scan`. The contents of the `Ref`s that `f` closes over join the carry."""

    def threaded(refs: ClosedRefs) -> tuple[Any, Any]:
        def step(carry: Any, x: Any) -> Any:
            (state, row), contents = refs.call(f, carry[1], carry[0], x)
            return (state, contents), row

        (final, contents), rows = _pure_scan(step, (init, refs.read()), *others)
        refs.write(contents)
        return final, rows

    return sharing_refs(lambda: _pure_scan(f, init, *others), threaded)


def _pure_scan(
    f: Callable[..., Any], init: Any, xs: Any, length: Any, reverse: bool, unroll: Any, loop: str
) -> tuple[Any, Any]:
    require_callable(f, loop)
    carry, (sequences, structure) = _Carry(init, loop), flatten_arrays(xs, "xs")
    length = _common_length(sequences, structure, length, loop)
    if operator.index(unroll) < 0:
        raise ValueError(f"{loop}'s unroll must be a bool or a count that is not negative, but is {unroll}.")
    row_structures: list[PyTreeDef] = []

    def step(*arguments: Array) -> list[Array]:
        before, row = sections(arguments, len(carry.arrays))
        pair = call_user(f, carry.structure.unflatten(before), structure.unflatten(row))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                f"{name_of(f)} must return a pair (carry, y) to {loop}, "
                f"but returned {pytree.flatten(pair)[1]}."
            )
        rows, row_structure = flatten_arrays(pair[1], f"{loop}'s y")
        row_structures.append(row_structure)
        return carry.leaves_of(pair[0]) + rows

    if config.read("disable_jit") and length != 0:
        final, stacks = _written_out(step, carry.arrays, sequences, length, reverse)
        return carry.structure.unflatten(final), row_structures[-1].unflatten(stacks)
    row_types = tuple(element_type(x._type) for x in sequences)
    key = loop, carry.structure, structure, tuple(x._type for x in carry.arrays), row_types
    body, y_structure = eager_body(f, key, lambda: (carry.trace(step, row_types), row_structures[-1]))
    carry.promote_for(body)
    block = 1 if unroll is False else length if unroll is True or unroll == 0 else unroll
    if isinstance(block, SymbolicDim):
        raise ConcretizationTypeError(
            f"{loop} cannot write out its steps, since their number, {length}, is known only at run time. "
            "Give unroll a count, or leave the axis out of dynamic_axes."
        )
    # A symbolic number of leftover steps may be 0, and each size at which it is would compile again.
    if block != 1 and length != 0 and isinstance(length % block, int):
        block = min(block, length) if isinstance(length, int) else block
        final, stacks = _scan_in_blocks(body, carry.arrays, sequences, length, reverse, block)
    else:
        body, unchanged = _without_unchanged(body, carry.arrays)
        constants, changing = (
            selected(carry.arrays, unchanged),
            selected(carry.arrays, [not u for u in unchanged]),
        )
        final, stacks = apply_scan(body, constants, changing, sequences, length, reverse)
        final = merge(unchanged, final, constants)
    return carry.structure.unflatten(final), y_structure.unflatten(stacks)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[Any, Any]:
    """Loop over the first axis of some arrays, carrying a state from step to step.

    Each step is `carry, y = f(carry, x)`. `f` is traced, not run for each step, so compile time does not grow
    with the length. The loop can be differentiated in both modes.

    Args:
        f: Takes the carry and one slice of `xs`, and returns `(carry, y)`. The new carry must have the
            structure, shapes and dtypes of the old one.
        init: The first carry, a pytree of arrays. A Python number takes the dtype that `f` promotes it to.
        xs: A pytree of arrays whose first axes have one length. If it is None, `f` gets None at each step.
        length: The number of steps. It is needed only if `xs` holds no array.
        reverse: Whether to go from the last slice to the first. Each `y` is still stored at its slice's
            position.
        unroll: How many steps are written out in each iteration of the compiled loop. True or 0 writes out
            all of them.
        _split_transpose: A hint on how to schedule the backward loop. It changes no result, and the compiler
            makes its own choice.

    Returns:
        The last carry, and the `y` of every step stacked along a new first axis.

    Example:
        >>> total, before = lax.scan(lambda total, x: (total + x, total), 0.0, jnp.arange(4.0))
        >>> print(total, before)
        6.0 [0. 0. 1. 3.]
    """
    return _scan(f, init, xs, length, bool(reverse), unroll, "scan")


def _while(test: Callable[[Any], Any], step: Callable[[Any], Any], initial: Any, loop: str) -> Any:
    def threaded(refs: ClosedRefs) -> Any:
        def condition(carry: Any) -> Any:
            going, after = refs.call(test, carry[1], carry[0])
            if any(new is not old for old, new in zip(carry[1], after)):
                raise NotImplementedError(f"The condition of {loop} can read a Ref, but cannot write to one.")
            return going

        final, contents = _pure_while(
            condition, lambda carry: refs.call(step, carry[1], carry[0]), (initial, refs.read()), loop
        )
        refs.write(contents)
        return final

    return sharing_refs(lambda: _pure_while(test, step, initial, loop), threaded)


def _pure_while(test: Callable[[Any], Any], step: Callable[[Any], Any], initial: Any, loop: str) -> Any:
    if config.read("disable_jit"):
        while is_concrete(going := to_array(test(initial))):
            if not going:
                return initial
            initial = step(initial)
    carry = _Carry(initial, loop)

    def condition(*arrays: Array) -> list[Array]:
        going = call_user(test, carry.structure.unflatten(arrays))
        leaves, structure = flatten_arrays(going, f"{loop}'s condition")
        if structure.num_nodes != 1 or [leaf._type[:2] for leaf in leaves] != [((), dtypes.BOOL)]:
            got = structure.unflatten(leaf._type for leaf in leaves)
            raise TypeError(f"The condition of {loop} must be one bool of rank 0, but is {got}.")
        return leaves

    body = carry.trace(lambda *arrays: carry.leaves_of(call_user(step, carry.structure.unflatten(arrays))))
    tested = trace_body(condition, [array._type for array in carry.arrays], f"the condition of {loop}")
    return carry.structure.unflatten(apply_while(tested, body, [], carry.arrays, carry.names))


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Repeat `value = body_fun(value)` for as long as `cond_fun(value)` is true.

    Unlike in Python's `while`, the condition may depend on traced values. The loop has a forward-mode
    derivative only: for `grad`, use `scan`, or `fori_loop` with fixed bounds. Under `vmap`, each batch
    element keeps its value from the moment that its own condition is false.

    Args:
        cond_fun: Takes the value, and returns a scalar bool.
        body_fun: Takes the value, and returns the next one, with the same structure, shapes and dtypes.
        init_val: The first value, a pytree of arrays.

    Returns:
        The first value for which `cond_fun` is false.

    Example:
        >>> print(lax.while_loop(lambda n: n < 100, lambda n: 2 * n, 1))
        128
    """
    require_callable(cond_fun, "while_loop")
    require_callable(body_fun, "while_loop")
    return _while(cond_fun, body_fun, init_val, "while_loop")


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """Run `value = body_fun(i, value)` for each `i` in `range(lower, upper)`.

    If both bounds are known while tracing, this is a `scan`. If one is traced, it is a `while_loop`, and so
    has no reverse-mode derivative. Error messages call the pair `(i, value)` the carry.

    Args:
        lower: The first `i`, an integer scalar.
        upper: One more than the last `i`.
        body_fun: Takes `i` and the value, and returns the next value, with the same structure, shapes and
            dtypes.
        init_val: The first value, a pytree of arrays.
        unroll: As for `scan`. It needs bounds that are known while tracing.

    Returns:
        The value after the last step, or `init_val` if the range is empty.

    Example:
        >>> print(lax.fori_loop(1, 6, lambda i, factorial: i * factorial, 1))
        120
    """
    require_callable(body_fun, "fori_loop")
    first, end = type_of(lower), type_of(upper)
    agree = first.dtype == end.dtype or first.weak_type or end.weak_type
    if (
        first.shape
        or end.shape
        or not (agree and dtypes.is_integer(first.dtype) and dtypes.is_integer(end.dtype))
    ):
        raise TypeError(
            f"fori_loop's bounds must be integers of rank 0 and one dtype, but are {first} and {end}."
        )
    dtype, weak = dtypes.promote(first[1:], end[1:])
    start = ops.convert(lower, dtype, weak)

    def step(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        return ops.add(carry[0], 1), body_fun(*carry)

    try:
        steps = as_dim("fori_loop", upper) - as_dim("fori_loop", lower)
    except (ConcretizationTypeError, TracerIntegerConversionError):
        if unroll not in (None, False, 1) or unroll is True:
            raise ValueError("fori_loop can unroll only if its bounds are known when it is traced.") from None
        stop = ops.convert(upper, dtype, weak)
        return _while(lambda carry: ops.lt(carry[0], stop), step, (start, init_val), "fori_loop")[1]
    steps = 0 if provably_le(steps, 0) else steps
    if config.read("disable_jit") and steps == 0:
        return init_val
    unroll = 1 if unroll is None else unroll
    return _scan(
        lambda carry, _: (step(carry), None), (start, init_val), None, steps, False, unroll, "fori_loop"
    )[0][1]


def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Apply `f` to each slice along the first axis of `xs`, in a loop, and stack the results.

    The result is that of `vmap(f)(xs)`, but the intermediate values of only one slice, or one batch of
    slices, are in memory at a time.

    Args:
        f: Takes one slice of `xs`, and returns a pytree of arrays.
        xs: A pytree of arrays whose first axes have one length.
        batch_size: If it is given, each step applies `vmap(f)` to this many slices. It need not divide the
            length, and 0 means all of them.

    Returns:
        The results of `f`, stacked along a new first axis.

    Example:
        >>> print(lax.map(jnp.sum, jnp.arange(6).reshape(3, 2)))
        [1 5 9]
    """
    require_callable(f, "map")
    if batch_size is None:
        return _scan(lambda _, x: ((), f(x)), (), xs, None, False, 1, "map")[1]
    arrays, structure = flatten_arrays(xs, "xs")
    length = _common_length(arrays, structure, None, "map")
    if operator.index(batch_size) < 0:
        raise ValueError(f"map's batch_size cannot be negative, but is {batch_size}.")
    if batch_size == 0 or batch_size >= length:
        return vmap(f)(xs)
    whole = length // batch_size * batch_size
    batches = [
        ops.reshape(ops.slice_axis(x, 0, 0, whole), (whole // batch_size, batch_size, *x.shape[1:]))
        for x in arrays
    ]
    stacks, result_structure = pytree.flatten(map(vmap(f), structure.unflatten(batches)))
    results = [ops.reshape(stack, (whole, *stack.shape[2:])) for stack in stacks]
    if whole != length:
        rest = vmap(f)(structure.unflatten(ops.slice_axis(x, 0, whole, length - whole) for x in arrays))
        results = [ops.concatenate(pair, 0) for pair in zip(results, pytree.flatten(rest)[0])]
    return result_structure.unflatten(results)

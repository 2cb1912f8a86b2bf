"""Choices that are made at run time. Only the chosen branch runs."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.bounds import check_index
from zyxf.core.eager import committed_device
from zyxf.core.tracing import ONLY_CONCRETE, Closed, apply, is_concrete, replay, state, to_array, trace_body
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.types import ArrayType
from zyxf.runtime.discovery import default_device
from zyxf.settings import config
from zyxf.transforms.arguments import FlatFunction, flatten_arrays, require_callable
from zyxf.transforms.rules.bodies import apply_cond
from zyxf.transforms.staging.closed_refs import sharing_refs

_NO_OPERAND: Any = object()


def _choose(
    index: Array, branches: dict[str, Callable[..., Any]], operands: tuple[Any, ...], name: str
) -> Any:
    def among(*functions: Callable[..., Any]) -> Any:
        return _choose_pure(index, dict(zip(branches, functions)), operands, name)

    return sharing_refs(
        lambda: among(*branches.values()), lambda refs: refs.around(among, *branches.values())
    )


def _choose_pure(
    index: Array, branches: dict[str, Callable[..., Any]], operands: tuple[Any, ...], name: str
) -> Any:
    for branch in branches.values():
        require_callable(branch, name)
    if config.read("disable_jit") and is_concrete(index):
        return list(branches.values())[int(index)](*operands)
    arrays, structure = flatten_arrays(operands, f"{name}'s operand ")
    functions, traced = _traced(branches, structure, [array._type for array in arrays], name)
    for function, closed in zip(functions[1:], traced[1:]):
        _require_agreement(name, functions[0], traced[0], function, closed)
    # As in JAX, the first branch decides which results are weak.
    chosen = _picked(index, traced, arrays) or apply_cond(index, traced, arrays)
    results = zip(chosen, traced[0].graph.output_types)
    return functions[0].result_structure.unflatten(
        x if x.weak_type == first.weak_type else ops.cast(x, x.dtype, first.weak_type) for x, first in results
    )


def _traced(
    branches: dict[str, Callable[..., Any]], structure: Any, types: Sequence[ArrayType], name: str
) -> tuple[list[FlatFunction], list[Closed]]:
    """As in JAX, a function that is several of the branches is called once."""
    first: dict[int, tuple[FlatFunction, Closed]] = {}
    functions, traced = [], []
    for label, branch in branches.items():
        if id(branch) in first:
            function, (graph, captures) = first[id(branch)]
            closed = trace_body(lambda *xs: replay(graph, [*captures, *xs]), types, f"{label} of {name}")  # noqa: B023
        else:
            function = FlatFunction(branch, structure, label)
            closed = trace_body(function, types, f"{label} of {name}")
            first[id(branch)] = function, closed
        functions.append(function)
        traced.append(closed)
    return functions, traced


def _picked(index: Array, branches: Sequence[Closed], operands: Sequence[Array]) -> list[Array] | None:
    """The results, if this runs now and no branch computes anything.

    A scalar that a branch closes over is a literal in it, so each new value would compile a program.
    """
    arrays: list[Any] = [index, *operands, *(x for branch in branches for x in branch.captures)]
    if (
        state.stack
        or any(node.primitive is not prim.CONSTANT for branch in branches for node in branch.graph.nodes)
        or not ONLY_CONCRETE.issuperset(map(type, arrays))
        or committed_device(arrays) is not None
    ):
        return None
    graph, captures = branches[int(index)]
    # Each is a new array, so that donating it leaves the operand alive.
    return [
        apply(prim.RESHAPE, [x], prim.ReshapeParams(shape=x.shape))[0]
        for x in replay(graph, [*captures, *operands])
    ]


def _require_agreement(
    name: str, first: FlatFunction, first_traced: Closed, other: FlatFunction, other_traced: Closed
) -> None:
    differences: list[tuple[Any, Any, Any]]
    if first.result_structure != other.result_structure:
        differences = [pytree.first_difference(first.result_structure, other.result_structure, "result")]
    else:
        leaves = zip(
            pytree.leaf_names(first.result_structure, "result"),
            first_traced.graph.output_types,
            other_traced.graph.output_types,
        )
        differences = [(where, x, y) for where, x, y in leaves if not x.matches(y)]
    for where, x, y in differences:
        raise TypeError(
            f"The branches of {name} must return the same structure, shapes and dtypes, but {where} is "
            f"{x} in {first.name} and {y} in {other.name}. Convert or reshape one to match."
        )


def _operands(operands: tuple[Any, ...], operand: Any, name: str) -> tuple[Any, ...]:
    if operand is not _NO_OPERAND and operands:
        raise TypeError(f"{name} takes operands by position or one as `operand`, but not both.")
    return operands if operand is _NO_OPERAND else (operand,)


def cond(
    pred: Any,
    true_fun: Callable[..., Any],
    false_fun: Callable[..., Any],
    *operands: Any,
    operand: Any = _NO_OPERAND,
) -> Any:
    """Call one of two functions, chosen by a value that may be traced.

    Both functions are traced, but only the chosen one runs. Under `vmap`, if `pred` is batched, both run and
    each batch element keeps its own result. `cond(pred, x, true_fun, y, false_fun)` gives each function an
    operand of its own.

    Args:
        pred: A scalar bool, or a number, which counts as true unless it is 0.
        true_fun: Called with the operands if `pred` is true.
        false_fun: Called with them otherwise. It must return the same structure, shapes and dtypes as
            `true_fun`.
        *operands: Pytrees of arrays. The functions may also close over arrays.
        operand: A single operand by keyword, in place of `operands`.

    Returns:
        The result of the chosen function.

    Example:
        >>> halve_or_grow = lambda n: lax.cond(n % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, n)
        >>> print(zyxf.jit(halve_or_grow)(7))
        22
    """
    if len(operands) == 2 and callable(false_fun) and callable(operands[1]) and not callable(true_fun):
        # The older form, `cond(pred, true_operand, true_fun, false_operand, false_fun)`.
        on_true, on_false, pair = false_fun, operands[1], (true_fun, operands[0])
        return cond(pred, lambda x, _: on_true(x), lambda _, y: on_false(y), *pair, operand=operand)
    test = to_array(pred)
    if test.shape or test.dtype not in dtypes.NUMERIC:
        raise TypeError(
            f"cond's predicate must be a bool or a number of rank 0, but is {test._type}. See numpy.where."
        )
    index = ops.cast(ops.cast(test, dtypes.BOOL), dtypes.INT32)
    return _choose(
        index, {"false_fun": false_fun, "true_fun": true_fun}, _operands(operands, operand, "cond"), "cond"
    )


def switch(
    index: Any, branches: Sequence[Callable[..., Any]], *operands: Any, operand: Any = _NO_OPERAND
) -> Any:
    """Call one of several functions, chosen by an index that may be traced.

    All the branches are traced, but only the chosen one runs. Under `vmap`, if `index` is batched, all run
    and each batch element keeps its own result.

    Args:
        index: An integer scalar. One that is out of range is clamped to the first or the last branch.
        branches: Functions of the operands, which all return the same structure, shapes and dtypes.
        *operands: Pytrees of arrays. The branches may also close over arrays.
        operand: A single operand by keyword, in place of `operands`.

    Returns:
        The result of `branches[index](*operands)`.

    Example:
        >>> print(lax.switch(1, [jnp.negative, jnp.square, jnp.abs], 3.0))
        9.0
    """
    number, labelled = to_array(index), {f"branch {n}": branch for n, branch in enumerate(branches)}
    if number.shape or not dtypes.is_integer(number.dtype):
        raise TypeError(f"switch's index must be an integer of rank 0, but is {number._type}.")
    if not labelled:
        raise ValueError("switch needs at least one branch.")
    check_index("switch", number, len(labelled), "branches", wraps=False)
    last = min(len(labelled) - 1, dtypes.extremes(number.dtype)[1])
    clamped = ops.cast(ops.minimum(ops.maximum(number, 0), last), dtypes.INT32)
    return _choose(clamped, labelled, _operands(operands, operand, "switch"), "switch")


def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Call the function that is named for the default device, such as `cpu=` or `cuda=`, or else `default`.

    The choice is made while tracing. A back end's name, such as "opencl", counts before a platform's.
    """
    for name, function in per_platform.items():
        require_callable(function, f"platform_dependent's {name}")
    device = default_device()
    chosen = per_platform.get(device.backend, per_platform.get(device.platform, default))
    if chosen is None:
        raise ValueError(
            f"[platform_dependent] None of {list(per_platform)} is for {device.platform!r}. Give a default."
        )
    return chosen(*args)

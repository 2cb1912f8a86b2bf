"""Calls from a traced function back to Python. They run in order, on the thread that called it."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array, is_array_like
from zyxf.core.bounds import first_failure, is_check
from zyxf.core.source import user_line
from zyxf.core.tracing import apply, reapply, to_array
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node
from zyxf.graph.opaque import EFFECT_CALLBACK, PURE_CALLBACK, Callback, CallbackParams
from zyxf.graph.types import ArrayType
from zyxf.settings import config
from zyxf.transforms.arguments import flatten_arrays, name_of, replacing, require_callable
from zyxf.transforms.effects.host_calls import HostCall, element_by_element
from zyxf.transforms.interpreters.batching import MaybeBatched, stacked_type
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent
from zyxf.transforms.staging.stages import abstract_type

_SEQUENTIAL = ("sequential", "sequential_unrolled")
_VMAP_METHODS = (*_SEQUENTIAL, "expand_dims", "broadcast_all", "legacy_vectorized")


def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: None = None,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """Call a pure Python function on the host, from code that may be traced.

    The call may be skipped, shared or repeated, so it must have no effects. It has no derivative, unless you
    give it one with `custom_jvp` or `custom_vjp`.

    Args:
        callback: The function. It gets concrete arrays.
        result_shape_dtypes: A pytree like its result, whose leaves have the right `shape` and `dtype`.
        *args: Its arguments, which may be pytrees of arrays.
        sharding: Only None is supported.
        vmap_method: What `vmap` does. "sequential" calls it for each batch element. "expand_dims" and
            "broadcast_all" call it once with the batch as a leading axis, which an unmapped argument gets
            with size 1 or with the full size. With None, `vmap` raises.
        **kwargs: Its keyword arguments.

    Returns:
        The result of `callback`, as arrays.

    Example:
        >>> @zyxf.jit
        ... def median(x):
        ...     return zyxf.pure_callback(np.median, zyxf.ShapeDtypeStruct((), x.dtype), x)
        >>> print(median(jnp.array([9.0, 1.0, 4.0])))
        4.0
    """
    if vmap_method is not None and vmap_method not in _VMAP_METHODS:
        raise ValueError(f"vmap_method must be None or one of {_VMAP_METHODS}, but is {vmap_method!r}.")
    _refuse_sharding(sharding)
    return _call(PURE_CALLBACK, "pure_callback", callback, result_shape_dtypes, (args, kwargs), vmap_method)


def io_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: None = None,
    ordered: bool = False,
    **kwargs: Any,
) -> Any:
    """Call a Python function that has effects, from code that may be traced. It runs once, and in order.

    Args:
        callback: The function. It gets concrete arrays.
        result_shape_dtypes: A pytree like its result, whose leaves have the right `shape` and `dtype`.
        *args: Its arguments, which may be pytrees of arrays.
        sharding: Only None is supported.
        ordered: Whether `vmap` must raise. Otherwise it makes a call for each batch element.
        **kwargs: Its keyword arguments.

    Returns:
        The result of `callback`, as arrays.

    Example:
        >>> log = []
        >>> @zyxf.jit
        ... def step(x):
        ...     zyxf.experimental.io_callback(lambda total: log.append(int(total)), None, x.sum())
        ...     return x + 1
        >>> x = step(step(jnp.array([1, 2])))
        >>> log
        [3, 5]
    """
    _refuse_sharding(sharding)
    vmap_method = None if ordered else "sequential"
    return _call(EFFECT_CALLBACK, "io_callback", callback, result_shape_dtypes, (args, kwargs), vmap_method)


def debug_callback(callback: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Show `callback` its arguments. Leaves that are not arrays reach it as they are."""
    require_callable(callback, "debug.callback")
    leaves, structure = pytree.flatten((args, kwargs))
    places = [place for place, leaf in enumerate(leaves) if is_array_like(leaf)]
    arrays = [to_array(leaves[place]) for place in places]
    others = replacing(leaves, places, [None] * len(places))

    def show(*contents: Array) -> None:
        positional, keywords = structure.unflatten(replacing(others, places, contents))
        callback(*positional, **keywords)

    _call(EFFECT_CALLBACK, "debug.callback", show, None, (arrays, {}), "sequential")


def effects_barrier() -> None:
    """Wait for callbacks. Each has finished by the time that its caller returns, so this never waits."""


def is_io_callback(node: Node) -> bool:
    return node.primitive is EFFECT_CALLBACK and Callback.params(node).get("kind") == "io_callback"


def _refuse_sharding(sharding: None) -> None:
    if sharding is not None:
        raise NotImplementedError("A callback takes no sharding: it runs in the calling process. Pass None.")


def _declared_type(like: Any, name: str) -> ArrayType:
    if not hasattr(like, "shape") or not hasattr(like, "dtype"):
        raise TypeError(f"{name} must have a shape and a dtype, but is {like!r}. Use zyxf.ShapeDtypeStruct.")
    shape, dtype, _ = abstract_type(like)
    if dtype != dtypes.as_dtype(like.dtype):
        raise ValueError(f"{name} is {like.dtype}, which needs enable_x64. Declare {dtype} instead.")
    return ArrayType(shape, dtype)


def _call(
    primitive: Callback,
    kind: str,
    callback: Callable[..., Any],
    declared: Any,
    arguments: tuple[Sequence[Any], dict[str, Any]],
    vmap_method: str | None,
) -> Any:
    require_callable(callback, kind)
    operands, structure = flatten_arrays(arguments, f"{kind}'s (args, kwargs)")
    likes, result_structure = pytree.flatten(declared)
    types = tuple(map(_declared_type, likes, pytree.leaf_names(result_structure, "result_shape_dtypes")))

    def flat(*arrays: Array) -> Any:
        args, kwargs = structure.unflatten(arrays)
        return callback(*args, **kwargs)

    name = f"{kind}({name_of(callback)}) at {user_line()}"
    operand_dtypes, result_dtypes = (tuple(x.dtype for x in group) for group in (operands, types))
    function = HostCall(
        name, flat, operand_dtypes, result_structure, result_dtypes, config.read("enable_x64")
    )
    params: CallbackParams = {"function": function, "types": types, "kind": kind, "vmap_method": vmap_method}
    return result_structure.unflatten(apply(primitive, operands, params))


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    """A debug callback never gets here: it has no results, so it is simply applied to the primals."""
    kind = Callback.params(node)["kind"]
    raise ValueError(
        f"The {kind} at {node.source} has no derivative. Give it one with custom_jvp or "
        "custom_vjp, or apply zyxf.lax.stop_gradient to its arguments."
    )


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    if is_check(node):
        return _batch_check(node, operands, size)
    params = Callback.params(node)
    function, method = params["function"], params["vmap_method"]
    if method is None and is_io_callback(node):
        raise ValueError(f"vmap cannot map the ordered io_callback at {node.source}. Pass ordered=False.")
    if method is None:
        raise NotImplementedError(
            f"To be mapped, the pure_callback at {node.source} needs a vmap_method: one of {_VMAP_METHODS}."
        )
    types = tuple(stacked_type(type, size) for type in params["types"])
    if method in _SEQUENTIAL:
        function = element_by_element(function, [x.batched for x in operands], params["types"])
    arrays = [_mapped_operand(operand, method, size) for operand in operands]
    results = apply(node.primitive, arrays, {**node.params, "function": function, "types": types})
    return [MaybeBatched(result, True) for result in results]


def _batch_check(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    """The host hears only from the first batch element that failed the check."""
    if size != 0:
        outcomes = ops.reshape(operands[0].stacked(size), (size, node.operands[0].type.size))
        first = first_failure(ops.ne(ops.slice_axis(outcomes, 1, 0, 1), 0))
        reapply(node, [ops.gather(x.array, [first], (0,)) if x.batched else x.array for x in operands])
    return []


def _mapped_operand(operand: MaybeBatched, method: str, size: Dim) -> Array:
    if method == "broadcast_all":
        return operand.stacked(size)
    return operand.stacked(1) if method == "expand_dims" else operand.array


define_rules(PURE_CALLBACK, EFFECT_CALLBACK, jvp=_jvp, batch=_batch)

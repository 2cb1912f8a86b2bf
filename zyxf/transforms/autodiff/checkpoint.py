"""`checkpoint`: a function whose intermediate values are recomputed for the backward pass, not kept."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from zyxf.core.array import Array
from zyxf.core.avals import aval_of
from zyxf.core.tracing import Closed, apply, trace_body
from zyxf.graph.array_ops import MATMUL
from zyxf.graph.calls import CHECKPOINT, EXTERNAL, NAMED, CheckpointParams, NamedParams, Policy
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.transforms.arguments import (
    FlatFunction,
    as_tuple,
    flatten_arrays,
    name_of,
    require_callable,
    wraps,
)
from zyxf.transforms.external.jaxprs import builtin
from zyxf.transforms.external.primitive import Primitive
from zyxf.transforms.external.rules import parts_of
from zyxf.transforms.staging.closed_refs import sharing_refs

_NOTHING_SAVEABLE = Policy("nothing_saveable", lambda node: False)
# Policies look for these two by JAX's names.
_DOT_GENERAL, _NAME = Primitive("dot_general"), Primitive("name")


def _policy_of(function: Callable[..., Any] | None) -> Policy:
    """Asks a function of `(primitive, *avals, **params)` about each node."""
    if function is None:
        return _NOTHING_SAVEABLE

    def saves(node: Node) -> bool:
        primitive: Primitive = builtin(node.primitive)
        params = dict(node.params)
        if node.primitive is MATMUL:
            batch = tuple(range(node.result.type.ndim - 2))
            numbers = ((len(batch) + 1,), (len(batch),)), (batch, batch)
            primitive, params = _DOT_GENERAL, {"dimension_numbers": numbers}
        elif node.primitive is NAMED:
            primitive, params = _NAME, {"name": params["name"]}
        elif node.primitive is EXTERNAL:
            binding = parts_of(node)[0]
            primitive, params = binding.primitive, dict(binding.params)
        return bool(function(primitive, *(aval_of(x.type) for x in node.operands), **params))

    return Policy(name_of(function), saves)


def call_checkpoint(
    closed: Closed, arguments: Sequence[Array], policy: Policy, prevent_cse: bool
) -> list[Array]:
    params: CheckpointParams = {"body": closed.graph, "policy": policy, "prevent_cse": prevent_cse}
    return apply(CHECKPOINT, [*closed.captures, *arguments], params)


def checkpoint(
    fun: Callable[..., Any] | None = None,
    *,
    prevent_cse: bool = True,
    policy: Callable[..., bool] | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
    concrete: bool = False,
) -> Any:
    """Trade time for memory: reverse mode keeps only a function's inputs, and runs it again when needed.

    This is rematerialisation. It changes no value, and nothing outside reverse mode.

    Args:
        fun: The function. Leave it out to get a decorator with the other options.
        prevent_cse: Whether to stop the compiler from merging the two runs again. False is safe, and can be
            faster, in the body of a scan, where they cannot be merged anyway.
        policy: Says what to keep besides the inputs: one of `zyxf.checkpoint_policies`, or any function
            `policy(primitive, *avals, **params)` that is true for an operation whose result may be kept.
        static_argnums: The positions of arguments that are passed as Python values, and not traced.
        static_argnames: The same, by name.
        concrete: Must be False.

    Returns:
        A function with the same arguments and results.

    Example:
        >>> @zyxf.checkpoint
        ... def block(x, w):
        ...     return (x + jnp.tanh(x @ w) @ w.T).sum()
        >>> print(zyxf.grad(block)(jnp.zeros(2), jnp.eye(2)))
        [2. 2.]
    """
    if concrete:
        raise NotImplementedError("checkpoint does not support concrete=True. Use static_argnums.")
    if policy is not None and not callable(policy):
        raise TypeError(
            f"checkpoint's policy must be a function, as in zyxf.checkpoint_policies, but is {policy!r}."
        )
    if not isinstance(prevent_cse, bool):
        raise TypeError(f"checkpoint's prevent_cse must be one bool for all arguments, not {prevent_cse!r}.")

    chosen = _policy_of(policy)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        require_callable(function, "checkpoint")
        name = f"checkpoint({name_of(function)})"
        numbers, names = _static_places(function, as_tuple(static_argnums), as_tuple(static_argnames))

        def call(body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not all(-len(args) <= number < len(args) for number in as_tuple(static_argnums)):
                raise ValueError(
                    f"static_argnums={static_argnums} does not fit a call of {name} "
                    f"with {len(args)} positional arguments."
                )
            statics = {p: arg for p, arg in enumerate(args) if p in numbers or p - len(args) in numbers}
            static_keywords = {key: kwargs.pop(key) for key in names if key in kwargs}
            traced = tuple(None if position in statics else arg for position, arg in enumerate(args))

            def with_statics(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
                return body(*(statics.get(p, arg) for p, arg in enumerate(args)), **kwargs, **static_keywords)

            arrays, structure = flatten_arrays(
                (traced, kwargs), f"Unless it is static, {name}'s (args, kwargs)"
            )
            flat = FlatFunction(with_statics, structure, name_of(function))
            closed = trace_body(flat, [array._type for array in arrays], name, has_static_argnums=True)
            results = call_checkpoint(closed, arrays, chosen, prevent_cse)
            return flat.result_structure.unflatten(results)

        @wraps(function)
        def checkpointed(*args: Any, **kwargs: Any) -> Any:
            def run(body: Callable[..., Any]) -> Any:
                return call(body, args, dict(kwargs))

            return sharing_refs(lambda: run(function), lambda refs: refs.around(run, function))

        return checkpointed

    return decorate if fun is None else decorate(fun)


def _static_places(
    function: Callable[..., Any], numbers: Sequence[int], names: Sequence[str]
) -> tuple[set[int], set[str]]:
    """The positions and the keywords of static arguments. A named one may be passed either way."""
    parameters = inspect.signature(function).parameters.values() if names else ()
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return {*numbers, *(number for number, name in enumerate(positional) if name in names)}, set(names)


def checkpoint_name(x: Any, name: str) -> Any:
    """Name a value within a `checkpoint`, so that a policy such as `save_only_these_names` can pick it.

    Args:
        x: An array, or a pytree of them.
        name: The name that the policy will look for.

    Returns:
        `x`, unchanged.
    """
    arrays, structure = flatten_arrays(x, "checkpoint_name's x")
    return structure.unflatten(named(array, name) for array in arrays)


def named(array: Array, name: str) -> Array:
    value = Value(array._type)
    return apply(NAMED, [array], NamedParams(body=Graph((value,), (), (value,)), name=name))[0]

"""`checkpoint`: a function whose intermediate values are recomputed for the backward pass, not kept."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from zyxf.core.array import Array
from zyxf.core.tracing import Closed, apply, trace_body
from zyxf.graph.calls import CHECKPOINT, NAMED, CheckpointParams, NamedParams, Policy
from zyxf.graph.nodes import Graph, Value
from zyxf.transforms.arguments import (
    FlatFunction,
    as_tuple,
    flatten_arrays,
    name_of,
    require_callable,
    wraps,
)

NOTHING_SAVEABLE = Policy("nothing_saveable", lambda node: False)


def call_checkpoint(
    closed: Closed, arguments: Sequence[Array], policy: Policy, prevent_cse: bool
) -> list[Array]:
    params: CheckpointParams = {"body": closed.graph, "policy": policy, "prevent_cse": prevent_cse}
    return apply(CHECKPOINT, [*closed.captures, *arguments], params)


def checkpoint(
    fun: Callable[..., Any] | None = None,
    *,
    prevent_cse: bool = True,
    policy: Policy | None = None,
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
        policy: One of `zyxf.checkpoint_policies`, which says what to keep besides the inputs.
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
    if not isinstance(policy, Policy | None):
        raise TypeError(
            f"checkpoint's policy must be None or come from zyxf.checkpoint_policies, but is {policy!r}."
        )
    if not isinstance(prevent_cse, bool):
        raise TypeError(f"checkpoint's prevent_cse must be one bool for all arguments, not {prevent_cse!r}.")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        require_callable(function, "checkpoint")
        name = f"checkpoint({name_of(function)})"
        numbers, names = _static_places(function, as_tuple(static_argnums), as_tuple(static_argnames))

        @wraps(function)
        def checkpointed(*args: Any, **kwargs: Any) -> Any:
            if not all(-len(args) <= number < len(args) for number in as_tuple(static_argnums)):
                raise ValueError(
                    f"static_argnums={static_argnums} does not fit a call of {name} "
                    f"with {len(args)} positional arguments."
                )
            statics = {p: arg for p, arg in enumerate(args) if p in numbers or p - len(args) in numbers}
            static_keywords = {key: kwargs.pop(key) for key in names if key in kwargs}
            traced = tuple(None if position in statics else arg for position, arg in enumerate(args))

            def with_statics(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
                return function(
                    *(statics.get(p, arg) for p, arg in enumerate(args)), **kwargs, **static_keywords
                )

            arrays, structure = flatten_arrays(
                (traced, kwargs), f"Unless it is static, {name}'s (args, kwargs)"
            )
            flat = FlatFunction(with_statics, structure, name_of(function))
            closed = trace_body(flat, [array._type for array in arrays], name, has_static_argnums=True)
            results = call_checkpoint(closed, arrays, policy or NOTHING_SAVEABLE, prevent_cse)
            return flat.result_structure.unflatten(results)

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

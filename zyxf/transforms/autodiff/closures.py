"""`closure_convert`: turns what a function closes over into arguments."""

from collections.abc import Callable
from typing import Any

from zyxf.core.array import Array
from zyxf.core.tracing import Tracer, replay, to_array, trace_body
from zyxf.graph import dtypes
from zyxf.graph.lists import selected
from zyxf.transforms.arguments import FlatFunction, checked_arrays, flatten_arrays, name_of, require_callable
from zyxf.transforms.interpreters.partial_eval import merge


def closure_convert(fun: Callable[..., Any], *example_args: Any) -> tuple[Callable[..., Any], list[Array]]:
    """Turn the traced arrays that a function closes over into explicit arguments.

    A custom rule gives derivatives only for arguments. So convert a function before you pass it to a
    `custom_vjp` or a `custom_jvp`, and pass the hoisted arrays beside it.

    Args:
        fun: The function.
        *example_args: Arguments with the shapes and dtypes that it will be called with.

    Returns:
        `(converted, hoisted)`, where `converted(*args, *hoisted)` is `fun(*args)`. `hoisted` lists the
        closed-over arrays that may have a derivative.

    Example:
        >>> def outer(scale):
        ...     converted, hoisted = zyxf.closure_convert(lambda x: scale * x, 1.0)
        ...     print(len(hoisted))
        ...     return converted(3.0, *hoisted)
        >>> print(zyxf.grad(outer)(2.0))
        1
        3.0
    """
    require_callable(fun, "closure_convert")
    examples, structure = flatten_arrays(example_args, "closure_convert's example_args")
    name, types = name_of(fun), [example._type for example in examples]
    flat = FlatFunction(fun, structure, name)
    graph, captures = trace_body(flat, types, f"closure_convert({name})")
    is_hoisted = [isinstance(x, Tracer) and dtypes.is_inexact(x.dtype) for x in captures]
    kept = selected(captures, [not flag for flag in is_hoisted])
    count, total, results = len(example_args), len(example_args) + sum(is_hoisted), flat.result_structure

    def converted(*args: Any) -> Any:
        if len(args) != total:
            raise TypeError(
                f"The converted {name} takes {count} arguments and then {total - count} hoisted arrays, "
                f"but got {len(args)} in all."
            )
        arrays = checked_arrays(args[:count], structure, types, f"{name}'s arguments", "the examples")
        closure = merge(is_hoisted, kept, [to_array(x) for x in args[count:]])
        return results.unflatten(replay(graph, [*closure, *arrays]))

    return converted, selected(captures, is_hoisted)

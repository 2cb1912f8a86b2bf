"""Shows what reverse mode keeps for the backward pass."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import pytree
from zyxf.core.array import Array
from zyxf.core.tracing import trace_body
from zyxf.graph import calls
from zyxf.graph.nodes import Node
from zyxf.transforms.arguments import FlatFunction, name_of, require_callable
from zyxf.transforms.interpreters.partial_eval import linearize_flat
from zyxf.transforms.staging.selections import parameters_of
from zyxf.transforms.staging.stages import abstract_type


def _argument_names(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    names = [p.name for p in parameters_of(function) or () if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names += [f"args[{position}]" for position in range(len(names), len(args))]
    pairs = [*zip(names, args), *sorted(kwargs.items())]
    return [leaf for name, value in pairs for leaf in pytree.leaf_names(pytree.flatten(value)[1], name)]


def _origin(node: Node) -> str:
    if node.primitive is calls.NAMED:
        return f"named {calls.NAMED.params(node)['name']!r} from {node.source}"
    return f"output of {node.primitive.name} from {node.source}"


def print_saved_residuals(f: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Print the type and origin of each array that reverse mode would keep for `f`'s backward pass.

    Nothing is computed. Under `jit`, fusion may keep fewer.

    Args:
        f: The function, which is differentiated by all its arguments.
        *args: Its arguments. A `ShapeDtypeStruct` can stand for any array.
        **kwargs: Its keyword arguments, likewise.

    Example:
        >>> block = zyxf.checkpoint(lambda x: jnp.sin(jnp.sin(x)))
        >>> zyxf.ad_checkpoint.print_saved_residuals(block, jnp.ones(3))
        f32[3] from the argument x
    """
    require_callable(f, "print_saved_residuals")
    leaves, structure = pytree.flatten((args, kwargs))
    flat = FlatFunction(lambda args, kwargs: f(*args, **kwargs), structure, name_of(f))

    def residuals(*arrays: Array) -> Sequence[Array]:
        return linearize_flat(flat, arrays, f"grad({name_of(f)})")[1].captures

    graph, captures = trace_body(residuals, list(map(abstract_type, leaves)), "print_saved_residuals")
    inputs = ["from a constant"] * len(captures) + [
        f"from the argument {x}" for x in _argument_names(f, args, kwargs)
    ]
    origins = dict(zip(graph.inputs, inputs))
    origins |= {value: _origin(node) for node in graph.nodes for value in node.results}
    kept = set(graph.outputs)
    for value, origin in origins.items():
        if value in kept:
            name = str(value.type.dtype)
            for word, letter in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
                name = name.replace(word, letter)
            print(f"{name}[{','.join(map(str, value.type.shape))}] {origin}")

"""Shapes with named sizes, from text."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import pytree
from zyxf.graph import dims
from zyxf.graph.dims import Dim
from zyxf.transforms.staging.stages import ShapeDtypeStruct, abstract_type

_OPERATORS: dict[type, Callable[..., Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": dims.maximum,
    "min": dims.minimum,
}


class SymbolicScope:
    """Constraints, each of the form "name >= number", for the shapes that are made with it.

    Equal names with equal bounds are one size, whatever their scopes.
    """

    def __init__(self, constraints_str: Sequence[str] = ()) -> None:
        self._bounded = dict(map(_bounded_size, constraints_str))


def is_symbolic_dim(p: Any) -> bool:
    """Whether `p` is a size that depends on a name, and so is known only at run time."""
    return isinstance(p, dims.SymbolicDim)


def symbolic_shape(
    shape_spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
    like: Sequence[int | None] | None = None,
) -> tuple[Dim, ...]:
    """The shape that text such as "batch, 2*n, _" spells. `like` supplies each `_`, and a final `...`."""
    if scope is not None and constraints:
        raise ValueError("Give the constraints to the scope, or give no scope.")
    bounded = (scope or SymbolicScope(constraints))._bounded
    text = "..." if shape_spec is None else shape_spec.strip()
    try:
        parsed = ast.parse(text or "()", mode="eval").body
    except SyntaxError:
        raise ValueError(f"{shape_spec!r} is not a shape, such as 'batch, 2*n, 3'.") from None
    shape: list[Dim] = []
    for axis, item in enumerate(parsed.elts if isinstance(parsed, ast.Tuple) else [parsed]):
        match item:
            case ast.Name("_"):
                shape.append(_known_size(like, axis))
            case ast.Constant(value) if value is ...:
                shape += [
                    _known_size(like, later)
                    for later in range(axis, len(like) if like is not None else axis + 1)
                ]
            case _:
                shape.append(_evaluate(item, bounded))
    if like is not None and len(like) != len(shape):
        raise ValueError(f"{shape_spec!r} has {len(shape)} axes, but like={like} has {len(like)}.")
    return tuple(shape)


def symbolic_args_specs(
    args: Any, shapes_specs: Any, constraints: Sequence[str] = (), scope: SymbolicScope | None = None
) -> Any:
    """A `ShapeDtypeStruct` for each array of `args`, with the `symbolic_shape` that its text spells.

    `shapes_specs` is a pytree of texts, in which one may stand for a whole subtree. None keeps a shape.
    """
    leaves, structure = pytree.flatten(args)
    if isinstance(args, tuple) and isinstance(shapes_specs, list):
        shapes_specs = tuple(shapes_specs)

    def spec(leaf: Any, text: str | None) -> ShapeDtypeStruct:
        shape: Any = (type := abstract_type(leaf)).shape
        return ShapeDtypeStruct(
            symbolic_shape(text, constraints=constraints, scope=scope, like=shape), type.dtype
        )

    return structure.unflatten(map(spec, leaves, pytree.broadcast_prefix(shapes_specs, args, "shapes_specs")))


def _known_size(like: Sequence[int | None] | None, axis: int) -> int:
    size = like[axis] if like is not None and axis < len(like) else None
    if size is None:
        raise ValueError(f"Axis {axis} of the shape is a placeholder, but like={like} has no size for it.")
    return size


def _bounded_size(constraint: str) -> tuple[str, Dim]:
    """A named size is at least 1, so one that is at least n is such a size plus n - 1."""
    found = re.fullmatch(r"\s*([A-Za-z_]\w*)\s*>=\s*(\d+)\s*", constraint)
    if not found:
        raise NotImplementedError(
            f"zyxf has no constraints on sizes but 'name >= number', and got {constraint!r}."
        )
    name, excess = found[1], int(found[2]) - 1
    return name, dims.named(f"{name}_less_{excess}") + excess if excess > 0 else dims.named(name)


def _evaluate(item: ast.expr, bounded: dict[str, Dim]) -> Dim:
    match item:
        case ast.Constant(int(size)):
            return size
        case ast.Name(name):
            return bounded[name] if name in bounded else dims.named(name)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(left, bounded), _evaluate(right, bounded))
        case ast.Call(ast.Name(name), [left, right]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_evaluate(left, bounded), _evaluate(right, bounded))
    raise ValueError(f"{ast.unparse(item)!r} is not a size, such as 'batch' or '2*n + 1'.")

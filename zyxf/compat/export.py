"""The symbolic shapes of `jax.export`, as zyxf's named sizes. Keras infers shapes with them."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.compat.stand_ins import refuse
from zyxf.graph import dims
from zyxf.graph.dims import Dim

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


def is_symbolic_dim(p: Any) -> bool:
    return isinstance(p, dims.SymbolicDim)


def symbolic_shape(
    shape_spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: None = None,
    like: Sequence[int | None] | None = None,
) -> tuple[Dim, ...]:
    """The shape that text such as "batch, 2*n, _" spells. `like` supplies each `_`, and a final `...`."""
    if scope is not None:
        refuse("symbolic_shape's scope", "scopes of sizes: equal names are one size")
    bounded = dict(map(_bounded_size, constraints))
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


def _known_size(like: Sequence[int | None] | None, axis: int) -> int:
    size = like[axis] if like is not None and axis < len(like) else None
    if size is None:
        raise ValueError(f"Axis {axis} of the shape is a placeholder, but like={like} has no size for it.")
    return size


def _bounded_size(constraint: str) -> tuple[str, Dim]:
    """A named size is at least 1, so one that is at least n is such a size plus n - 1."""
    found = re.fullmatch(r"\s*([A-Za-z_]\w*)\s*>=\s*(\d+)\s*", constraint)
    if not found:
        refuse(f"The constraint {constraint!r}", "constraints on sizes other than 'name >= number'")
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

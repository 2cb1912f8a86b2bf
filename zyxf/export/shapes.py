"""Shapes with named sizes, from text."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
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
    """Constraints on the sizes in the shapes that are made with it.

    Each gives one name a lower bound, a value or a remainder: "a >= 2*b + 8", "c == a + b" or
    "mod(b, 4) == 0". The name then stands for an expression that cannot break the constraint, and prints as
    that. Equal names with equal constraints are one size, whatever their scopes.
    """

    def __init__(self, constraints_str: Sequence[str] = ()) -> None:
        if isinstance(constraints_str, str):
            raise ValueError(f"The constraints must be a sequence of texts, such as [{constraints_str!r}].")
        self._bounded: dict[str, Dim] = {}
        for constraint in constraints_str:
            solved = _solved(constraint, self._bounded)
            for name, dim in self._bounded.items():
                self._bounded[name] = dims.substitute(
                    dim, {n: dims.named(n) for n in dims.size_names(dim)} | solved
                )
            self._bounded |= solved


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


def _solved(constraint: str, bounded: dict[str, Dim]) -> dict[str, Dim]:
    """What to put for one named size so that the constraint holds, or nothing if it already does."""
    try:
        parsed = ast.parse(constraint.strip(), mode="eval").body
    except SyntaxError:
        parsed = ast.Constant(None)
    match parsed:
        case ast.Compare(left, [ast.GtE()], [right]) | ast.Compare(right, [ast.LtE()], [left]):
            gap = _evaluate(left, bounded) - _evaluate(right, bounded)
            is_false, solved = dims.provably_lt(gap, 0), _not_negative(gap)
        case ast.Compare(left, [ast.Eq()], [right]):
            gap = _evaluate(left, bounded) - _evaluate(right, bounded)
            is_false = dims.provably_lt(gap, 0) or dims.provably_lt(0, gap)
            solved = {} if gap == 0 else _zero(gap) or _zero(-gap)
            match left, right:
                case (
                    ast.Call(ast.Name("mod"), [size, ast.Constant(int(step))])
                    | ast.BinOp(size, ast.Mod(), ast.Constant(int(step))),
                    ast.Constant(int(remainder)),
                ) if solved is None:
                    solved = _multiple(_evaluate(size, bounded) - remainder, step)
        case _:
            raise ValueError(f"{constraint!r} is not a constraint, which compares two sizes by >=, <= or ==.")
    if is_false:
        raise ValueError(f"The constraint {constraint!r} cannot hold.")
    if solved is None:
        raise NotImplementedError(
            "Of constraints on sizes, zyxf has those that give one name a lower bound, a value or a "
            f"remainder, such as 'a >= b + 8', 'c == a + b' and 'mod(b, 4) == 0'. {constraint!r} does not, "
            "given those before it."
        )
    return solved


def _rests(dim: Dim) -> Iterator[tuple[str, Dim]]:
    """Each way to write `dim` as a named size less something that does not depend on that."""
    for name in sorted(dims.size_names(dim)):
        if name not in dims.size_names(rest := dims.named(name) - dim):
            yield name, rest


def _not_negative(gap: Dim) -> dict[str, Dim] | None:
    """A named size is at least 1, so one that is at least n is such a size plus n - 1."""
    if dims.provably_le(0, gap):
        return {}
    if isinstance(gap, dims.SymbolicDim):
        gap //= math.gcd(*(scale for monomial, scale in gap.terms if monomial))
    for name, least in _rests(gap):
        if dims.provably_le(1, least):
            words = re.findall(r"\w+", str(least - 1).replace("+", "plus").replace("-", "minus"))
            return {name: dims.named("_".join([name, "less", *words])) + least - 1}
    return None


def _zero(gap: Dim) -> dict[str, Dim] | None:
    return next(({name: value} for name, value in _rests(gap) if dims.provably_le(1, value)), None)


def _multiple(dim: Dim, step: int) -> dict[str, Dim] | None:
    for name, rest in _rests(dim):
        if isinstance(rest, int):
            return {name: step * dims.named(f"{name}_over_{step}") - -rest % step}
    return None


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

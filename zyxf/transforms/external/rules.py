"""The tables of users' rules, and how each interpreter calls them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.avals import ShapedArray, aval_of
from zyxf.core.source import attributed_to
from zyxf.core.tracing import to_array
from zyxf.graph import dtypes
from zyxf.graph.calls import EXTERNAL
from zyxf.graph.dims import Dim
from zyxf.graph.lists import present
from zyxf.graph.nodes import Node
from zyxf.graph.types import ArrayType
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, tangent_type

Rule = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Zero:
    """A tangent or a cotangent of zeros, of the type `aval`, in a primitive's rule."""

    aval: ShapedArray


@dataclasses.dataclass(frozen=True)
class UndefinedPrimal:
    """In a transpose rule, an operand that the primitive is linear in. Only its type, `aval`, is known."""

    aval: ShapedArray


# With no leaves, they pass through vmap as they are.
pytree.register(Zero, lambda zero: ((), zero.aval, None), lambda aval, _: Zero(aval))
pytree.register(UndefinedPrimal, lambda x: ((), x.aval, None), lambda aval, _: UndefinedPrimal(aval))


class AxisData(NamedTuple):
    """The axis that a batching rule maps."""

    name: None
    size: Dim


class Binding:
    """A primitive with its parameters. They may be mutable or unhashable, so it is equal only to itself."""

    def __init__(self, primitive: Any, params: dict[str, Any]) -> None:
        self.primitive = primitive
        self.params = params

    def __repr__(self) -> str:
        return self.primitive.name

    def __call__(self, *operands: Array) -> list[Array]:
        with attributed_to(None):
            return [to_array(x) for x in self.listed(self.primitive.bind(*operands, **self.params))]

    def packed(self, results: Sequence[Any]) -> Any:
        return list(results) if self.primitive.multiple_results else results[0]

    def listed(self, results: Any) -> list[Any]:
        return list(results) if self.primitive.multiple_results else [results]


class UserRules(dict[Any, Rule]):
    def __setitem__(self, primitive: Any, rule: Rule) -> None:
        primitive._take_rule(self, rule)
        super().__setitem__(primitive, rule)


primitive_jvps, primitive_transposes = UserRules(), UserRules()
primitive_batchers, axis_primitive_batchers, fancy_primitive_batchers = UserRules(), UserRules(), UserRules()


def lacking(primitive: object, what: str, remedy: str) -> NotImplementedError:
    return NotImplementedError(f"The primitive `{primitive}` has no {what}. Give it one with {remedy}.")


def _rule(table: UserRules, name: str, binding: Binding) -> Rule:
    if binding.primitive not in table:
        raise lacking(binding.primitive, f"rule in {name}", f"{name}[primitive] = rule")
    return table[binding.primitive]


def _or_zero(tangent: Tangent, primal: ArrayType) -> Array | Zero:
    return Zero(aval_of(tangent_type(primal))) if tangent is None else tangent


def _or_none(tangent: Any, primal: ArrayType, source: str) -> Tangent:
    if tangent is None or isinstance(tangent, Zero) or not dtypes.is_inexact(primal.dtype):
        return None
    array = to_array(tangent)
    if array.weak_type:
        array = ops.cast(array, primal.dtype, weak=True)
    if not array._type.matches(primal):
        raise TypeError(f"{source} gave {array._type} for the derivative of a {primal}.")
    return array


def jvp(binding: Binding, operands: Sequence[Dual]) -> list[Dual]:
    primals, tangents = [dual.primal for dual in operands], [dual.tangent for dual in operands]
    if not present(tangents):
        return list(map(Dual, binding(*primals)))
    rule = _rule(primitive_jvps, "ad.primitive_jvps", binding)
    directions = tuple(_or_zero(tangent, primal._type) for primal, tangent in zip(primals, tangents))
    with attributed_to(None):
        results, changes = map(binding.listed, rule(tuple(primals), directions, **binding.params))
    return [
        Dual(result, _or_none(change, result._type, f"The jvp rule of `{binding}`"))
        for result, change in zip(map(to_array, results), changes, strict=True)
    ]


def transpose(
    rule: Rule, binding: Binding, node: Node, operands: Sequence[Any], cotangents: Sequence[Tangent]
) -> list[Tangent]:
    """`operands` are the last of the node's."""
    types = [value.type for value in node.operands[len(node.operands) - len(operands) :]]
    given = [UndefinedPrimal(aval_of(type)) if x is None else x for x, type in zip(operands, types)]
    incoming = [_or_zero(cotangent, result.type) for cotangent, result in zip(cotangents, node.results)]
    with attributed_to(None):
        parts = rule(binding.packed(incoming), *given, **binding.params)
    if parts is Zero:
        return [None] * len(operands)
    source = f"The transpose rule of `{binding}`"
    if len(parts := list(parts)) != len(operands):
        raise TypeError(f"{source} must return {len(operands)} cotangents, but returned {len(parts)}.")
    return [_or_none(p, t, source) if x is None else None for p, t, x in zip(parts, types, operands)]


def batch(binding: Binding, operands: Sequence[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    primitive = binding.primitive
    if not any(operand.batched for operand in operands):
        return list(map(MaybeBatched, binding(*(operand.array for operand in operands))))
    if primitive in fancy_primitive_batchers:
        rule, leading = fancy_primitive_batchers[primitive], [AxisData(None, size)]
    elif primitive in axis_primitive_batchers:
        rule, leading = axis_primitive_batchers[primitive], [size, None, None]  # type: ignore[list-item]
    else:
        rule, leading = _rule(primitive_batchers, "batching.primitive_batchers", binding), []
    arrays, axes = tuple(x.array for x in operands), tuple(0 if x.batched else None for x in operands)
    with attributed_to(None):
        results, result_axes = map(binding.listed, rule(*leading, arrays, axes, **binding.params))
    return [
        MaybeBatched(result)
        if axis is None
        else MaybeBatched(ops.move_axis(result, axis % result.ndim, 0), True)
        for result, axis in zip(map(to_array, results), result_axes, strict=True)
    ]


def parts_of(node: Node) -> tuple[Binding, int]:
    """The leading operands are arrays that the lowering closed over, which no rule sees."""
    params = EXTERNAL.params(node)
    assert isinstance(params["binding"], Binding)
    return params["binding"], params["captures"]


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    binding, hidden = parts_of(node)
    return jvp(binding, list(map(Dual, primals, tangents))[hidden:])


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    binding, hidden = parts_of(node)
    rule = _rule(primitive_transposes, "ad.primitive_transposes", binding)
    return [*[None] * hidden, *transpose(rule, binding, node, operands[hidden:], cotangents)]


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    binding, hidden = parts_of(node)
    return batch(binding, operands[hidden:], size)


# It has no partial evaluation: if it were inlined, a later vmap would miss its rule.
define_rules(EXTERNAL, jvp=_jvp, transpose=_transpose, batch=_batch)

"""Chooses how to split one node, from the splits of its operands. Explicit types follow the same choice."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from zyxf.graph import array_ops, dims, mesh_ops
from zyxf.graph import primitives as prim
from zyxf.graph.calls import ROUTINE
from zyxf.graph.collectives import ALL_REDUCE, MeshAxis
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.nodes import Node, Value
from zyxf.graph.opaque import BARRIER, Callback
from zyxf.graph.partition.relations import Choice, Producers, Relation, relation_of
from zyxf.graph.splits import (
    NONE,
    Factor,
    Factors,
    Splits,
    fits_with,
    mesh_in,
    on_mesh,
    splits_in,
    varying_in,
)

Choices: TypeAlias = dict[Factor, Choice]

# To move a computed array also changes how all that follows it is split, and its gradient must move back.
_COMPUTED_WEIGHT = 8
_MOST_VIEWS = 8
PRODUCTS = (array_ops.MATMUL, CONVOLUTION)
_PASSING_ON = prim.VIEWS | {prim.CAST, mesh_ops.VARY, mesh_ops.CONSTRAIN}


def _origin(value: Value, producers: Producers) -> tuple[int, bool]:
    """The fewest bytes that `value` is a view of, and whether those are an input's."""
    nbytes = dims.estimate(value.type.nbytes)
    for _ in range(_MOST_VIEWS):
        node = producers.get(value)
        if node is None or node.primitive not in _PASSING_ON:
            return nbytes, node is None
        value = node.operands[0]
        nbytes = min(nbytes, dims.estimate(value.type.nbytes))
    return nbytes, False


def weight_of(value: Value, producers: Producers) -> int:
    """What it would cost to split `value` otherwise. A broadcast costs only what it repeats."""
    nbytes, is_input = _origin(value, producers)
    return nbytes if is_input else _COMPUTED_WEIGHT * nbytes


def weights_of(node: Node, producers: Producers) -> list[int]:
    weights = [weight_of(operand, producers) for operand in node.operands]
    if node.primitive is array_ops.GATHER:
        # Indices are small, but the rows that they pick are what the program goes on with.
        weights[1:] = [_COMPUTED_WEIGHT * dims.estimate(node.result.type.nbytes)] * len(weights[1:])
    if node.primitive in PRODUCTS:
        # Parameters come to the activations, however small the batch, as fully sharded training expects.
        are_inputs = [_origin(operand, producers)[1] for operand in node.operands]
        if not all(are_inputs):
            return [1 if is_input else weight for weight, is_input in zip(weights, are_inputs)]
    return weights


def splits_at(choices: Choices, position: int) -> Splits:
    return frozenset(filter(None, (choice[position] for choice in choices.values())))


def accept(choices: Choices, choice: Choice | None, barred: Factors) -> bool:
    """Add `choice`, unless its factor is taken or it cuts where another does."""
    if choice is None:
        return False
    factor = next(filter(None, choice)).factor
    if factor in choices or factor in barred:
        return False
    if not all(fits_with(split, splits_at(choices, at)) for at, split in enumerate(choice) if split):
        return False
    choices[factor] = choice
    return True


def choose(
    relation: Relation,
    given: Sequence[Splits],
    weights: Sequence[int],
    barred: Factors,
    fixed: Iterable[Choice] = (),
    asked: Splits = NONE,
) -> Choices:
    """Of the operands' splits, keep first those `asked` of the result, then those that need no sum, and then
    those of the heaviest operands."""
    support: Counter[Choice] = Counter()
    for position, (splits, weight) in enumerate(zip(given, weights)):
        for split in sorted(splits):
            if choice := relation.follow(position, split):
                support[choice] += weight
    choices: Choices = {}
    for choice in fixed:
        accept(choices, choice, NONE)
    for choice in sorted(support, key=lambda c: (c[-1] not in asked, relation.reduces(c), -support[c])):
        accept(choices, choice, barred)
    return choices


def give_mesh_types(node: Node, producers: Producers) -> None:
    """Complete the types of a new node's results, if it is on a mesh."""
    primitive, types = node.primitive, [operand.type for operand in node.operands]
    mesh, varying = mesh_in(*types), varying_in(*types)
    is_declared = isinstance(primitive, Callback) and Callback.params(node).get("kind") == "derivative"
    knows_its_types = (
        (primitive.has_subgraphs and primitive is not ROUTINE)
        or primitive is BARRIER
        or isinstance(primitive, mesh_ops.MeshOp)
    )
    if mesh is None or is_declared or knows_its_types:
        return
    axis = node.params.get("axis_name")
    choices: Choices = {}
    if any(given := list(map(splits_in, types))):
        choices = choose(relation_of(node, producers), given, weights_of(node, producers), varying)
    if primitive is ALL_REDUCE and isinstance(axis, MeshAxis) and not axis.subgroups:
        varying -= set(axis.factors)
    for position, result in enumerate(node.results, len(types)):
        own = varying_in(result.type) if primitive is ROUTINE else varying
        result.type = on_mesh(result.type, mesh, splits_at(choices, position), own)

"""Gives each node to a group.

One pass runs from the outputs backwards. When it reaches a node, it knows every group that uses the node's
result and at which indices. The node is inlined into those groups, or joins the first of them to run as
an extra output, or starts a group that runs before them all. So no choice can make a cycle.
"""

from collections.abc import Mapping
from typing import NamedTuple

from zyxf.graph import array_ops, dims
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.lower.analysis import access
from zyxf.lower.analysis.fusions import Group, Kind, run_order
from zyxf.lower.analysis.primitives import ATTENTION_PASS, FUSED_LOOP
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.fusion import profit
from zyxf.lower.fusion.legality import Draft
from zyxf.lower.fusion.ordering import summaries_last
from zyxf.lower.fusion.uses import PRODUCTS, Use, anywhere, needed_in_memory
from zyxf.lower.ir import index as ix
from zyxf.lower.target import Target

# A reduction of this many elements is unrolled where it is used.
_SHORT_REDUCTION = 8


class Fusion(NamedTuple):
    groups: list[Group]
    # For each value that is only a reshape of another, the one that is stored.
    stored_as: dict[Value, Value]
    # For each value that is stored, why it is not computed where it is used.
    reasons: dict[Value, str]


def fuse(graph: Graph, target: Target, placements: Mapping[Value, str] | None = None) -> Fusion:
    """`placements` overrule its judgement of what pays, but never of what is legal."""
    draft = Draft(graph, target, placements or {})
    places = {node: place for place, node in enumerate(graph.nodes)}
    for node in reversed(summaries_last(graph.nodes, profit.summaries(draft))):
        draft.place = places[node]
        if node.primitive is FUSED_LOOP:
            _fused_loop(draft, node)
        elif node.primitive is ATTENTION_PASS:
            _attention(draft, node)
        elif node.primitive.several_results:
            _step(draft, node)
        elif is_inlinable(node.primitive):
            _elementwise(draft, node)
        elif node.primitive is array_ops.REDUCE:
            _reduction(draft, node)
        elif node.primitive in PRODUCTS:
            _matmul(draft, node)
        else:
            _solo(draft, node)
    return Fusion(run_order(draft.groups, draft.writers), draft.stored_as, draft.reasons)


def _elementwise(draft: Draft, node: Node) -> None:
    value = node.result
    reason = profit.refusal(draft, node)
    if reason is None:
        for group, forms in draft.uses.pop(value).items() if value in draft.uses else ():
            draft.compute(group, node, forms)
        if value not in draft.stored:
            return
        reason = draft.reasons[value]
    draft.reasons[value] = reason
    first = draft.first_user(value)
    if first and draft.has_room(first[0], node):
        group, indices = first
        if (value.type.size, ix.flatten(indices, value.type.shape)) in group.layouts:
            return draft.store(group, node, indices)
    group = _sibling(draft, (Kind.MAP, value.type.size), node) or draft.new_group(Kind.MAP, node, reason)
    draft.store(group, node, ix.unflatten(ix.of(group.point), value.type.shape))
    _offer(draft, (Kind.MAP, value.type.size), node, group)


def _reduction(draft: Draft, node: Node) -> None:
    value, along_rows = node.result, draft.along_rows(node)
    rows, columns = value.type.size, dims.product(access.reduced_shape(node))
    signature = (Kind.REDUCE, rows, columns, along_rows)
    is_short = dims.is_fixed_within(columns, _SHORT_REDUCTION)
    group, indices = draft.first_user(value) or (None, ())
    position = ix.flatten(indices, value.type.shape) if group else ix.ZERO
    if group is None or not draft.has_room(group, node):
        group = None
    elif draft.splits(group, node, position):
        group.split_into_rows(rows, columns)
    elif group.kind is Kind.MAP and (rows, position) in group.layouts and not is_short:
        group.add_columns(columns, along_rows)
    elif (group.kind, group.rows, group.columns, group.along_rows) != signature or position != group.row:
        group = None
    if group is None and is_short:
        return _elementwise(draft, node)
    if group is None:
        group = _sibling(draft, signature, node)
        if group is None:
            group = draft.new_group(Kind.MAP, node, _why_apart(draft, node, "reduction"))
            group.add_columns(columns, along_rows)
        indices = ix.unflatten(group.row, value.type.shape)
    draft.anchor(group, node, indices)
    _offer(draft, signature, node, group)
    operand, operand_indices, _ = access.summand(node, indices, group.column)
    group.layouts.add((operand.type.size, ix.flatten(operand_indices, operand.type.shape)))
    draft.need(group, operand, operand_indices, Use(estimate(operand.type.size)))


def _matmul(draft: Draft, node: Node) -> None:
    value = node.result
    group, indices = (value not in draft.apart and draft.first_user(value)) or (None, ())
    fits = group is not None and group.kind is Kind.MAP and draft.has_room(group, node)
    if (
        group is None
        or not fits
        or (value.type.size, ix.flatten(indices, value.type.shape)) not in group.layouts
    ):
        group = draft.new_group(Kind.MATMUL, node, _why_apart(draft, node, "matmul"))
        indices = ix.unflatten(ix.of(group.point), value.type.shape)
    group.kind = Kind.MATMUL
    draft.anchor(group, node, indices)
    work = estimate(value.type.size * node.operands[0].type.shape[-1])
    use = Use(work, is_prologue=True, is_staged=node.params.get("staged", False))
    for operand in node.operands:
        draft.need(group, operand, anywhere(operand), use)


def _solo(draft: Draft, node: Node) -> None:
    group = draft.new_group(Kind.SOLO, node, f"{node.primitive} has a kernel of its own")
    draft.anchor(group, node, ix.unflatten(ix.of(group.point), node.result.type.shape))
    in_memory = needed_in_memory(node)
    draft.need_in_memory(group, in_memory)
    if node.primitive is array_ops.SCATTER:
        draft.overwriters[draft.stored_as.get(node.operands[0], node.operands[0])] = group
    for operand in node.operands[len(in_memory) :]:
        evaluations = node.operands[1] if node.primitive is array_ops.SCATTER else operand
        draft.need(group, operand, anywhere(operand), Use(estimate(evaluations.type.size)))


def _fused_loop(draft: Draft, node: Node) -> None:
    lanes = node.params["lanes"]
    group = draft.new_group(Kind.SOLO, node, "a loop has a kernel of its own", lanes.size)
    draft.several_results(group, node)
    for number, operand in enumerate(node.operands):
        is_constant = number < node.params["constants"]
        is_sequence = number >= node.params["constants"] + node.params.get("carries", len(node.results))
        copies = estimate(dims.product(lanes.layout(operand.type.shape[is_sequence:]).own_shape))
        evaluations = max(estimate(operand.type.size), estimate(lanes.size) * is_constant)
        draft.need(group, operand, anywhere(operand), Use(evaluations, copies))


def _attention(draft: Draft, node: Node) -> None:
    group = draft.new_group(Kind.SOLO, node, "attention has kernels of its own", 1)
    draft.several_results(group, node)
    tables = needed_in_memory(node)
    draft.need_in_memory(group, tables)
    extras = len(node.params["score"].inputs) - 1
    for number, operand in enumerate(node.operands[len(tables) :], len(tables)):
        is_matrix = number < len(node.operands) - extras
        use = Use(estimate(operand.type.size), is_prologue=is_matrix, is_staged=is_matrix)
        draft.need(group, operand, anywhere(operand), use)


def _step(draft: Draft, node: Node) -> None:
    group = draft.new_group(Kind.STEP, node, f"{node.primitive} is a step of the plan", 1)
    draft.several_results(group, node)
    draft.need_in_memory(group, node.operands)


def _sibling(draft: Draft, signature: tuple, node: Node) -> Group | None:
    """A group of the same shape that `node` has an affinity with."""
    for affinity in profit.affinities(draft, node):
        group = draft.siblings.get((signature, affinity))
        usable = group is not None and group.kind is signature[0] and draft.has_room(group, node)
        if group is not None and usable and draft.runs_before_users(group, node.result):
            return group
    return None


def _offer(draft: Draft, signature: tuple, node: Node, group: Group) -> None:
    draft.siblings.update({(signature, affinity): group for affinity in profit.affinities(draft, node)})


def _why_apart(draft: Draft, node: Node, noun: str) -> str:
    """Why a reduction or a matmul has not joined the first kernel that uses it."""
    value, uses = node.result, draft.uses[node.result]
    if value in draft.apart or not uses:
        return draft.reasons[value]
    group = max(uses, key=lambda user: user.order)
    if group.kind is Kind.SOLO:
        return f"{group.anchors[0].primitive} has a kernel of its own"
    if any(use.is_prologue for use in uses[group].values()):
        return "a matmul would compute it many times"
    if group.kind is Kind.MATMUL or (group.kind is Kind.REDUCE and noun == "matmul"):
        return f"its user's kernel has a {'reduction' if group.kind is Kind.REDUCE else 'matmul'} already"
    if not draft.has_room(group, node):
        return "the kernel that uses it is full"
    if draft.first_user(value) is None:
        return draft.reasons.get(value, "it is needed at several indices")
    return f"its user's kernel has another shape than this {noun}"

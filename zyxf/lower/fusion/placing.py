"""Gives each node to a fusion.

One pass runs from the outputs backwards. When it reaches a node, it knows every fusion that uses the node's
result and at which indices. The node is inlined into those fusions, or joins the first of them to run as
an extra output, or starts a fusion that runs before them all. So no choice can make a cycle.
"""

from collections.abc import Mapping
from typing import NamedTuple

from zyxf.graph import array_ops, dims
from zyxf.graph.control import carry_count
from zyxf.graph.dims import estimate
from zyxf.graph.fourier import FOURIER
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.simplify import is_elementwise
from zyxf.lower.analysis import access
from zyxf.lower.analysis.fusions import Fusion, Kind, run_order
from zyxf.lower.analysis.matmul_shapes import depth_of
from zyxf.lower.analysis.panels import TALL_PANELS
from zyxf.lower.analysis.primitives import ATTENTION_PASS, FUSED_LOOP, GROUP_LOOP, TENSOR_MATMUL, unfused
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.analysis.scan_chunks import SCAN_CHUNKS
from zyxf.lower.analysis.small_matrices import SMALL_MATRICES
from zyxf.lower.analysis.split_attention import SPLIT_ATTENTION
from zyxf.lower.analysis.thin_matmul import THIN_MATMUL, are_twins
from zyxf.lower.fusion import profit
from zyxf.lower.fusion.fourier import place_fourier
from zyxf.lower.fusion.legality import FusionState
from zyxf.lower.fusion.ordering import epilogues_together, siblings_together, summaries_last
from zyxf.lower.fusion.uses import MATMULS, Use, anywhere, needed_in_memory
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Indices
from zyxf.lower.target import Target

# A reduction of this many elements is unrolled where it is used.
_SHORT_REDUCTION = 8


class FusedGraph(NamedTuple):
    fusions: list[Fusion]
    # For each value that is only a reshape of another, the one that is stored.
    stored_as: dict[Value, Value]
    # For each value that is stored, why it is not computed where it is used.
    reasons: dict[Value, str]


def fuse(graph: Graph, target: Target, placements: Mapping[Value, str] | None = None) -> FusedGraph:
    """`placements` overrule its judgement of what pays, but never of what is legal."""
    state = FusionState(graph, target, placements or {})
    places = {node: place for place, node in enumerate(graph.nodes)}
    ordered = summaries_last(
        epilogues_together(graph.nodes) if target.is_gpu else graph.nodes, profit.summaries(state)
    )
    ordered, state.eldest = siblings_together(ordered, profit.column_reads(state))
    for node in reversed(ordered):
        state.place = places[node]
        if node.primitive is FUSED_LOOP:
            _fused_loop(state, node)
        elif node.primitive is GROUP_LOOP:
            _group_loop(state, node)
        elif node.primitive is ATTENTION_PASS:
            _attention(state, node)
        elif node.primitive is SPLIT_ATTENTION:
            _split_attention(state, node)
        elif node.primitive is SCAN_CHUNKS:
            _scan_chunks(state, node)
        elif node.primitive in (SMALL_MATRICES, TALL_PANELS):
            _small_matrices(state, node)
        elif node.primitive.is_step:
            _step(state, node)
        elif is_inlinable(node.primitive):
            _elementwise(state, node)
        elif node.primitive is array_ops.REDUCE:
            _reduction(state, node)
        elif node.primitive in MATMULS:
            _matmul(state, node)
        elif node.primitive is FOURIER:
            place_fourier(state, node)
        else:
            _solo(state, node)
    return FusedGraph(run_order(state.fusions, state.writers), state.stored_as, state.reasons)


def _elementwise(state: FusionState, node: Node) -> None:
    value = node.result
    reason = profit.refusal(state, node)
    if reason is None:
        for fusion, forms in state.uses.pop(value).items() if value in state.uses else ():
            state.compute(fusion, node, forms)
        if value not in state.stored:
            return
        reason = state.reasons[value]
    state.reasons[value] = reason
    first = state.first_user(value)
    if first and state.has_room(first[0], node):
        fusion, indices = first
        if (value.type.size, ix.flatten(indices, value.type.shape)) in fusion.layouts:
            return state.store(fusion, node, indices)
    if host := _reducing_host(state, node):
        return state.store(host, node, ix.unflatten(host.row, value.type.shape))
    fusion = _sibling(state, (Kind.MAP, value.type.size), node) or state.new_fusion(Kind.MAP, node, reason)
    state.store(fusion, node, ix.unflatten(ix.of(fusion.point), value.type.shape))
    _offer(state, (Kind.MAP, value.type.size), node, fusion)


def _reducing_host(state: FusionState, node: Node) -> Fusion | None:
    """A kernel that will find one of the operands as its rows' totals, if no earlier kernel needs them."""
    for operand in node.operands if is_elementwise(node.primitive) else ():
        maker = state.producers.get(state.stored_as.get(operand, operand))
        first = state.first_user(operand) if maker and maker.primitive is array_ops.REDUCE else None
        if maker is None or first is None or len(state.uses[operand]) > 1:
            continue
        fusion, shape = first[0], (operand.type.size, dims.product(access.reduced_shape(maker)))
        if (
            (fusion.kind, fusion.rows, fusion.columns) == (Kind.REDUCE, *shape)
            and fusion.along_rows == state.along_rows(maker)
            and ix.flatten(first[1], operand.type.shape) == fusion.row
            and state.has_room(fusion, node)
            and state.runs_before_users(fusion, node.result)
        ):
            return fusion
    return None


def _reduction(state: FusionState, node: Node) -> None:
    value, along_rows = node.result, state.along_rows(node)
    rows, columns = value.type.size, dims.product(access.reduced_shape(node))
    signature = (Kind.REDUCE, rows, columns, along_rows)
    is_short = dims.is_fixed_within(columns, _SHORT_REDUCTION)
    fusion, indices = state.first_user(value) or (None, ())
    position = ix.flatten(indices, value.type.shape) if fusion else ix.ZERO
    if fusion is None or not state.has_room(fusion, node):
        fusion = None
    elif state.splits(fusion, node, position):
        fusion.split_into_rows(rows, columns)
    elif fusion.kind is Kind.MAP and (rows, position) in fusion.layouts and not is_short:
        fusion.add_columns(columns, along_rows)
    elif (fusion.kind, fusion.rows, fusion.columns, fusion.along_rows) != signature or position != fusion.row:
        fusion = None
    if fusion is None and is_short:
        return _elementwise(state, node)
    if fusion is None:
        fusion = _sibling(state, signature, node)
        if fusion is None:
            fusion = state.new_fusion(Kind.MAP, node, _why_apart(state, node, "reduction"))
            fusion.add_columns(columns, along_rows)
        indices = ix.unflatten(fusion.row, value.type.shape)
    state.anchor(fusion, node, indices)
    _offer(state, signature, node, fusion)
    operand, operand_indices, _ = access.summand(node, indices, fusion.column)
    fusion.layouts.add((operand.type.size, ix.flatten(operand_indices, operand.type.shape)))
    state.need(fusion, operand, operand_indices, Use(estimate(operand.type.size)))


def _matmul(state: FusionState, node: Node) -> None:
    value = node.result
    fusion, indices = (value not in state.apart and state.first_user(value)) or (None, ())
    fits = fusion is not None and state.has_room(fusion, node) and _takes_matmul(fusion, node, indices)
    if (
        fusion is None
        or not fits
        or (value.type.size, ix.flatten(indices, value.type.shape)) not in fusion.layouts
    ):
        fusion = state.new_fusion(Kind.MATMUL, node, _why_apart(state, node, "matmul"))
        indices = ix.unflatten(ix.of(fusion.point), value.type.shape)
    fusion.kind = Kind.MATMUL
    state.anchor(fusion, node, indices)
    work = estimate(value.type.size * depth_of(node))
    is_staged = node.primitive is TENSOR_MATMUL and TENSOR_MATMUL.params(node)["staged"]
    # Every group of a thin product reads all of its rows, so they are stored as a staged operand is.
    use = Use(work, is_prologue=True, is_staged=is_staged or node.primitive is THIN_MATMUL)
    state.need_in_memory(fusion, in_memory := needed_in_memory(node))
    for operand in node.operands[: len(node.operands) - len(in_memory)]:
        state.need(fusion, operand, anywhere(operand), use)


def _takes_matmul(fusion: Fusion, node: Node, indices: Indices) -> bool:
    if fusion.kind is not Kind.MATMUL or len(fusion.anchors) > 1 or not are_twins(fusion.anchors[0], node):
        return fusion.kind is Kind.MAP
    return ix.flatten(indices, node.result.type.shape) == ix.of(fusion.point)


def _solo(state: FusionState, node: Node) -> None:
    fusion = state.new_fusion(Kind.SOLO, node, f"{node.primitive} has a kernel of its own")
    state.anchor(fusion, node, ix.unflatten(ix.of(fusion.point), node.result.type.shape))
    in_memory = needed_in_memory(node)
    state.need_in_memory(fusion, in_memory)
    if node.primitive is array_ops.SCATTER:
        state.overwriters[state.stored_as.get(node.operands[0], node.operands[0])] = fusion
    for operand in node.operands[len(in_memory) :]:
        evaluations = node.operands[1] if node.primitive is array_ops.SCATTER else operand
        state.need(fusion, operand, anywhere(operand), Use(estimate(evaluations.type.size)))


def _fused_loop(state: FusionState, node: Node) -> None:
    instances = FUSED_LOOP.params(node)["instances"]
    fusion = state.new_fusion(Kind.SOLO, node, "a loop has a kernel of its own", instances.size)
    state.anchor_whole(fusion, node)
    for number, operand in enumerate(node.operands):
        is_constant = number < FUSED_LOOP.params(node)["constants"]
        is_sequence = number >= FUSED_LOOP.params(node)["constants"] + carry_count(unfused(node))
        copies = estimate(dims.product(instances.layout(operand.type.shape[is_sequence:]).own_shape))
        evaluations = max(estimate(operand.type.size), estimate(instances.size) * is_constant)
        state.need(fusion, operand, anywhere(operand), Use(evaluations, copies))


def _group_loop(state: FusionState, node: Node) -> None:
    fusion = state.new_fusion(Kind.SOLO, node, "a loop has a kernel of its own", 1)
    state.anchor_whole(fusion, node)
    state.need_in_memory(fusion, node.operands)


def _attention(state: FusionState, node: Node) -> None:
    fusion = state.new_fusion(Kind.SOLO, node, "attention has kernels of its own", 1)
    state.anchor_whole(fusion, node)
    tables = needed_in_memory(node)
    state.need_in_memory(fusion, tables)
    extras = len(ATTENTION_PASS.params(node)["score"].inputs) - 1
    for number, operand in enumerate(node.operands[len(tables) :], len(tables)):
        is_matrix = number < len(node.operands) - extras
        use = Use(estimate(operand.type.size), is_prologue=is_matrix, is_staged=is_matrix)
        state.need(fusion, operand, anywhere(operand), use)


def _split_attention(state: FusionState, node: Node) -> None:
    fusion = state.new_fusion(Kind.SOLO, node, "attention has kernels of its own", 1)
    state.anchor_whole(fusion, node)
    for operand in node.operands:
        repeats = SPLIT_ATTENTION.params(node)["sharing"] if operand in node.operands[1:3] else 1
        state.need(fusion, operand, anywhere(operand), Use(estimate(operand.type.size) // repeats))


def _scan_chunks(state: FusionState, node: Node) -> None:
    fusion = state.new_fusion(Kind.SOLO, node, "an associative scan has kernels of its own", 1)
    state.anchor_whole(fusion, node)
    for result in node.results:
        if not (state.uses[result] or result in state.stored):
            del fusion.roots[result]
    for operand in node.operands:
        state.need(fusion, operand, anywhere(operand), Use(estimate(operand.type.size), copies=2))


def _small_matrices(state: FusionState, node: Node) -> None:
    fusion = state.new_fusion(Kind.SOLO, node, "small matrices have a kernel of their own", 1)
    state.anchor_whole(fusion, node)
    state.need_in_memory(fusion, in_memory := needed_in_memory(node))
    for operand in node.operands[len(in_memory) :]:
        state.need(fusion, operand, anywhere(operand), Use(estimate(operand.type.size)))


def _step(state: FusionState, node: Node) -> None:
    fusion = state.new_fusion(Kind.STEP, node, f"{node.primitive} is a step of the plan", 1)
    state.anchor_whole(fusion, node)
    state.need_in_memory(fusion, node.operands)


def _sibling(state: FusionState, signature: tuple, node: Node) -> Fusion | None:
    """A fusion of the same shape that `node` has an affinity with."""
    for affinity in profit.affinities(state, node):
        fusion = state.siblings.get((signature, affinity))
        usable = fusion is not None and fusion.kind is signature[0] and state.has_room(fusion, node)
        if fusion is not None and usable and state.runs_before_users(fusion, node.result):
            return fusion
    return None


def _offer(state: FusionState, signature: tuple, node: Node, fusion: Fusion) -> None:
    state.siblings.update({(signature, affinity): fusion for affinity in profit.affinities(state, node)})


def _why_apart(state: FusionState, node: Node, noun: str) -> str:
    """Why a reduction or a matmul has not joined the first kernel that uses it."""
    value, uses = node.result, state.uses[node.result]
    if value in state.apart or not uses:
        return state.reasons[value]
    fusion = max(uses, key=lambda user: user.order)
    if fusion.kind in (Kind.SOLO, Kind.FOURIER):
        return f"{fusion.anchors[0].primitive} has a kernel of its own"
    if any(use.is_prologue for use in uses[fusion].values()):
        return "a matmul would compute it many times"
    if fusion.kind is Kind.MATMUL or (fusion.kind is Kind.REDUCE and noun == "matmul"):
        return f"its user's kernel has a {'reduction' if fusion.kind is Kind.REDUCE else 'matmul'} already"
    if not state.has_room(fusion, node):
        return "the kernel that uses it is full"
    if state.first_user(value) is None:
        return state.reasons.get(value, "it is needed at several indices")
    return f"its user's kernel has another shape than this {noun}"

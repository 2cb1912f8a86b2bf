"""Whether a legal fusion pays."""

from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Node, Value
from zyxf.graph.quantised import DEQUANTISE
from zyxf.graph.simplify import is_elementwise
from zyxf.lower.analysis.access import fastest_axis
from zyxf.lower.analysis.fusions import Fusion, Kind
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.analysis.scan_chunks import SCAN_CHUNKS
from zyxf.lower.analysis.thin_matmul import THIN_MATMUL, matrices_of
from zyxf.lower.fusion.legality import FusionState
from zyxf.lower.fusion.uses import MATMULS, Use
from zyxf.lower.ir import index as ix
from zyxf.lower.rewrite.packing import pads_with_zeros

_MOST_COPIES = 32
# How many shared values may lie between a row's statistic and its reduction.
_MOST_STATISTICS = 3
# Repeating this many evaluations takes less time than a launch.
_NEGLIGIBLE_EVALUATIONS = 4096
_SMALL_MATMUL = 2**25
_TINY_OPERAND = 2**14
# A kernel over this many elements takes hardly longer than its launch.
_SMALL_KERNEL = 2**18
# A compute unit of a GPU takes this many steps in the time of a launch, and a few beside each load for free.
_LAUNCH_COST, _FREE_COST = 2**19, 3
_DEAR_ROW_COST = 24
_LEAST_REPEATS, _LEAST_LINES = 256, 8


def refusal(state: FusionState, node: Node) -> str | None:
    """Why `node` should not be computed in every fusion that uses it. It may give the result a deadline."""
    value, remat = node.result, state.remat_costs[node.result]
    if node.primitive is prim.RESHAPE or (not remat.leaves and remat.cost == 0):
        return None
    if value in state.stored:
        return state.reasons[value]
    uses = [use for forms in state.uses[value].values() for use in forms.values()]
    if overwriter := _delayed_overwriter(state, node):
        state.deadlines[value] = overwriter
        return "its operand is updated in place before it is used"
    if node.primitive in prim.VIEWS or node.primitive is DEQUANTISE:
        return None
    if not all(state.has_room(fusion, node) for fusion in state.uses[value]):
        return "the kernel that uses it is full"
    if value in state.recomputed and sum(use.copies for use in uses) <= _MOST_COPIES:
        return None
    if node.primitive is prim.CAST and all(_is_streamed(value, fusion) for fusion in state.uses[value]):
        return None
    if any(use.is_prologue for use in uses):
        return None if _suits_prologue(state, node, uses) else "a matmul would compute it many times"
    if any(sum(use.copies for use in forms.values()) > _MOST_COPIES for forms in state.uses[value].values()):
        return "it is needed at too many indices"
    evaluations = sum(use.evaluations for use in uses)
    if _is_shared_by_lines(state, value):
        return "many lines of a scan would compute it again"
    if len(uses) == 1 and evaluations <= max(estimate(value.type.size), _NEGLIGIBLE_EVALUATIONS):
        return None
    if len(uses) == 1 and _is_row_statistic(state, node):
        return None
    if len(uses) <= _MOST_COPIES and evaluations <= estimate(value.type.size) and len(state.uses[value]) == 1:
        return None
    if node in state.repeated_tests or _widens(node):
        return None
    if _is_channel_statistic(state, value):
        return "every element of a channel would compute it again"
    if not remat.is_worth_repeating(value, state.target):
        return "computing it again would cost more"
    state.repeated_tests.update(_free_tests(state, value))
    return None


def _is_streamed(value: Value, fusion: Fusion) -> bool:
    """Whether it has the size of a thin product's matrix, of which each element is read only once."""
    products = (node for node in fusion.anchors if node.primitive is THIN_MATMUL)
    return any(value.type.size == matrix.type.size for node in products for matrix in matrices_of(node))


def _widens(node: Node) -> bool:
    """Such a cast of a float is never stored, since its operand would take fewer bytes."""
    if node.primitive is not prim.CAST or not dtypes.is_narrow_float(node.operands[0].type.dtype):
        return False
    return node.operands[0].type.dtype.itemsize < node.result.type.dtype.itemsize


def _is_channel_statistic(state: FusionState, value: Value) -> bool:
    """Whether a map would cycle through its few elements so often that repeats cost more than a launch."""
    size, cost = estimate(value.type.size), state.remat_costs[value].cost
    repeats = sum(
        use.evaluations
        for fusion, forms in state.uses[value].items()
        for indices, use in forms.items()
        # A long reduction computes it before its loop.
        if estimate(fusion.columns) <= _MOST_COPIES and fusion.kind in (Kind.MAP, Kind.REDUCE)
        # A vector's lanes share what is the same along a row, so that must be dearer.
        if any(isinstance(atom, ix.Mod) for atom in ix.flatten(indices, value.type.shape).terms)
        or (fusion.kind is Kind.MAP and cost * len(forms) * use.copies > _DEAR_ROW_COST)
    )
    is_dear = cost > _FREE_COST and repeats * cost > _LAUNCH_COST * state.target.compute_units
    return state.target.is_gpu and is_dear and repeats >= _LEAST_REPEATS * size


def _is_shared_by_lines(state: FusionState, value: Value) -> bool:
    """Each line of a scan has its own work-item, so no compiler can share what is the same for several."""
    scans = [
        fusion for fusion in state.uses[value] if any(x.primitive is SCAN_CHUNKS for x in fusion.anchors)
    ]
    most = max((use.evaluations for scan in scans for use in state.uses[value][scan].values()), default=0)
    is_repeated = most >= max(_LEAST_LINES * estimate(value.type.size), _SMALL_KERNEL)
    return is_repeated and state.remat_costs[value].cost > _FREE_COST


def _free_tests(state: FusionState, value: Value) -> list[Node]:
    """Among the steps to `value`, those that give bools from arrays which the other steps read anyway.

    Judged alone, such a bool would be stored, as it is smaller than what it is computed from.
    """
    remat = state.remat_costs[value]
    tests = [step for step in remat.steps or () if step.result.type.dtype == dtypes.BOOL]
    read, pending = set[Value](), [value] if tests else []
    while pending:
        if (each := pending.pop()) not in read and each.type.dtype != dtypes.BOOL:
            read.add(each)
            pending += () if each in remat.leaves else state.producers[each].operands
    whole = (test for test in tests if test.result.type.size == value.type.size)
    return [test for test in whole if read.issuperset(state.remat_costs[test.result].leaves)]


def _suits_prologue(state: FusionState, node: Node, uses: list[Use]) -> bool:
    if node.primitive is COPY:
        return False
    if pads_with_zeros(node, state.producers.get) and all(u.is_staged and u.is_windowed for u in uses):
        return True
    if not state.target.is_gpu and any(use.is_windowed for use in uses):
        # A CPU reads the windows of a stored array in place, but would have to pack any others.
        return False
    if not state.target.is_gpu and _reads_both_ways(state, node):
        return False
    if _widens(node) and state.target.is_gpu and not any(use.is_staged for use in uses):
        return True
    remat = state.remat_costs[node.result]
    # One that is far larger than its sources is dearer to store.
    sources = sum(estimate(leaf.type.size) for leaf in remat.leaves)
    is_expansion = 2 * sources < estimate(node.result.type.size)
    is_small = all(use.evaluations <= _SMALL_MATMUL and not use.is_staged for use in uses)
    # Beside so few elements, a launch costs more than a dozen steps for each, in a kernel or two.
    is_tiny = is_small and estimate(node.result.type.size) <= _TINY_OPERAND
    is_tiny = is_tiny and len(state.uses[node.result]) <= 2
    return remat.cost <= (16 if is_tiny else 4) and (is_expansion or is_small)


def _reads_both_ways(state: FusionState, node: Node) -> bool:
    """Whether it joins large arrays that lie across each other, as `x + x.T` does. That needs tiles."""
    size = estimate(node.result.type.size)
    if size <= _TINY_OPERAND or not is_elementwise(node.primitive):
        return False
    leaves = {x: state.remat_costs[x].leaves if x in state.producers else [x] for x in node.operands}
    large = (x for x in leaves if any(2 * estimate(leaf.type.size) > size for leaf in leaves[x]))
    return len({fastest_axis(x, state.producers.get) for x in large}) > 1


def _delayed_overwriter(state: FusionState, node: Node) -> Fusion | None:
    """The update that would have to copy a whole array, if this part of it were read any later."""
    if not node.operands or estimate(node.result.type.size) >= estimate(node.operands[0].type.size):
        return None
    overwriter = state.overwriters.get(state.stored_as.get(node.operands[0], node.operands[0]))
    return (
        overwriter
        if overwriter and any(g.order <= overwriter.order for g in state.uses[node.result])
        else None
    )


def _is_row_statistic(state: FusionState, node: Node) -> bool:
    """Whether its one user would compute it once a row, beside a reduction that it depends on."""
    value = node.result
    ((fusion, forms),) = state.uses[value].items()
    position = ix.flatten(next(iter(forms)), value.type.shape)
    if fusion.kind is Kind.REDUCE:
        return position == fusion.row and value.type.size == fusion.rows
    makers = [node]
    # A statistic with several users, such as a norm, is a leaf of theirs, so its own leaves count too.
    for _ in range(_MOST_STATISTICS):
        leaves = {leaf for maker in makers for leaf in state.remat_costs[maker.result].leaves}
        makers = [
            state.producers[x] for x in leaves if x in state.producers and x.type.size == value.type.size
        ]
        if any(r.primitive is array_ops.REDUCE and state.splits(fusion, r, position) for r in makers):
            return True
        makers = [maker for maker in makers if is_inlinable(maker.primitive)]
    return False


def summaries(state: FusionState) -> set[Node]:
    """The column reductions and the gathers of arrays that a row reduction reads, or a matmul makes.

    Left until last, they let rows' statistics join the kernel that holds those rows, and let what they
    sum be a matmul's epilogue.
    """
    reductions = [node for node in state.graph.nodes if node.primitive is array_ops.REDUCE]
    by_rows = set(filter(state.along_rows, reductions))
    read = {leaf for node in by_rows for leaf in _large_leaves(state, node)}
    matmuls = {node.result for node in state.graph.nodes if node.primitive in MATMULS}
    read.update(
        matmuls, (v for v, remat in state.remat_costs.items() if not matmuls.isdisjoint(remat.leaves))
    )
    gathers = [node for node in state.graph.nodes if node.primitive is array_ops.GATHER]
    others = [
        node for node in reductions + gathers if node not in by_rows and node.operands[0] not in matmuls
    ]
    return {node for node in others if not read.isdisjoint(_large_leaves(state, node))}


def column_reads(state: FusionState) -> dict[Node, list[Value]]:
    """The large arrays that each large reduction down columns reads.

    One that shares an array with a row reduction is left out, since it may yet join that kernel.
    """
    reductions = (node for node in state.graph.nodes if node.primitive is array_ops.REDUCE)
    reads = {node: _large_leaves(state, node) for node in reductions}
    by_rows = {leaf for node, leaves in reads.items() if leaves and state.along_rows(node) for leaf in leaves}
    return {node: leaves for node, leaves in reads.items() if leaves and by_rows.isdisjoint(leaves)}


def _large_leaves(state: FusionState, node: Node) -> list[Value]:
    size = estimate(node.operands[0].type.size)
    leaves = state.remat_costs[node.result].leaves if size > _SMALL_KERNEL else ()
    return [leaf for leaf in leaves if 2 * estimate(leaf.type.size) > size]


def affinities(state: FusionState, node: Node) -> list[Value | None]:
    """The large arrays that `node` reads. None stands for any other small node, to save a launch."""
    size = max(estimate(value.type.size) for value in (node.result, *node.operands))
    leaves = [leaf for leaf in state.remat_costs[node.result].leaves if 2 * estimate(leaf.type.size) > size]
    if eldest := state.eldest.get(node):
        return [eldest.result, *(leaves if eldest is node else ())]
    if node.primitive is array_ops.REDUCE and not leaves and size > _SMALL_KERNEL:
        # Its terms are computed from small arrays, and others from the same arrays may share those steps.
        return [*state.remat_costs[node.result].leaves]
    makers = [state.producers[leaf].primitive for leaf in leaves if leaf in state.producers]
    # A kernel has room for one matmul, so a likely epilogue is left a kernel of its own.
    is_epilogue = not MATMULS.isdisjoint(makers)
    if is_epilogue:
        return [*leaves]
    if size <= _SMALL_KERNEL:
        return [*leaves, None]
    # The results of a gradient share steps, and each of those would hide the arrays that it reads.
    shared = [x for x in leaves if x in state.producers and is_elementwise(state.producers[x].primitive)]
    beyond = [leaf for x in shared for leaf in state.remat_costs[x].leaves if leaf.type.size == x.type.size]
    return [*leaves, *beyond] if is_elementwise(node.primitive) else [*leaves]

"""The bytes that a kernel must move and the floating-point operations that it must do."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import SCAN, WHILE
from zyxf.graph.dims import Dim
from zyxf.graph.fourier import FOURIER
from zyxf.graph.libraries import CUSOLVER, LAPACK
from zyxf.graph.nodes import Node, Value, subgraphs
from zyxf.graph.simplify import is_elementwise
from zyxf.graph.user_kernels import USER_KERNEL
from zyxf.lower.analysis.direct_convolution import DIRECT_CONVOLUTION
from zyxf.lower.analysis.matmul_shapes import depth_of
from zyxf.lower.analysis.panels import TALL_PANELS
from zyxf.lower.analysis.primitives import (
    ATTENTION_PASS,
    FUSED_LOOP,
    GROUP_LOOP,
    LIBRARY_MATMUL,
    RUN_TOTALS,
    TENSOR_MATMUL,
    ragged_axis,
    tables_of,
    unfused,
)
from zyxf.lower.analysis.small_matrices import SMALL_MATRICES
from zyxf.lower.analysis.split_attention import SPLIT_ATTENTION
from zyxf.lower.analysis.thin_matmul import THIN_MATMUL

# The values of a run's named sizes. None stands for those that its kernels were planned for.
Sizes: TypeAlias = Mapping[str, int] | None

# Each element of their results is one of an operand's.
_PICKING = prim.VIEWS | {array_ops.GATHER}


class Cost(NamedTuple):
    """Each is None if only the data, a factorisation or a user's kernel could tell."""

    nbytes: int | None
    flops: int | None


def summed(costs: Iterable[Cost]) -> Cost:
    columns = zip(Cost(0, 0), *costs)
    return Cost(*(None if None in column else sum(column) for column in columns))


def number(dim: Dim, sizes: Sizes) -> int:
    return dims.estimate(dim) if sizes is None else dims.resolve(dim, sizes)


def kernel_cost(
    nodes: Sequence[Node], reads: Iterable[Value], stores: Collection[Value], sizes: Sizes
) -> Cost:
    """Each element counts once, however often it is loaded, and only if a slice or a gather takes it."""

    def size(value: Value) -> int:
        return number(value.type.size, sizes)

    # How many elements of each value the stores depend on. A value that is not here is needed whole.
    needed = {value: size(value) for value in stores}
    written, flops = dict(needed), []
    for node in reversed(nodes):
        amounts, done = list(map(size, node.operands)), operations(node, sizes)
        if is_elementwise(node.primitive) or node.primitive in _PICKING:
            taken = needed.get(node.result, size(node.result))
            amounts, done = [taken] * len(amounts), done and taken
        elif node.primitive is array_ops.SCATTER:
            # It updates its first operand in place.
            written[node.result] = min(amounts[:2])
            amounts[0] = written[node.result] if array_ops.SCATTER.params(node)["op"] else 0
        for operand, amount in zip(node.operands, amounts):
            needed[operand] = min(needed.get(operand, 0) + amount, size(operand))
        flops.append(Cost(0, done))
    moved = [*((value, needed.get(value, size(value))) for value in reads), *written.items()]
    nbytes = sum(count * dtypes.storage(value.type.dtype).itemsize for value, count in moved)
    return Cost(nbytes, summed(flops).flops)


def operations(node: Node, sizes: Sizes) -> int | None:
    """A multiply-add is two, and any other function of floats, such as `exp`, is one."""
    if node.primitive in (USER_KERNEL, LAPACK, CUSOLVER, SMALL_MATRICES, TALL_PANELS):
        return None
    if node.primitive is FUSED_LOOP:
        return _loop_operations(node, sizes)
    if node.primitive is GROUP_LOOP:
        each = _loop_operations(node, sizes)
        return each and each * number(GROUP_LOOP.params(node)["groups"], sizes)
    if node.primitive is ATTENTION_PASS:
        return number(_attention_operations(node), sizes)
    return number(_plain_operations(node), sizes) if node.operands and node.results else 0


def effort(node: Node) -> int:
    """A rough measure that ranks the nodes of one kernel. Unlike `operations`, it counts integers too."""
    if unfused(node).primitive in (SCAN, WHILE):
        # A loop's work belongs to the lines of its body.
        return 0
    whole = node.operands[:1] if node.primitive in (array_ops.REDUCE, *array_ops.SORTS) else ()
    elements = max((dims.estimate(value.type.size) for value in (*node.results, *whole)), default=0)
    if node.primitive in (array_ops.ARGSORT, array_ops.SORT):
        return elements * dims.estimate(node.result.type.shape[-1]).bit_length()
    return max(operations(node, None) or 0, elements)


def _plain_operations(node: Node) -> Dim:
    primitive, first, result = node.primitive, node.operands[0].type, node.results[0].type
    if not dtypes.is_float(result.dtype):
        return 0
    if primitive is array_ops.MATMUL:
        return 2 * result.size * first.shape[-1]
    if primitive is SPLIT_ATTENTION:
        k, v = (operand.type.shape for operand in node.operands[1:3])
        return 2 * dims.product(first.shape[:-1]) * k[-2] * (k[-1] + v[-1])
    if primitive in (DIRECT_CONVOLUTION, THIN_MATMUL):
        return 2 * result.size * depth_of(node)
    if primitive is TENSOR_MATMUL:
        return (
            2
            * dims.product(result.shape[2 if ragged_axis(node) == "depth" else 1 :])
            * TENSOR_MATMUL.params(node)["depth"]
        )
    if primitive is LIBRARY_MATMUL:
        return 2 * result.size * first.shape[-2 if LIBRARY_MATMUL.params(node)["transposed"][0] else -1]
    if primitive is FOURIER:
        # The usual count, of a transform by radix 2. A convolution has two.
        passes = (dims.fixed(first.shape[FOURIER.params(node)["axis"]]) - 1).bit_length()
        return 5 * first.size * passes * (len(node.operands) // 2)
    if primitive in (array_ops.REDUCE, array_ops.CUMULATIVE, RUN_TOTALS):
        return first.size
    if primitive is array_ops.SEGMENT_SUM:
        return node.operands[1].type.size
    if primitive is array_ops.SCATTER:
        return node.operands[1].type.size if array_ops.SCATTER.params(node)["op"] else 0
    return result.size if isinstance(primitive, scalar.ScalarOp) and primitive is not scalar.SELECT else 0


def _loop_operations(node: Node, sizes: Sizes) -> int | None:
    if (loop := unfused(node)).primitive is not SCAN:
        return None
    inner = (each for body in subgraphs(node.params) for each in body.nodes)
    step = summed(Cost(0, _nested_operations(each, sizes)) for each in inner).flops
    return step and step * number(SCAN.params(loop)["length"], sizes)


def _nested_operations(node: Node, sizes: Sizes) -> int | None:
    return _loop_operations(node, sizes) if any(subgraphs(node.params)) else operations(node, sizes)


def _attention_operations(node: Node) -> Dim:
    """The matmuls alone, with the tiles that a mask lets it skip."""
    makes = set(ATTENTION_PASS.params(node)["makes"])
    first = tables_of(node) + ("output" not in makes)
    q, k, v = (operand.type.shape for operand in node.operands[first : first + 3])
    # The scores, and the weights' gradients if a result needs them; then one for each result.
    sloped = makes & {"queries", "keys"}
    over_keys, over_values = 1 + len(sloped), bool(sloped) + len(makes - sloped)
    return 2 * dims.product(q[:-1]) * k[-2] * (over_keys * k[-1] + over_values * v[-1])

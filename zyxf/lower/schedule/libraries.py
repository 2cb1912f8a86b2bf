"""The launches that call a library: cuBLAS for a matmul, cuSOLVER, or LAPACK."""

import hashlib
from collections.abc import Iterable, Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim
from zyxf.graph.libraries import CUSOLVER, LibraryRoutine
from zyxf.graph.nodes import Node
from zyxf.lower.analysis.primitives import LIBRARY_MATMUL
from zyxf.lower.plan.steps import CusolverCall, Gemm, Kernel, LapackCall, Launch, Region, Step
from zyxf.lower.schedule.context import StepContext


def cublas_steps(schedule: StepContext, node: Node) -> list[Step]:
    a, (*batch, m, n) = node.operands[0].type, map(dims.fixed, node.result.type.shape)
    params, regions = LIBRARY_MATMUL.params(node), _regions(schedule, node)
    k = dims.fixed(a.shape[-2 if params["transposed"][0] else -1])
    offsets = tuple(region.offset for region in regions)
    element = "tf32" if params["may_round"] and a.dtype == dtypes.FLOAT32 else str(a.dtype)
    extents = dims.fixed(dims.product(batch)), m, n, k
    gemm = Gemm(
        *extents, params["transposed"], element, str(node.result.type.dtype), offsets, _names(offsets)
    )
    return [_launch("cuBLAS", "gemm", gemm, regions)]


def routine_steps(schedule: StepContext, node: Node) -> list[Step]:
    params, regions = LibraryRoutine.params(node), _regions(schedule, node)
    shapes = tuple(type.shape for type in params["signature"])
    names, offsets = tuple(str(type.dtype) for type in params["signature"]), tuple(r.offset for r in regions)
    sizes = _names([*offsets, *(size for shape in shapes for size in shape)])
    library, record = ("cuSOLVER", CusolverCall) if node.primitive is CUSOLVER else ("LAPACK", LapackCall)
    call = record(params["routine"], params["options"], len(node.operands), shapes, names, offsets, sizes)
    return [_launch(library, call.routine, call, regions)]


def _regions(schedule: StepContext, node: Node) -> list[Region]:
    return [schedule.table.region(schedule.slot_of(value)) for value in (*node.operands, *node.results)]


def _names(numbers: Iterable[Dim]) -> tuple[str, ...]:
    return tuple(sorted(set().union(*map(dims.size_names, numbers))))


def _launch(library: str, routine: str, call: Gemm | LapackCall, regions: Sequence[Region]) -> Launch:
    name = f"{library.lower()}_{routine}_{hashlib.sha256(repr(call).encode()).hexdigest()[:8]}"
    comment = f"// {name} is a call to {library}: {call}\n"
    kernel = Kernel(name, (), comment, 1, len(regions), len(call.sizes), library=call)
    return Launch(kernel, tuple(region.slot for region in regions), call.sizes, 1, "a library computes it")

"""Lets a routine call LAPACK, always or where that is faster than its kernels."""

from collections.abc import Callable, Sequence

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import apply, trace_body
from zyxf.graph.dims import Shape, product
from zyxf.graph.dtypes import DType
from zyxf.graph.libraries import DELEGABLE, LAPACK, DelegableParams, LapackParams
from zyxf.graph.types import ArrayType

Algorithm = Callable[..., Sequence[Array]]

# Up to this size a CPU's kernels beat a call, and they leave a loop around them on the device.
LARGEST_FOR_KERNELS = 16


def lapack(
    routine: str, operands: Sequence[Array], results: Sequence[tuple[Shape, DType]], **options: bool
) -> list[Array]:
    """One of `graph.lapack.ROUTINES`, on each matrix of the first operand. `results` are those for one."""
    batch = operands[0].shape[:-2]
    stacks = [ops.reshape(x, (product(batch), *x.shape[len(batch) :])) for x in operands]
    types = tuple(ArrayType((product(batch), *shape), dtype) for shape, dtype in results)
    signature = (*(x._type for x in stacks), *types)
    params = LapackParams(routine=routine, options=tuple(options.items()), signature=signature, types=types)
    return [ops.reshape(x, (*batch, *x.shape[1:])) for x in apply(LAPACK, stacks, params)]


def delegable(kernels: Algorithm, library: Algorithm, *operands: Array, suits_cpu: bool) -> list[Array]:
    """The results of `kernels`, or on a CPU that it suits, of `library`. Neither may close over an array."""
    types = [x._type for x in operands]
    body, other = (trace_body(algorithm, types, "a factorisation").graph for algorithm in (kernels, library))
    return apply(DELEGABLE, operands, DelegableParams(body=body, library=other, suits_cpu=suits_cpu))

"""Lets a routine call LAPACK: always, or where lowering finds that best."""

from collections.abc import Callable, Sequence

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import apply, trace_body
from zyxf.graph.dims import Shape, product
from zyxf.graph.dtypes import DType
from zyxf.graph.libraries import DELEGABLE, LAPACK, DelegableParams, LapackParams
from zyxf.graph.types import ArrayType

Algorithm = Callable[..., Sequence[Array]]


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


def delegable(
    name: str, kernels: Algorithm, library: Algorithm, *operands: Array, **options: bool
) -> list[Array]:
    """The results of either, or of the template of this `name`. Neither may close over an array."""
    if any(0 in x.shape for x in operands):
        return list(kernels(*operands))
    graphs = {each: trace_body(each, [x._type for x in operands], name).graph for each in {kernels, library}}
    params = DelegableParams(
        body=graphs[kernels], library=graphs[library], algorithm=name, options=tuple(options.items())
    )
    return apply(DELEGABLE, operands, params)

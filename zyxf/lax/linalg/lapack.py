"""Lets a routine call LAPACK: always, or where lowering finds that best."""

from collections.abc import Callable, Sequence

from zyxf.core.array import Array
from zyxf.core.tracing import apply, trace_body
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.libraries import DELEGABLE, LAPACK, DelegableParams, lapack_params
from zyxf.graph.types import ArrayType

Algorithm = Callable[..., Sequence[Array]]


def lapack(
    routine: str, operands: Sequence[Array], results: Sequence[tuple[Shape, DType]], **options: bool
) -> list[Array]:
    """One of `graph.lapack.ROUTINES`, on each matrix of the first operand. `results` are those for one."""
    batch = operands[0].shape[:-2]
    types = [ArrayType((*batch, *shape), dtype) for shape, dtype in results]
    return apply(LAPACK, operands, lapack_params(routine, options, [x._type for x in operands], types))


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

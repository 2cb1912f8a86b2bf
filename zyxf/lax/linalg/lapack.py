"""Lets a routine call a library: always, or where lowering finds that best."""

import functools
from collections.abc import Callable, Sequence

from zyxf.core.array import Array
from zyxf.core.tracing import apply, trace_body
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.libraries import DELEGABLE, LAPACK, DelegableParams, LibraryRoutine, lapack_params
from zyxf.graph.types import ArrayType
from zyxf.lax.linalg.matrices import is_fixed

Algorithm = Callable[..., Sequence[Array]]


def call_library(
    library: LibraryRoutine,
    routine: str,
    operands: Sequence[Array],
    results: Sequence[tuple[Shape, DType]],
    **options: bool,
) -> list[Array]:
    """One of a library's routines, on each matrix of the first operand. `results` are those for one."""
    batch = operands[0].shape[:-2]
    types = [ArrayType((*batch, *shape), dtype) for shape, dtype in results]
    return apply(library, operands, lapack_params(routine, options, [x._type for x in operands], types))


lapack = functools.partial(call_library, LAPACK)


def delegable(
    name: str, kernels: Algorithm, library: Algorithm, cusolver: Algorithm, *operands: Array, **options: bool
) -> list[Array]:
    """The results of any of the three, or of the template of this `name`. None may close over an array."""
    if any(0 in x.shape for x in operands):
        return list(kernels(*operands))
    # The general kernels work in blocks, which they count.
    kernels = kernels if is_fixed(operands[0]) else library
    ways, types = (kernels, library, cusolver), [x._type for x in operands]
    graphs = {way: trace_body(way, types, name).graph for way in dict.fromkeys(ways)}
    params = DelegableParams(
        body=graphs[kernels],
        library=graphs[library],
        cusolver=graphs[cusolver],
        algorithm=name,
        options=tuple(options.items()),
    )
    return apply(DELEGABLE, operands, params)

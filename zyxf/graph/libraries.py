"""The primitives by which a routine uses a library. Only a routine's body has them, so they need no rules."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from zyxf.graph import lapack
from zyxf.graph.calls import Call, CallParams
from zyxf.graph.dims import product
from zyxf.graph.dtypes import storage
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import Graph, Primitive
from zyxf.graph.types import ArrayType


class LapackParams(TypedDict):
    routine: str
    options: lapack.Options
    # The operands and then the results, as the routine sees them. The first axis of each is the stack.
    signature: tuple[ArrayType, ...]
    # The results' types. Once complex values are split they have pairs, unlike `signature`.
    types: tuple[ArrayType, ...]


def lapack_params(
    routine: str, options: Mapping[str, bool], operands: Sequence[ArrayType], results: Sequence[ArrayType]
) -> LapackParams:
    """The first operand has matrices, and all share its leading axes."""
    batch = operands[0].shape[:-2]
    stacks = tuple(x.with_shape((product(batch), *x.shape[len(batch) :])) for x in (*operands, *results))
    return LapackParams(
        routine=routine, options=tuple(options.items()), signature=stacks, types=tuple(results)
    )


class LibraryRoutine(Primitive[LapackParams]):
    """A library's routine, on each matrix of a stack."""

    several_results = is_step = True

    def infer(self, *operands: ArrayType, types: tuple[ArrayType, ...], **others: Any) -> Sequence[ArrayType]:
        return types

    def label(self, **params: Any) -> str:
        return params["routine"]


class Lapack(LibraryRoutine):
    """One of `lapack.ROUTINES`."""

    def evaluate(
        self,
        *operands: np.ndarray,
        routine: str,
        options: lapack.Options,
        signature: tuple[Any, ...],
        types: tuple[Any, ...],
    ) -> list[np.ndarray]:
        results = [np.empty(type.shape, storage(type.dtype)) for type in types]
        arrays = zip([*map(np.ascontiguousarray, operands), *results], signature, strict=True)
        if results[0].size:
            lapack.call(routine, options, [x.view(type.dtype).reshape(type.shape) for x, type in arrays])
        return results


class DelegableParams(CallParams):
    library: Graph
    cusolver: Graph
    # What it does to each matrix, for a template that knows that: "cholesky", "lu" and so on.
    algorithm: str
    options: lapack.Options


class Delegable(Call[DelegableParams]):
    """Work on matrices that `library` defines. Lowering may use any of its graphs, or a template."""

    computing = ("body", "library", "cusolver", "algorithm", "options")

    def evaluate(self, *operands: np.ndarray, **params: Any) -> list[np.ndarray]:
        return evaluate(params["library"], operands)


LAPACK = Lapack("lapack", internal=True)
# One of `runtime.cuda.routines.ROUTINES`. It stands in a delegable call's `cusolver`, which only CUDA runs.
CUSOLVER = LibraryRoutine("cusolver", internal=True)
DELEGABLE = Delegable("delegable", internal=True)

"""Runs LAPACK on the host, for the factorisations that iterate until they converge."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zyxf.core.array import Array
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.types import ArrayType
from zyxf.transforms.effects.callbacks import pure_callback

Factorise = Callable[[np.ndarray], Sequence[np.ndarray]]


def on_host(factorise: Factorise, x: Array, results: Sequence[tuple[Shape, DType]]) -> list[Array]:
    """`factorise`, which takes a stack, of each matrix. NaN if it is not finite or does not converge.

    `results` has the shapes and dtypes for one matrix.
    """
    types = [ArrayType((*x.shape[:-2], *shape), dtype) for shape, dtype in results]

    def run(operand: Array) -> list[np.ndarray]:
        matrices = np.asarray(operand)
        outputs = [np.full((*matrices.shape[:-2], *shape), np.nan, dtype) for shape, dtype in results]  # type: ignore[arg-type, type-var]

        def fill(places: Any) -> bool:
            try:
                # NumPy works in float64, and would warn of a result that overflows as it is narrowed.
                with np.errstate(all="ignore"):
                    parts = factorise(matrices[places])
            except np.linalg.LinAlgError:
                return False
            for output, part in zip(outputs, parts, strict=True):
                output[places] = part
            return True

        finite = np.isfinite(matrices).all((-2, -1))
        if finite.any() and not fill(finite):
            for index in np.argwhere(finite):
                fill((*index, None))
        return outputs

    return pure_callback(run, [_Declared(type) for type in types], x)


class _Declared:
    """A type as a pytree's leaf."""

    def __init__(self, type: ArrayType) -> None:
        self.shape, self.dtype = type.shape, type.dtype

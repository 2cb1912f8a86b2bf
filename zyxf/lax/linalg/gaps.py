"""How eigenvectors turn: by the change of the matrix in their basis, over the gaps between eigenvalues.

Equal eigenvalues leave their vectors undetermined. A derivative is NaN where it may depend on them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.dtypes import finfo
from zyxf.graph import scalar_ops
from zyxf.lax.linalg import matrices as mat
from zyxf.transforms.interpreters.jvp import Dual, Tangent, add_tangents
from zyxf.transforms.rules.routines import Routine


def _gaps(values: Array) -> Array:
    """`values[j] - values[i]` at `[i, j]`."""
    return ops.sub(values[..., None, :], values[..., :, None])


def _over(x: Array, gaps: Array, ignored: Array) -> Array:
    """Off the diagonal. It is not finite at a tie that is not `ignored`."""
    skipped = ops.or_(ignored, mat.on_diagonal(x))
    quotient = ops.div(x, ops.cast(ops.select(skipped, 1, gaps), x.dtype))
    return mat.only(~skipped, quotient)


def over_gaps(values: Array, change: Array) -> Array:
    """`change[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""
    return _over(change, _gaps(values), mat.on_diagonal(change))


def _peak(x: Array, axis: int) -> Array:
    return ops.reduce(scalar_ops.MAX, abs(ops.stop_gradient(x)), [x.ndim + axis])


@dataclass(frozen=True)
class _Turns(Routine):
    def compute(self, *operands: Array) -> list[Array]:
        values, change = operands
        gaps = _gaps(values)
        return [mat.diagonal(change), _over(change, gaps, (gaps == 0) & (change == 0))]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        diagonal, turns = self(*primals)
        moved = None if tangents[0] is None else -turns * ops.cast(_gaps(tangents[0]), turns.dtype)
        change: Any = add_tangents(tangents[1], moved)
        return list(map(Dual, (diagonal, turns), self(primals[0], change)))

    def cotangents(self, operands: Sequence[Any], cotangents: Sequence[Tangent]) -> list[Tangent] | None:
        values, (of_values, of_turns) = operands[0], cotangents
        if values is None:
            return None
        gaps = _gaps(values)
        total = None if of_values is None else mat.only(mat.on_diagonal(gaps), of_values[..., None])
        if of_turns is None or 0 in gaps.shape:
            return [None, total]
        if of_values is not None:
            # A function of vectors and values, such as a matrix's logarithm, has a slope in a tie that no
            # cotangent tells, even one of zeros.
            ignored = mat.on_diagonal(gaps)
        else:
            # A function of the vectors alone has a derivative if turning the pair does not change it.
            eps, size = float(finfo(values.dtype).eps), _peak(of_turns, -2)
            noise = 32 * eps * (size[..., None, :] + size[..., :, None])
            close = abs(gaps) <= math.sqrt(eps) * _peak(values, -1)[..., None, None]
            ignored = close & (abs(of_turns - mat.adjoint(of_turns)) <= noise)
        return [None, add_tangents(total, _over(of_turns, gaps, ignored))]


def changes(values: Array, change: Array) -> list[Array]:
    """The diagonal of `change`, and its other elements over `values[j] - values[i]`."""
    return _Turns()(values, change)

"""The eigenvalues and eigenvectors of symmetric tridiagonal matrices, in quadratic time."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.gaps import changes
from zyxf.lax.linalg.lapack import lapack
from zyxf.numpy.promotion import promote_inexact
from zyxf.transforms.interpreters.jvp import Dual
from zyxf.transforms.rules.routines import Routine


@dataclass(frozen=True)
class _TridiagonalEigh(Routine):
    """The operand has two columns: the diagonal, and the entries beside it followed by a zero."""

    vectors: bool
    runs_whole = True

    def compute(self, *operands: Array) -> list[Array]:
        [bands] = operands
        n = bands.shape[-2]
        shapes = [(n,), (n, n)][: 1 + self.vectors]
        if 0 in bands.shape:
            return [jnp.zeros((*bands.shape[:-2], *shape), bands.dtype) for shape in shapes]
        return lapack("stev", [bands], [(shape, bands.dtype) for shape in shapes])

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> list[Dual]:
        w, v = _TridiagonalEigh(vectors=True)(*primals)
        on, beside = tangents[0][..., :1], tangents[0][..., 1:]
        moved = on * v + beside * jnp.roll(v, -1, -2) + jnp.roll(beside * v, 1, -2)
        if not self.vectors:
            return [Dual(w, jnp.sum(v * moved, -2))]
        w_change, turns = changes(w, mat.times(v.mT, moved))
        return [Dual(w, w_change), Dual(v, mat.times(v, turns))]


def eigh_tridiagonal(
    d: Any,
    e: Any,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[Any, Any] | None = None,
    tol: float | None = None,
    key: Any = None,
) -> Any:
    """The rising eigenvalues of a real symmetric tridiagonal matrix, and its eigenvectors as columns.

    Args:
        d: The diagonal.
        e: The entries beside it, one fewer.
        eigvals_only: Whether to leave out the vectors. The matrix may then be Hermitian.
        select: "a" for all, or "i" for those whose indices are in `select_range`.
        select_range: The first index and the last.
        tol: Has no effect: the values have full precision.
        key: Has no effect: nothing is random.
    """
    name = "eigh_tridiagonal"
    d, e = promote_inexact(name, d, e)
    if not d.ndim or e.shape != (*d.shape[:-1], max(d.shape[-1] - 1, 0)):
        raise ValueError(
            f"[{name}] e needs one entry fewer than d, but they have shapes {e.shape}, {d.shape}."
        )
    if select == "v" or (mat.is_complex(d) and not eigvals_only):
        raise NotImplementedError(
            f"[{name}] select='v' and complex eigenvectors are not supported. Use eigh."
        )
    if select not in ("a", "i") or (select == "i" and select_range is None):
        raise ValueError(f"[{name}] select must be 'a', or 'i' with a select_range, but got {select!r}.")
    chosen = slice(None)
    if select == "i" and select_range is not None:
        first, last = map(operator.index, select_range)
        if not 0 <= first <= last < d.shape[-1]:
            raise ValueError(f"[{name}] select_range {select_range} is not within {d.shape[-1]} eigenvalues.")
        chosen = slice(first, last + 1)
    d, e = (d.real, abs(e)) if mat.is_complex(d) else (d, e)
    bands = jnp.stack([d, jnp.concatenate([e, jnp.zeros_like(d[..., :1])], -1)], -1)
    results = [x[..., chosen] for x in _TridiagonalEigh(not eigvals_only)(mat.as_matrices(name, bands))]
    return results[0] if eigvals_only else tuple(results)

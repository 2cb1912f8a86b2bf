"""The Schur and Hessenberg forms."""

from typing import Any

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.graph import dtypes
from zyxf.lax import linalg
from zyxf.lax.linalg import matrices as mat
from zyxf.numpy.linalg.systems import inexact_matrices
from zyxf.numpy.promotion import promote_inexact


def as_complex(x: Array) -> Array:
    return x.astype(dtypes.complex_of(x.dtype))


def schur(a: Any, output: str = "real") -> list[Array]:
    """The Schur form `t` of square matrices, and the unitary `z` with `z @ t @ z.conj().mT = a`.

    `t` is upper triangular if `output` is "complex" or `a` is. Otherwise it is real, with a 2 by 2 block for
    each pair of complex eigenvalues.
    """
    if output not in ("real", "complex"):
        raise ValueError(f"[schur] output must be 'real' or 'complex', but got {output!r}.")
    x = inexact_matrices("schur", a, square=True)
    return linalg.schur(as_complex(x) if output == "complex" else x)


@mixes_ranks
@mixes_dtypes
def rsf2csf(T: Any, Z: Any, check_finite: bool = True) -> tuple[Array, Array]:
    """Turn a real Schur form and its vectors into complex ones, in which the form is triangular."""
    t, z = (as_complex(mat.as_matrices("rsf2csf", x, True)) for x in promote_inexact("rsf2csf", T, Z))
    if t.shape[-1] != z.shape[-1]:
        raise ValueError(f"[rsf2csf] T and Z must have one size, but have shapes {t.shape} and {z.shape}.")
    if t.shape[-1] < 2:
        return t, z
    diagonal, above, below = (jnp.diagonal(t, offset, -2, -1) for offset in (0, 1, -1))
    first, second = diagonal[..., :-1], diagonal[..., 1:]
    is_block = abs(below) > jnp.finfo(t.dtype).eps * (abs(first) + abs(second))
    # In the block's own units, so that its products stay in range.
    unit = jnp.where(is_block, abs(above) + abs(below) + abs(first - second), 1)
    half, above, below = (first - second) / unit / 2, above / unit, below / unit
    root = jnp.sqrt(jnp.where(is_block, half * half + above * below, 1))
    shift = half + jnp.where(root.imag < 0, -root, root)
    length = jnp.where(is_block, jnp.hypot(abs(shift), abs(below)), 1)
    cosine, sine = jnp.where(is_block, shift / length, 1), jnp.where(is_block, below / length, 0)
    # The blocks do not overlap, so one matrix holds all their rotations.
    one, n = jnp.ones_like(diagonal[..., :1]), t.shape[-1]
    middle = jnp.concatenate([cosine, one], -1) * jnp.concatenate([one, cosine.conj()], -1)
    lower = jnp.eye(n, k=-1, dtype=t.dtype) * jnp.concatenate([sine, one], -1)[..., None, :]
    turn = jnp.where(mat.on_diagonal(t), middle[..., None], lower - mat.adjoint(lower))
    return mat.triu(mat.chain(mat.adjoint(turn), t, turn)), mat.times(*jnp.broadcast_arrays(z, turn))


def hessenberg(a: Any, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The Hessenberg form `h` of square matrices, which is zero below its first subdiagonal.

    With `calc_q` the result is `(h, q)`, where `q` is unitary and `q @ h @ q.conj().mT = a`.
    """
    packed, taus = linalg.hessenberg(inexact_matrices("hessenberg", a, square=True))
    h, q = mat.triu(packed, -1), mat.identity(packed, *mat.sizes(packed))
    if not calc_q:
        return h
    return h, q.at[..., 1:, 1:].set(linalg.householder_product(packed[..., 1:, :-1], taus))

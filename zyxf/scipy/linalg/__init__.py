"""SciPy's linear algebra.

`overwrite_*`, `check_finite` and the like only permit or hint, so they change nothing: arrays are immutable,
and a value that is not finite spreads to the result.
"""

from zyxf.scipy.linalg.decompositions import (
    cho_factor,
    cholesky,
    eigh,
    lu,
    lu_factor,
    polar,
    qr,
    qr_multiply,
    svd,
)
from zyxf.scipy.linalg.exponential import expm, expm_frechet
from zyxf.scipy.linalg.functions import funm, sqrtm
from zyxf.scipy.linalg.named import dft, hadamard, helmert, hilbert, invhilbert, invpascal, pascal
from zyxf.scipy.linalg.similarity import hessenberg, rsf2csf, schur
from zyxf.scipy.linalg.structured import (
    block_diag,
    circulant,
    companion,
    convolution_matrix,
    fiedler,
    fiedler_companion,
    hankel,
    leslie,
    toeplitz,
)
from zyxf.scipy.linalg.sylvester import solve_sylvester
from zyxf.scipy.linalg.systems import cho_solve, det, inv, lu_solve, solve, solve_triangular
from zyxf.scipy.linalg.tridiagonal import eigh_tridiagonal

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "circulant",
    "companion",
    "convolution_matrix",
    "det",
    "dft",
    "eigh",
    "eigh_tridiagonal",
    "expm",
    "expm_frechet",
    "fiedler",
    "fiedler_companion",
    "funm",
    "hadamard",
    "hankel",
    "helmert",
    "hessenberg",
    "hilbert",
    "inv",
    "invhilbert",
    "invpascal",
    "leslie",
    "lu",
    "lu_factor",
    "lu_solve",
    "pascal",
    "polar",
    "qr",
    "qr_multiply",
    "rsf2csf",
    "schur",
    "solve",
    "solve_sylvester",
    "solve_triangular",
    "sqrtm",
    "svd",
    "toeplitz",
]

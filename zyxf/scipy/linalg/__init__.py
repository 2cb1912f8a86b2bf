"""SciPy's linear algebra.

`overwrite_*`, `check_finite` and the like only permit or hint, so they change nothing: arrays are immutable,
and a value that is not finite spreads to the result.
"""

from zyxf.scipy.linalg.decompositions import cho_factor, cholesky, eigh, lu, lu_factor, qr, svd
from zyxf.scipy.linalg.exponential import expm
from zyxf.scipy.linalg.structured import block_diag, toeplitz
from zyxf.scipy.linalg.systems import cho_solve, det, inv, lu_solve, solve, solve_triangular

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "expm",
    "inv",
    "lu",
    "lu_factor",
    "lu_solve",
    "qr",
    "solve",
    "solve_triangular",
    "svd",
    "toeplitz",
]

"""Factorisations and triangular systems. Each takes a stack of matrices in its last two axes."""

from zyxf.lax.linalg.elimination import lu, lu_pivots_to_permutation
from zyxf.lax.linalg.householder import householder_product, ormqr, qr
from zyxf.lax.linalg.positive_definite import cholesky
from zyxf.lax.linalg.spectral import eig, eigh, svd
from zyxf.lax.linalg.triangular import triangular_solve
from zyxf.lax.linalg.tridiagonal import tridiagonal_solve

__all__ = [
    "cholesky",
    "eig",
    "eigh",
    "householder_product",
    "lu",
    "lu_pivots_to_permutation",
    "ormqr",
    "qr",
    "svd",
    "triangular_solve",
    "tridiagonal_solve",
]

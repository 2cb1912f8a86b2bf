"""Factorisations and triangular systems. Each takes a stack of matrices in its last two axes."""

from zyxf.lax.linalg.algorithms import EighImplementation, EigImplementation, SvdAlgorithm
from zyxf.lax.linalg.elimination import lu, lu_pivots_to_permutation
from zyxf.lax.linalg.halley import qdwh
from zyxf.lax.linalg.householder import householder_product, ormqr, qr
from zyxf.lax.linalg.positive_definite import cholesky
from zyxf.lax.linalg.similarity import hessenberg, schur, tridiagonal
from zyxf.lax.linalg.spectral import eig, eigh, svd
from zyxf.lax.linalg.triangular import triangular_solve
from zyxf.lax.linalg.tridiagonal_systems import tridiagonal_solve
from zyxf.lax.linalg.updates import cholesky_update, symmetric_product

__all__ = [
    "EigImplementation",
    "EighImplementation",
    "SvdAlgorithm",
    "cholesky",
    "cholesky_update",
    "eig",
    "eigh",
    "hessenberg",
    "householder_product",
    "lu",
    "lu_pivots_to_permutation",
    "ormqr",
    "qr",
    "schur",
    "svd",
    "symmetric_product",
    "triangular_solve",
    "tridiagonal",
    "tridiagonal_solve",
    "qdwh",
]

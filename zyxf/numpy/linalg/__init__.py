"""Linear algebra on stacks of matrices, with the names of NumPy and of the Array API's extension."""

from zyxf.numpy.linalg.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from zyxf.numpy.linalg.determinants import det, slogdet
from zyxf.numpy.linalg.least_squares import lstsq, matrix_rank, pinv
from zyxf.numpy.linalg.norms import cond, matrix_norm, norm, vector_norm
from zyxf.numpy.linalg.products import cross, diagonal, matmul, multi_dot, outer, tensordot, trace
from zyxf.numpy.linalg.systems import inv, matrix_power, solve, tensorinv, tensorsolve
from zyxf.numpy.products import vecdot
from zyxf.numpy.shapes import matrix_transpose

__all__ = [
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

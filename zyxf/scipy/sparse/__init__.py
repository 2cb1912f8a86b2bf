"""Solvers that need only a matrix's products with vectors. There are no sparse arrays."""

from zyxf.scipy.sparse import linalg

__all__ = ["linalg"]

"""JAX's older formats, for one matrix each. They multiply and transpose, by way of BCOO and BCSR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

import zyxf.numpy as jnp
from zyxf import Array, block_until_ready
from zyxf.experimental.sparse.bcoo import BCOO, JAXSparse, Shape
from zyxf.experimental.sparse.bcsr import BCSR, bcsr_fromdense
from zyxf.experimental.sparse.layouts import bcoo_fromdense
from zyxf.tree_util import register_pytree_node_class


class _Matrix(JAXSparse):
    _ARRAYS: ClassVar[tuple[str, ...]] = ("data", "indices", "indptr")
    data: Array

    def __init__(self, args: Sequence[Any], *, shape: Sequence[int]) -> None:
        if len(args) != 3 or len(shape) != 2:
            kind, names = type(self).__name__, ", ".join(self._ARRAYS)
            raise ValueError(
                f"A {kind} takes ({names}) and two sizes, but got {len(args)} arrays and {shape}."
            )
        vars(self).update(zip(self._ARRAYS, map(jnp.asarray, args)))
        self.shape: Shape = tuple(shape)

    def _general(self) -> Any:
        raise NotImplementedError

    def _turned(self) -> _Matrix:
        raise NotImplementedError

    def tree_flatten(self) -> tuple[list[Array], Shape]:
        """The arrays, and the shape."""
        return [getattr(self, name) for name in self._ARRAYS], self.shape

    @classmethod
    def tree_unflatten(cls, shape: Shape, leaves: Sequence[Any]) -> Self:
        """The inverse of `tree_flatten`. The leaves may be anything, so they are not checked."""
        made = object.__new__(cls)
        vars(made).update(zip(cls._ARRAYS, leaves, strict=True), shape=shape)
        return made

    dtype = property(lambda self: self.data.dtype)
    nse = property(lambda self: self.data.size)
    ndim = property(lambda self: 2)
    size = property(lambda self: self.shape[0] * self.shape[1])
    T = property(lambda self: self._turned())

    def transpose(self, axes: Sequence[int] | None = None) -> _Matrix:
        """The transpose, which has the same arrays."""
        if axes is not None:
            raise NotImplementedError(f"{type(self).__name__}.transpose takes no axes.")
        return self._turned()

    def todense(self) -> Array:
        """The dense matrix."""
        return self._general().todense()

    def block_until_ready(self) -> Self:
        """Wait until the arrays have been computed."""
        return block_until_ready(self)

    def __matmul__(self, other: Any) -> Array:
        return self._general() @ jnp.asarray(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}{list(self.shape)}, nse={self.nse})"


@register_pytree_node_class
class COO(_Matrix):
    """A matrix of `(data, row, col)`. The two promises about their order change nothing. Prefer `BCOO`."""

    _ARRAYS = ("data", "row", "col")
    row: Array
    col: Array

    def __init__(
        self,
        args: Sequence[Any],
        *,
        shape: Sequence[int],
        rows_sorted: bool = False,
        cols_sorted: bool = False,
    ) -> None:
        super().__init__(args, shape=shape)

    def _general(self) -> BCOO:
        return BCOO((self.data, jnp.stack([self.row, self.col], 1)), shape=self.shape)

    def _turned(self) -> COO:
        return COO((self.data, self.col, self.row), shape=self.shape[::-1])

    @classmethod
    def fromdense(cls, mat: Any, *, nse: int | None = None, index_dtype: Any = np.int32) -> COO:
        """The first `nse` entries that are not zero. By default that is all of them."""
        made = bcoo_fromdense(mat, nse=nse, index_dtype=index_dtype)
        return cls((made.data, *_without_padding(made.indices, made.shape).T), shape=made.shape)


@register_pytree_node_class
class CSR(_Matrix):
    """A matrix of `(data, indices, indptr)`, by rows. Prefer `BCSR`."""

    def _general(self) -> Any:
        return BCSR(self.tree_flatten()[0], shape=self.shape)

    def _turned(self) -> CSC:
        return CSC(self.tree_flatten()[0], shape=self.shape[::-1])

    @classmethod
    def fromdense(cls, mat: Any, *, nse: int | None = None, index_dtype: Any = np.int32) -> CSR:
        """As `COO.fromdense`."""
        made = bcsr_fromdense(mat, nse=nse, index_dtype=index_dtype)
        return cls((made.data, _without_padding(made.indices, made.shape[1]), made.indptr), shape=made.shape)


@register_pytree_node_class
class CSC(_Matrix):
    """A matrix of `(data, indices, indptr)`, by columns."""

    def _general(self) -> Any:
        return self._turned()._general().to_bcoo().T

    def _turned(self) -> CSR:
        return CSR(self.tree_flatten()[0], shape=self.shape[::-1])

    @classmethod
    def fromdense(cls, mat: Any, *, nse: int | None = None, index_dtype: Any = np.int32) -> CSC:
        """As `COO.fromdense`."""
        return CSR.fromdense(jnp.asarray(mat).T, nse=nse, index_dtype=index_dtype)._turned()


def _without_padding(indices: Array, sizes: Any) -> Array:
    """In these formats a spare entry is a zero at index 0."""
    return jnp.where(indices < jnp.asarray(sizes), indices, 0)


def todense(mat: COO | CSR) -> Array:
    """The dense matrix."""
    return mat.todense()


def matvec(mat: COO | CSR, v: Any, transpose: bool = False) -> Array:
    """`mat @ v`, or `mat.T @ v`."""
    return (mat.T if transpose else mat) @ v


def matmat(mat: COO | CSR, B: Any, *, transpose: bool = False) -> Array:
    """`mat @ B`, or `mat.T @ B`."""
    return matvec(mat, B, transpose)


coo_fromdense, coo_todense, coo_matvec, coo_matmat = COO.fromdense, todense, matvec, matmat
csr_fromdense, csr_todense, csr_matvec, csr_matmat = CSR.fromdense, todense, matvec, matmat

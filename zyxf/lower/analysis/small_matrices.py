"""Batches of small matrices: the primitive for their templates, and how those share out a device."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

from zyxf.graph import dims
from zyxf.graph.lapack import Options
from zyxf.graph.nodes import Graph, Primitive
from zyxf.graph.types import ArrayType
from zyxf.lower.target import Target

# What a CPU's work-item may take of its stack.
_CPU_BYTES = 2**19
# A GPU's group takes more matrices only up to this, so that several groups fit on a compute unit.
_GROUP_BYTES = 2**14


class SmallMatricesParams(TypedDict):
    algorithm: str
    options: Options
    types: tuple[ArrayType, ...]
    # The same as general ops, for a loop that runs in one kernel.
    body: NotRequired[Graph]


class SmallMatrices(Primitive[SmallMatricesParams]):
    """What a delegable call of this `algorithm` computes, in one kernel that holds each matrix whole."""

    several_results = True

    def infer(self, *operands: ArrayType, types: tuple[ArrayType, ...], **others: Any) -> Sequence[ArrayType]:
        return types


SMALL_MATRICES = SmallMatrices("small_matrices", internal=True)


class Teams(NamedTuple):
    # The rows and columns of each array that is held for one matrix, by the name that its template uses.
    arrays: dict[str, tuple[int, int]]
    # The work-items that share a matrix.
    members: int
    # The matrices of a group, or on a CPU, of a vector.
    slots: int


def padded(size: int, target: Target) -> int:
    """An odd stride spreads a column over the banks of local memory, or the sets of a cache."""
    return size | 1 if target.is_gpu or size >= 16 else size


def teams_for(operands: Sequence[ArrayType], params: SmallMatricesParams, target: Target) -> Teams | None:
    """None if a matrix does not fit."""
    arrays, members = _needs([dims.fixed(n) for x in operands for n in x.shape[-2:]], params)
    count = dims.estimate(dims.product(operands[0].shape[:-2]))
    itemsize = operands[0].dtype.itemsize
    nbytes = itemsize * sum(padded(rows * padded(n, target), target) for rows, n in arrays.values())
    if not target.is_gpu:
        lanes = min(target.vector_width * 4 // itemsize, 2 * count - 1, _CPU_BYTES // nbytes)
        return Teams(arrays, 1, 1 << lanes.bit_length() - 1) if lanes > 0 else None
    # Jacobi's methods also keep a flag for each work-item.
    if nbytes + 4 * target.group_size > target.free_local_bytes or members > target.group_size:
        return None
    spread = dims.fixed(dims.ceil_div(count, target.compute_units))
    return Teams(arrays, members, max(min(_GROUP_BYTES // nbytes, target.group_size // members, spread), 1))


def _needs(sizes: Sequence[int], params: SmallMatricesParams) -> tuple[dict[str, tuple[int, int]], int]:
    """A template's arrays, and the work-items that it can keep busy."""
    (m, n, *_), algorithm, first = sizes, params["algorithm"], params["types"][0].shape
    if algorithm == "cholesky":
        return {"a": (1, n * (n + 1) // 2)}, n
    if algorithm == "solve":
        return {"a": (n, n), "x": (n, sizes[-1])}, min(max(n * sizes[-1] // 4, n), 128)
    if algorithm == "lu":
        # The rows' order is one more column, so that it is swapped with them.
        return {"a": (m, n + 1), "pivots": (1, min(m, n))}, min(max(m * n // 16, m), 128)
    if algorithm == "qr":
        q = (0, 0) if dict(params["options"])["raw"] else (m, dims.fixed(first[-1]))
        return {"a": (m, n), "q": q, "taus": (1, min(m, n))}, min(max(m, n), 64)
    m, n = max(m, n), min(m, n)
    # Jacobi's methods have a member for each pair of rows or columns that turn together.
    shared = {"v": (n, n), "spectrum": (1, n), "order": (1, n), "unit": (1, 1)}
    if algorithm == "eigh":
        return {"a": (n, n), **shared}, (n + 1) // 2
    if len(params["types"]) == 1:
        return {"w": (m, n), **shared, "v": (0, 0)}, (n + 1) // 2
    columns = m if dict(params["options"])["full"] else n
    return {"w": (m, columns), "a": (m, n), "taus": (1, n), **shared}, (n + 1) // 2

"""Host memory that a CPU's kernels can use where it lies. NumPy's own is not aligned well enough."""

import math

import numpy as np

PAGE = 4096
# Below this, a copy into a pooled block is cheaper than making a buffer.
FEWEST_SHARED_BYTES = 2**20


def aligned_bytes(nbytes: int, alignment: int = PAGE) -> np.ndarray:
    spare = np.empty(nbytes + alignment, np.uint8)
    return spare[-spare.ctypes.data % alignment :][:nbytes]


def aligned_empty(shape: tuple, dtype: np.dtype) -> np.ndarray:
    return aligned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def private_copy(contents: np.ndarray | np.generic, dtype: np.dtype) -> np.ndarray:
    if contents.size * dtype.itemsize < FEWEST_SHARED_BYTES:
        return np.array(contents, dtype)
    copy = aligned_empty(contents.shape, dtype)
    np.copyto(copy, contents, casting="unsafe")
    return copy

"""The integer dtype in which positions along an axis are computed."""

from typing import Any

import numpy as np

from zyxf.core.array import Array
from zyxf.core.tracing import assume_le, to_array
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim
from zyxf.graph.dtypes import DType
from zyxf.settings import enable_x64

_LEAST, _GREATEST = dtypes.extremes(dtypes.INT32)


def position_dtype(size: Dim, given: DType = dtypes.INT32) -> DType:
    """A signed dtype as wide as `given` that holds `size`. No user sees it, so it needs no `enable_x64`."""
    return dtypes.INT32 if given.itemsize < 8 and assume_le(size, _GREATEST) else dtypes.INT64


def with_every_bit(index: Any) -> Any:
    """`index`, but as a 64-bit array if it is NumPy's, and narrowing it would name other elements."""
    is_wide = isinstance(index, np.ndarray | np.generic) and index.dtype.kind in "iu" and index.itemsize == 8
    if not is_wide or index.size == 0 or _LEAST <= index.min() <= index.max() <= _GREATEST:
        return index
    with enable_x64():
        return to_array(index)


def host_index(index: np.ndarray | np.generic) -> Array:
    return to_array(with_every_bit(index))

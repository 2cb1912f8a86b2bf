"""Annotations for the arguments of array functions. Results are annotated with `zyxf.Array`."""

from typing import Any, Protocol, TypeAlias

import numpy as np

from zyxf.core.array import Array
from zyxf.graph.dtypes import ExtendedDType

__all__ = ["ArrayLike", "DTypeLike"]


class _HasDType(Protocol):
    @property
    def dtype(self) -> np.dtype: ...


ArrayLike: TypeAlias = Array | np.ndarray | np.bool_ | np.number | bool | int | float | complex
DTypeLike: TypeAlias = str | type[Any] | np.dtype | ExtendedDType | _HasDType

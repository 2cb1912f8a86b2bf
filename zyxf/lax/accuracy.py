"""The `accuracy` argument of the elementary functions."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.dtypes import finfo
from zyxf.graph import dtypes
from zyxf.settings import enable_x64

# No function that takes an accuracy errs by more, on any device that has been measured.
_USUAL_ULPS = 8


class AccuracyMode(enum.Enum):
    """An `accuracy`. `HIGHEST` computes in a wider dtype, if there is one, and rounds the result."""

    HIGHEST = 1
    DEFAULT = 2


@dataclass(frozen=True)
class Tolerance:
    """An `accuracy`, as the error that is allowed. Under 8 ulps, it means `AccuracyMode.HIGHEST`."""

    atol: float = 0.0
    rtol: float = 0.0
    ulps: int = 0

    def __post_init__(self) -> None:
        if min(errors := (self.atol, self.rtol, self.ulps)) < 0 or not any(errors):
            raise ValueError(f"A tolerance must be positive, and none can be negative, but got {self}.")


def with_accuracy(name: str, function: Callable[[Array], Array], x: Array, accuracy: Any) -> Array:
    if not isinstance(accuracy, AccuracyMode | Tolerance | None):
        raise TypeError(f"[{name}] accuracy must be an AccuracyMode or a Tolerance, but got {accuracy!r}.")
    if isinstance(accuracy, Tolerance):
        is_strict = max(accuracy.ulps, accuracy.rtol / float(finfo(x.dtype).eps)) < _USUAL_ULPS
    else:
        is_strict = accuracy is AccuracyMode.HIGHEST
    if not is_strict:
        return function(x)
    wide = dtypes.COMPLEX128 if dtypes.is_complex(x.dtype) else dtypes.FLOAT64
    with enable_x64():
        result = function(ops.cast(x, dtypes.FLOAT32 if dtypes.is_narrow_float(x.dtype) else wide))
        return ops.cast(result, x.dtype, x.weak_type)

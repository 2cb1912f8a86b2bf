"""Makes NumPy functions out of scalar ops."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.shortcuts import with_shortcuts
from zyxf.core.source import warn_user
from zyxf.graph import dtypes
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.numpy.arguments import common_shape
from zyxf.numpy.promotion import promote
from zyxf.settings import config

Promoter = Callable[..., list[Array]]
Function = TypeVar("Function", bound=Callable[..., Any])


class Unary(Protocol):
    def __call__(self, x: Any, /) -> Array: ...


class Binary(Protocol):
    def __call__(self, x1: Any, x2: Any, /) -> Array: ...


def operands(name: str, x1: Any, x2: Any, promoter: Promoter = promote) -> tuple[Array, Array]:
    """Two arguments in one dtype."""
    x, y = promoter(name, x1, x2)
    # JAX raises ValueError for a mismatch across ranks. Within one rank, the op raises its TypeError.
    if x.shape and y.shape and x.ndim != y.ndim:
        common_shape(name, x.shape, y.shape)
        check_rank_promotion(name, x, y)
    return x, y


def check_rank_promotion(name: str, x: Array, y: Array) -> None:
    """Warn or raise as the option `numpy_rank_promotion` asks. Scalars always broadcast."""
    mode = config.read("numpy_rank_promotion")
    if mode != "allow" and x.shape and y.shape and x.ndim != y.ndim:
        message = (
            f"[{name}] Shapes {x.shape} and {y.shape} differ in rank, and numpy_rank_promotion is {mode!r}. "
            "Add the missing axes, as in x[None]."
        )
        if mode == "raise":
            raise ValueError(message)
        warn_user(message)


def _named(name: str, doc: str, function: Function) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "zyxf.numpy", doc
    return with_shortcuts(function)


def unary(name: str, op: ScalarOp, promoter: Promoter = promote, *, doc: str) -> Unary:
    def function(x: Any, /) -> Array:
        return ops.elementwise(op, *promoter(name, x))

    return _named(name, doc, function)


def binary(
    name: str, op: ScalarOp, promoter: Promoter = promote, on_bool: ScalarOp | None = None, *, doc: str
) -> Binary:
    def function(x1: Any, x2: Any, /) -> Array:
        x, y = operands(name, x1, x2, promoter)
        return ops.elementwise(on_bool if on_bool and x.dtype is dtypes.BOOL else op, x, y)

    return _named(name, doc, function)

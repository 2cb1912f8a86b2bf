"""How a primitive is compiled. zyxf has no MLIR, so a lowering is a function of arrays, which it traces."""

from collections.abc import Callable
from typing import Any

from zyxf.transforms.external.primitive import Lowering, Primitive

__all__ = ["lower_fun", "register_lowering"]


def lower_fun(fun: Callable[..., Any], multiple_results: bool = True) -> Lowering:
    """A lowering that traces `fun(*operands, **params)`, which returns a sequence if `multiple_results`."""
    return Lowering(fun, multiple_results)


def register_lowering(
    prim: Primitive, rule: Any, platform: str | None = None, inline: bool = True, cacheable: bool = True
) -> Any:
    """Compile `prim` by a `rule` from `lower_fun`, on `platform` ("cpu", "gpu" or "cuda") or on any other.

    A lowering is always inlined, and is traced once for equal types and parameters. Any other kind of rule
    is for XLA, and a program that would need it raises `NotImplementedError`.
    """
    prim._lowerings[platform] = rule
    return rule

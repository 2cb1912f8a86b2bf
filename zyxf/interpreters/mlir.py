"""How a primitive is compiled. zyxf has no MLIR, so a lowering is a function of arrays, which it traces."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.transforms.effects.callbacks import io_callback, pure_callback
from zyxf.transforms.external.primitive import Lowering, Primitive

__all__ = ["emit_python_callback", "lower_fun", "register_lowering"]


def lower_fun(fun: Callable[..., Any], multiple_results: bool = True) -> Lowering:
    """A lowering that traces `fun(*operands, **params)`, which returns a sequence if `multiple_results`."""
    return Lowering(fun, multiple_results)


def emit_python_callback(
    ctx: Any,
    callback: Callable[..., Any],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    *,
    has_side_effect: bool,
    sharding: None = None,
) -> tuple[list[Any], Any, None]:
    """In a lowering rule, call `callback(*operands)` on the host. Returns `(results, token, None)`."""
    call = io_callback if has_side_effect else pure_callback
    return list(call(callback, tuple(result_avals), *operands, sharding=sharding)), token, None


def register_lowering(
    prim: Primitive, rule: Any, platform: str | None = None, inline: bool = True, cacheable: bool = True
) -> Any:
    """Compile `prim` by a `rule` from `lower_fun`, on `platform` ("cpu", "gpu" or "cuda") or on any other.

    A lowering is always inlined, and is traced once for equal types and parameters. A rule of your own is
    called as `rule(context, *arrays, **params)`, and may return what `lower_fun(f)(context, ...)` or
    `emit_python_callback` gives. If it needs MLIR, a program that uses it raises `NotImplementedError`.
    """
    prim._lowerings[platform] = rule
    return rule

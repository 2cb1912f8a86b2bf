"""The primitives that an interpreter of jaxprs can look for, such as `exp_p` and `scan_p`."""

from collections.abc import Callable
from typing import Any

import zyxf.lax as lax
from zyxf.graph import calls, control
from zyxf.graph.nodes import PRIMITIVES
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.transforms.external.jaxprs import builtin, jaxpr_as_fun
from zyxf.transforms.external.primitive import Primitive


class _Decomposed(Primitive):
    """One of JAX's that zyxf writes with others. It can be bound, but is in no equation."""

    def __init__(self, name: str, function: Callable[..., Any], multiple_results: bool = False) -> None:
        super().__init__(name)
        self.multiple_results = multiple_results
        self._function = function

    def bind(self, *args: Any, **params: Any) -> Any:
        return self._function(*args, **params)


_OWN = [op for op in PRIMITIVES.values() if isinstance(op, ScalarOp)]
_OWN += [calls.JIT, calls.CUSTOM_JVP, control.SCAN, control.WHILE, control.COND]  # type: ignore[list-item]
BY_NAME: dict[str, Primitive] = {
    f"{primitive.name}_p": primitive
    for primitive in (
        *map(builtin, _OWN),
        _Decomposed("square", lax.square),
        _Decomposed("conj", lambda x, input_dtype=None: lax.conj(x)),
        _Decomposed("integer_pow", lambda x, y: lax.integer_pow(x, y)),
        _Decomposed("call", lambda *args, subfuns: subfuns[0].call_wrapped(*args), True),
        _Decomposed("closed_call", lambda *args, call_jaxpr: jaxpr_as_fun(call_jaxpr)(*args), True),
    )
}
__all__ = list(BY_NAME)


def __getattr__(name: str) -> Primitive:
    if name not in BY_NAME:
        raise AttributeError(f"zyxf's graphs have no primitive {name}. They have {', '.join(BY_NAME)}.")
    return BY_NAME[name]

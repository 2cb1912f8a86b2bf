"""Blocks and wrappers that change how a function is traced, and not what it computes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from zyxf.core.tracing import Trace, state
from zyxf.transforms.arguments import name_of, require_callable, wraps


@contextlib.contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """Within a jit, a loop or a branch, run at once the operations that take no traced array."""
    with Trace("ensure_compile_time_eval") as trace:
        trace.body = None
        yield


@contextlib.contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Label the operations that a block or a function traces. Printed graphs and profiles show the name.

    It changes no kernel, and so causes no compile.

    Example:
        >>> zyxf.make_jaxpr(zyxf.named_scope("layer")(jnp.sin))(1.0)
        graph(v0: ~float32[]):
          v1: ~float32[] = sin(v0)  # layer
          return v1
    """
    if not isinstance(name, str):
        raise TypeError(f"named_scope's name must be a string, but got {name!r}.")
    if not state.stack:
        yield
        return
    trace = state.stack[-1]
    before = trace.scopes
    trace.scopes = (*before, name)
    try:
        yield
    finally:
        trace.scopes = before


def named_call(fun: Callable[..., Any], *, name: str | None = None) -> Callable[..., Any]:
    """Wrap a function so that it runs within `named_scope(name)`. By default that is its own name."""
    require_callable(fun, "named_call")

    @wraps(fun)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        with named_scope(name_of(fun) if name is None else name):
            return fun(*args, **kwargs)

    return scoped

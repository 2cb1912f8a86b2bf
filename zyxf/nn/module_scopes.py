"""Traces a module's call within a `named_scope` of its field's name, so that a profile names each layer."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from zyxf.core.tracing import state
from zyxf.transforms.staging.scopes import named_scope


class _Calls(threading.local):
    # The innermost module that is being called, and the names of what its fields hold, by identity.
    module: Any = None
    names: dict[int, str] | None = None


_calls = _Calls()


def scoped(call: Callable[..., Any]) -> Callable[..., Any]:
    """A module that its caller does not hold in a field is named for its class."""

    @functools.wraps(call)
    def scoped_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not state.stack or self is _calls.module:
            return call(self, *args, **kwargs)
        before = _calls.module, _calls.names
        name = (_calls.names or {}).get(id(self), type(self).__name__)
        _calls.module, _calls.names = self, dict(_parts(self))
        try:
            with named_scope(name):
                return call(self, *args, **kwargs)
        finally:
            _calls.module, _calls.names = before

    return scoped_call


def _parts(module: Any) -> Iterator[tuple[int, str]]:
    for name, held in vars(module).items():
        if isinstance(held, list | tuple | dict):
            items = held.items() if isinstance(held, dict) else enumerate(held)
            yield from ((id(part), f"{name}[{key}]") for key, part in items if callable(part))
        else:
            yield id(held), name

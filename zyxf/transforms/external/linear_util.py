"""Functions wrapped in layers, as libraries pass them to partial evaluation."""

import functools
from collections.abc import Callable
from typing import Any


class WrappedFun:
    """A function, which `call_wrapped` calls, and whatever `debug_info` came with it."""

    def __init__(self, f: Callable[..., Any], debug_info: Any = None) -> None:
        self.f = f
        self.debug_info = debug_info

    def call_wrapped(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function through all its layers."""
        return self.f(*args, **kwargs)


class Store:
    """Where a layer leaves a second result. Call it for that, once the function has run."""

    def __init__(self) -> None:
        self._values: list[Any] = []

    def store(self, value: Any) -> None:
        """Keep `value`, in place of any earlier one."""
        self._values = [value]

    def __call__(self) -> Any:
        if not self._values:
            raise RuntimeError("The wrapped function has not been called yet, so it has left nothing.")
        return self._values[0]


def wrap_init(f: Callable[..., Any], params: Any = None, *, debug_info: Any = None) -> WrappedFun:
    """`f` with no layers yet. `params` are keywords for every call."""
    return WrappedFun(functools.partial(f, **params) if params else f, debug_info)


def transformation2(layer: Callable[..., Any]) -> Callable[..., WrappedFun]:
    """From `layer(f, *statics, *args)`, a function `(wrapped, *statics)` that adds it to a `WrappedFun`."""

    def wrap(fun: WrappedFun, *statics: Any) -> WrappedFun:
        return WrappedFun(functools.partial(layer, fun.call_wrapped, *statics), fun.debug_info)

    return wrap


def transformation_with_aux2(layer: Callable[..., Any]) -> Callable[..., tuple[WrappedFun, Store]]:
    """Like `transformation2`, for `layer(f, store, *statics, *args)`. Adding it also gives the `Store`."""

    def wrap(fun: WrappedFun, *statics: Any) -> tuple[WrappedFun, Store]:
        store = Store()
        return transformation2(layer)(fun, store, *statics), store

    return wrap


def _driven(generator: Callable[..., Any], f: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    steps = generator(*args, **kwargs)
    inner_args, inner_kwargs = next(steps)
    return steps.send(f(*inner_args, **inner_kwargs))


def transformation(generator: Callable[..., Any]) -> Callable[..., WrappedFun]:
    """Like `transformation2`, for a generator. It yields `(args, kwargs)`, and then its own result."""
    return transformation2(functools.partial(_driven, generator))


def transformation_with_aux(generator: Callable[..., Any]) -> Callable[..., tuple[WrappedFun, Store]]:
    """Like `transformation`, for a generator whose last yield is `(result, what to store)`."""

    def layer(f: Callable[..., Any], store: Store, *args: Any, **kwargs: Any) -> Any:
        result, aux = _driven(generator, f, *args, **kwargs)
        store.store(aux)
        return result

    return transformation_with_aux2(layer)

"""Names that exist only so that a library imports. Using one raises an error that says what zyxf lacks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn


def no_such(what: str) -> str:
    return f"`jax` is zyxf here, and zyxf has no {what}. Its docs/reference/jax.md lists what it has."


def refuse(name: str, feature: str) -> NoReturn:
    raise NotImplementedError(f"{name} cannot be used: {no_such(feature)}")


class _StandIn(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"{cls.__module__}.{cls.__name__}", cls._feature)

    def __getattr__(cls, name: str) -> Any:
        # A library's subclass gets no members, since `dataclass` would take them for defaults.
        if name.startswith("_") or "_feature" not in vars(cls):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}", name=name)
        return Lacking(cls._feature).make(f"{cls.__module__}.{cls.__name__}", name)

    def __getitem__(cls, parameters: Any) -> type:
        return cls


@dataclass(frozen=True)
class Lacking:
    """A class that has no instances and raises when called. It may be subclassed, or be in an annotation."""

    feature: str

    def make(self, module: str, name: str) -> Any:
        text = f"A stand-in, since zyxf has no {self.feature}."
        return _StandIn(name, (), {"__module__": module, "__doc__": text, "_feature": self.feature})


class LackingDecorator(Lacking):
    """A function that may be called as a library loads. Its result raises when called."""

    def make(self, module: str, name: str) -> Any:
        def decorate(*args: Any, **kwargs: Any) -> Callable[..., NoReturn]:
            def decorated(*args: Any, **kwargs: Any) -> NoReturn:
                refuse(f"{module}.{name}", self.feature)

            return decorated

        return decorate


class LackingHook(Lacking):
    """A function that libraries replace, to watch JAX call it. zyxf never would, so looking it up raises."""

    def make(self, module: str, name: str) -> NoReturn:
        refuse(f"{module}.{name}", self.feature)

"""The arguments that an option such as `static_argnums` or `donate_argnames` names."""

import inspect
from collections.abc import Callable
from typing import Any

from zyxf.transforms.arguments import as_tuple, name_of


class Selection:
    """Some of a function's arguments, however a call passes them."""

    def __init__(self, function: Callable[..., Any], numbers: Any, names: Any, option: str) -> None:
        self.numbers, self.names = frozenset(as_tuple(numbers)), frozenset(as_tuple(names))
        self.option = option
        self.is_empty = not (self.numbers or self.names)
        if not self.is_empty:
            self._complete_from_signature(function)

    def _complete_from_signature(self, function: Callable[..., Any]) -> None:
        parameters = parameters_of(function)
        if parameters is None:
            return
        kinds = {parameter.kind for parameter in parameters}
        positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        unknown: list[Any] = []
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown += [n for n in self.numbers if not -len(positional) <= n < len(positional)]
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            unknown += self.names - {parameter.name for parameter in parameters}
        if unknown:
            raise ValueError(
                f"{self.option} names {unknown}, but {name_of(function)} takes "
                f"{[parameter.name for parameter in parameters]}."
            )
        if self.numbers and self.names:
            # As in JAX. Flax gives both for a wrapper, whose signature is that of the function within.
            return
        self.names |= {name for number, name in enumerate(positional) if number in self.numbers}
        self.numbers |= {number for number, name in enumerate(positional) if name in self.names}

    def has_position(self, position: int, count: int) -> bool:
        return position in self.numbers or position - count in self.numbers


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None

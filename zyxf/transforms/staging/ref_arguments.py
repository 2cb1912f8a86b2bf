"""A `Ref` enters a traced function as its contents, and if it is written leaves as one more result."""

from collections.abc import Callable
from typing import Any

from zyxf.core import pytree
from zyxf.core.refs import Ref, lending
from zyxf.transforms.arguments import wraps


class _Contents:
    """A container, so that the function's signature tells a `Ref` from an array."""

    def __init__(self, array: Any) -> None:
        self.array = array


pytree.register(_Contents, lambda box: ((box.array,), None, None), lambda _, children: _Contents(*children))


def _replaced(kind: type, change: Callable[[Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Arguments that hold nothing of this kind stay the very same objects, since they may be static."""

    def within(argument: Any) -> Any:
        leaves, structure = pytree.flatten(argument, lambda item: type(item) is kind)
        if kind not in map(type, leaves):
            return argument
        return structure.unflatten([change(leaf) if type(leaf) is kind else leaf for leaf in leaves])

    return list(map(within, args)), {name: within(kwargs[name]) for name in sorted(kwargs)}


def taking_contents(function: Callable[..., Any]) -> Callable[..., Any]:
    """A pure function that also returns, for each `Ref`, what was written to it or None."""

    @wraps(function)
    def pure(*args: Any, **kwargs: Any) -> Any:
        refs: list[tuple[Ref, Any]] = []

        def opened(box: _Contents) -> Ref:
            refs.append((Ref(box.array), box.array))
            return refs[-1][0]

        args, kwargs = _replaced(_Contents, opened, args, kwargs)
        result = function(*args, **kwargs)
        return result, [None if ref._read() is before else ref._read() for ref, before in refs]

    return pure


def call_with_contents(
    pure: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], writes: bool = True
) -> Any:
    """Call what `taking_contents` made, and write to the `Ref`s among the arguments."""
    refs: dict[Ref, None] = {}

    def contents(ref: Ref) -> _Contents:
        if ref in refs:
            raise ValueError(f"A {ref.aval} is among a function's arguments twice. Pass each Ref only once.")
        refs[ref] = None
        # It may be donated, and the Ref must outlive that.
        return _Contents(ref[...])

    args, kwargs = _replaced(Ref, contents, args, kwargs)
    with lending(refs):
        result, written = pure(*args, **kwargs)
    for ref, value in zip(refs, written):
        if writes and value is not None:
            ref._write(value)
    return result

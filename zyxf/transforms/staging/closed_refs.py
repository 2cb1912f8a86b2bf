"""A body that closes over `Ref`s is traced again, with their contents among its arguments and results."""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core.array import Array
from zyxf.core.refs import ClosesOverRef, Ref, next_ref_serial
from zyxf.transforms.arguments import wraps


class ClosedRefs:
    """The `Ref`s that the bodies of one loop, branch or call have been found to close over."""

    def __init__(self, refs: Sequence[Ref]) -> None:
        self.refs = refs
        self.written: set[Ref] = set()

    def read(self) -> list[Array]:
        return [ref._read() for ref in self.refs]

    def call(
        self, function: Callable[..., Any], contents: Sequence[Array], /, *args: Any, **kwargs: Any
    ) -> tuple[Any, list[Array]]:
        """`function`'s result when the `Ref`s hold `contents`, and what they then hold."""
        before = [ref._rebind(array) for ref, array in zip(self.refs, contents)]
        try:
            result, after = function(*args, **kwargs), self.read()
        finally:
            for ref, binding in zip(self.refs, before):
                ref._value, ref._outer = binding
        self.written.update(ref for ref, old, new in zip(self.refs, contents, after) if new is not old)
        return result, after

    def write(self, contents: Sequence[Array]) -> None:
        for ref, array in zip(self.refs, contents):
            if ref in self.written:
                ref._write(array)

    def taking_contents(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A pure function that also takes `closed_refs`, and returns what was written to each or None."""

        @wraps(function)
        def pure(*args: Any, closed_refs: list[Array], **kwargs: Any) -> Any:
            result, after = self.call(function, closed_refs, *args, **kwargs)
            return result, [None if new is old else new for old, new in zip(closed_refs, after)]

        return pure

    def with_contents(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """The keyword arguments for what `taking_contents` made."""
        return {**kwargs, "closed_refs": self.read()}

    def call_with_contents(
        self, pure: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Call what `taking_contents` made, and write to the `Ref`s."""
        result, written = pure(*args, **self.with_contents(kwargs))
        for ref, array in zip(self.refs, written):
            if array is not None:
                ref._write(array)
        return result

    def around(self, caller: Callable[..., Any], *functions: Callable[..., Any]) -> Any:
        """`caller(*functions)`, for a caller that returns the result of one call of one of them."""
        contents = self.read()

        def returning_contents(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: self.call(function, contents, *args, **kwargs)

        result, after = caller(*map(returning_contents, functions))
        self.write(after)
        return result


def sharing_refs(
    plain: Callable[[], Any], threaded: Callable[[ClosedRefs], Any], known: Sequence[Ref] = ()
) -> Any:
    """`plain()`, or if its bodies close over `Ref`s, `threaded` of those. Each try finds one more."""
    refs, start = list(known), next_ref_serial()
    while True:
        try:
            return threaded(ClosedRefs(tuple(refs))) if refs else plain()
        except ClosesOverRef as found:
            # Then it is a body further in that cannot take it, or one further out that must.
            if found.ref in refs or found.ref._serial > start:
                raise
            refs.append(found.ref)

"""Says why a jitted function is being traced or compiled again."""

import functools
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from zyxf.core import pytree
from zyxf.core.pytree import PyTreeDef
from zyxf.graph.types import ArrayType
from zyxf.settings import TRACING_OPTIONS

_MOST_FUNCTIONS = 4096
_LONGEST_TEXT = 120
# For each piece of code that has been traced, the latest function object that had it.
_functions: dict[tuple, Callable[[], Any]] = {}


class TraceKey(NamedTuple):
    """All that a jitted function's graph depends on."""

    structure: Any
    # The position or keyword, the value and the type of each static argument.
    statics: tuple[tuple[int | str, Any, type], ...]
    types: tuple[ArrayType, ...]
    options: tuple[object, ...]
    axes: tuple[Any, ...]
    patterns: tuple[Any, ...]


class Build(NamedTuple):
    """All that a program depends on besides its graph."""

    device: Any
    donated: frozenset[int]
    formats: Any
    tuning_seconds: float | None


_BUILD_NAMES = ("the device", "the set of donated arrays", "the arrays' quantisation", "the tuner's time")
# From a position or a keyword to what messages call that argument.
Namer = Callable[[int | str], str]


def is_remade(function: Any) -> bool:
    """Whether the last function with this code that was traced was another object. It notes this one."""
    key = tuple(_code_of(function))
    before = _functions.get(key)
    if len(_functions) >= _MOST_FUNCTIONS:
        _functions.clear()
    try:
        _functions[key] = weakref.ref(function)
    except TypeError:
        return False
    return before is not None and before() is not function


def _code_of(function: Any) -> Iterator[Any]:
    """The code of a function and of all that it wraps, as `grad(f)` and a partial do."""
    while function is not None:
        if isinstance(function, functools.partial):
            yield functools.partial
            function = function.func
            continue
        # Functions that one factory makes, such as `sin` and `cos`, differ only in their names.
        yield str(getattr(function, "__name__", ""))
        code = getattr(function, "__code__", None)
        yield (code.co_filename, code) if isinstance(code, types.CodeType) else type(function).__qualname__
        function = getattr(function, "__dict__", {}).get("__wrapped__")


def explain(key: TraceKey, earlier: Iterable[TraceKey], name: Namer, remade: bool) -> str:
    """How `key` differs from the nearest earlier one."""
    differences = [_differences(other, key, name) for other in earlier]
    if differences:
        return _fewest(differences)
    if remade:
        return (
            "it is a new function object, with the code of one that was traced before. Apply jit once, "
            "outside the loop, and pass what changes as an argument"
        )
    return "this is its first call"


def explain_build(build: Build, earlier: Iterable[Build]) -> str:
    def texts(of: Build) -> Iterator[str]:
        return map(str, of._replace(donated=sorted(of.donated)))  # type: ignore[arg-type]

    differences = [_worded(zip(_BUILD_NAMES, texts(other), texts(build))) for other in earlier]
    return _fewest(differences)


def _fewest(differences: list[list[str]]) -> str:
    nearest = min(reversed(differences), key=len)
    return "; ".join(nearest)


def _worded(changes: Iterable[tuple[str, str, str]]) -> list[str]:
    return [f"{what} was {was}, and is now {now}" for what, was, now in changes if was != now]


class _Argument(NamedTuple):
    structure: PyTreeDef
    types: Sequence[ArrayType]

    def __str__(self) -> str:
        return _shortened(self.structure.format(map(_type_text, self.types)))


def _arguments(key: TraceKey) -> dict[int | str, Any]:
    """By position or keyword, each traced `_Argument`, and each static one's value and type."""
    arguments: dict[int | str, Any] = {place: (value, kind) for place, value, kind in key.statics}
    args, kwargs = PyTreeDef(key.structure).children()
    positions = [n for n in range(len(args.children()) + len(arguments)) if n not in arguments]
    places = [*positions[: len(args.children())], *kwargs.spec.entries()]
    remaining = iter(key.types)
    for place, tree in zip(places, args.children() + kwargs.children()):
        arguments[place] = _Argument(tree, [next(remaining) for _ in range(tree.num_leaves)])
    return arguments


def _differences(old: TraceKey, new: TraceKey, name: Namer) -> list[str]:
    before, after = (
        {name(place): (place, argument) for place, argument in _arguments(key).items()} for key in (old, new)
    )
    changes: list[tuple[str, str, str]] = []
    for label in after | before:
        (old_place, was), (new_place, now) = (side.get(label, (None, None)) for side in (before, after))
        if None not in (old_place, new_place) and old_place != new_place:
            changes.append((label, _passing(old_place), _passing(new_place)))
        changes += _changes(label, was, now)
    changes += zip(TRACING_OPTIONS, map(repr, old.options), map(repr, new.options))
    changes.append(("the named axes", str(old.axes), str(new.axes)))
    changes.append(("the list of registered patterns", str([*old.patterns]), str([*new.patterns])))
    return _worded(changes) or ["its arguments are not equal to those of an earlier call that print alike"]


def _passing(place: int | str | None) -> str:
    return "passed by keyword" if isinstance(place, str) else "passed by position"


def _changes(label: str, was: Any, now: Any) -> Iterable[tuple[str, str, str]]:
    if not (isinstance(was, _Argument) and isinstance(now, _Argument)):
        is_static = not (isinstance(was, _Argument) or isinstance(now, _Argument))
        return [] if was == now else [("static " * is_static + label, *_told_apart(_text(was), _text(now)))]
    if was.structure == now.structure:
        leaves = pytree.leaf_names(now.structure, label)
        return zip(leaves, map(_type_text, was.types), map(_type_text, now.types))
    where, *parts = pytree.first_difference(was.structure, now.structure, label)
    texts = (part.format(["an array" if part.num_nodes == 1 else "*"] * part.num_leaves) for part in parts)
    return [(f"the structure of {where}", *_told_apart(*texts))]


def _text(argument: Any) -> str:
    if argument is None:
        return "not given"
    return str(argument) if isinstance(argument, _Argument) else repr(argument[0])


def _told_apart(was: str, now: str) -> tuple[str, str]:
    """The texts of two unequal things. Long ones are cut down to where they part."""
    if was == now:
        return _shortened(was), f"{_shortened(now)}, which is not equal to it"
    common = next((n for n, pair in enumerate(zip(was, now)) if pair[0] != pair[1]), min(len(was), len(now)))
    start = common - _LONGEST_TEXT // 2
    if start > 0 and max(len(was), len(now)) > _LONGEST_TEXT:
        was, now = f"...{was[start:]}", f"...{now[start:]}"
    return _shortened(was), _shortened(now)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."


def _type_text(type: ArrayType) -> str:
    return f"{'weak ' * type.weak_type}{type._replace(weak_type=False)}"

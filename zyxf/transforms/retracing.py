"""Says why a jitted function is being traced again."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from zyxf.graph.types import ArrayType
from zyxf.settings import TRACING_OPTIONS


class TraceKey(NamedTuple):
    """All that a jitted function's graph depends on."""

    structure: Any
    # The position or keyword, the value and the type of each static argument.
    statics: tuple[tuple[int | str, Any, type], ...]
    types: tuple[ArrayType, ...]
    options: tuple[object, ...]
    axes: tuple[Any, ...]
    patterns: tuple[Any, ...]


def explain(key: TraceKey, earlier: Iterable[TraceKey], leaves: Sequence[str], statics: Sequence[str]) -> str:
    """How `key` differs from the nearest earlier one, given the names of its leaves and static arguments."""
    differences = [_differences(other, key, leaves, statics) for other in earlier]
    nearest = min(reversed(differences), key=len, default=["this is its first call"])
    return "; ".join(nearest)


def _differences(old: TraceKey, new: TraceKey, leaves: Sequence[str], statics: Sequence[str]) -> list[str]:
    changes: list[tuple[str, str, str]] = []
    if old.structure == new.structure:
        changes += zip(leaves, map(_type_text, old.types), map(_type_text, new.types))
    else:
        changes.append(("the structure of (args, kwargs)", str(old.structure), str(new.structure)))
    before = {static[0]: static for static in old.statics}
    for name, static in zip(statics, new.statics):
        if (was := before.get(static[0])) != static:
            text = "not given" if was is None else f"{was[1]!r:.80}"
            note = ", which is not equal to it" * (text == f"{static[1]!r:.80}")
            changes.append((f"static {name}", text, f"{static[1]!r:.80}{note}"))
    changes += zip(TRACING_OPTIONS, map(repr, old.options), map(repr, new.options))
    changes.append(("the named axes", str(old.axes), str(new.axes)))
    changes.append(("the list of registered patterns", str([*old.patterns]), str([*new.patterns])))
    found = [f"{what} was {was}, and is now {now}" for what, was, now in changes if was != now]
    return found or ["a static argument was left out"]


def _type_text(type: ArrayType) -> str:
    return f"{'weak ' * type.weak_type}{type._replace(weak_type=False)}"

"""Lays source out for a reader: its indentation, its comments, and no declaration that nothing uses."""

import re
import textwrap
from collections.abc import Iterator, Sequence

_WIDTH = 108
# Brackets the name of an optional declaration, at the start of its line.
_MARK = "\x01"
# A backslash or a trigraph could continue a comment onto the next line, and braces would upset `reindent`.
_UNSAFE_IN_A_COMMENT = re.compile(r"[^ -~]|[\\{}?]")


def reindent(source: str) -> str:
    """Indent by braces, so that templates and snippets need not know how deeply they are nested."""
    lines: list[str] = []
    depth = 0
    for line in map(str.strip, source.splitlines()):
        closes = line.startswith("}")
        if closes and lines and not lines[-1]:
            lines.pop()
        if line:
            lines.append("    " * (depth - closes) + line)
        elif lines and lines[-1] and not lines[-1].endswith("{"):
            lines.append("")
        depth += line.count("{") - line.count("}")
    return "\n".join(lines).strip() + "\n"


def printable(text: str) -> str:
    """`text` without the characters that could end a `//` comment, or extend it."""
    return _UNSAFE_IN_A_COMMENT.sub("_", text)


def comment(text: str) -> str:
    """Any text as lines of `//` comments."""
    return "\n".join(f"// {line}" for line in textwrap.wrap(printable(" ".join(text.split())), _WIDTH))


def in_even_lines(start: str, parts: Sequence[str], separator: str, end: str) -> Iterator[str]:
    """Lines of 8, 4, 2 or 1 parts, so that the lanes of a vector stand side by side."""
    room = _WIDTH - len(start)
    longest = max(map(len, parts)) + len(separator)
    count = next(n for n in (8, 4, 2, 1) if n == 1 or min(n, len(parts)) * longest <= room)
    return (start + separator.join(parts[at : at + count]) + end for at in range(0, len(parts), count))


def optional(name: str, declaration: str) -> str:
    """A line that `without_unused` drops, unless the rest of its block mentions `name`."""
    return f"{_MARK}{name}{_MARK}{declaration}"


def without_unused(source: str) -> str:
    """Resolves the `optional` declarations. Which variables a snippet uses depends on the arrays' shapes."""
    if _MARK not in source:
        return source
    # From the last line backwards, with the place in `kept` at which each open block ends.
    kept: list[str] = []
    ends = [0]
    for line in reversed(source.splitlines()):
        if _MARK in line:
            _, name, line = line.split(_MARK)
            later = (kept[at] for at in range(len(kept) - 1, ends[-1] - 1, -1))
            if not any(name in other and re.search(rf"\b{name}\b", other.split("//")[0]) for other in later):
                continue
        opened = line.count("{") - line.count("}")
        if opened > 0:
            del ends[-opened:]
        elif opened < 0:
            ends += [len(kept)] * -opened
        kept.append(line)
    return "\n".join(reversed(kept))

"""Adds to a compiler's log the generated lines that it complains of, which are in no file."""

import re

# NVRTC writes `kernels.cu(12): error`. OpenCL compilers write `file:12:5:`, with `error` before or after.
_PLACE = re.compile(r"\.cu\((\d+)\):|:(\d+):\d+:")
_KERNEL = re.compile(r"^void (\w+)\(")
# A user's kernel, or the functions that come with it.
_USERS = re.compile(r"^(?:void |// )user_(\w+)_[0-9a-f]{8}\b")
_LINES_AROUND = 3
_MOST_ERRORS = 5


def with_source_lines(log: str, source: str) -> str:
    lines = source.splitlines()
    places = (_PLACE.search(line) for line in log.splitlines() if "error" in line.lower())
    numbers = dict.fromkeys(int(place[1] or place[2]) for place in places if place)
    excerpts = [_excerpt(lines, number) for number in numbers if 1 <= number <= len(lines)]
    if not excerpts:
        # An assembler or a linker knows no line of the source.
        names = dict.fromkeys(repr(found[1]) for found in map(_USERS.match, lines) if found)
        excerpts = [f"The program includes the kernel {name}." for name in names]
    return "\n\n".join([log.rstrip(), *excerpts[:_MOST_ERRORS]])


def _excerpt(lines: list[str], number: int) -> str:
    shown = range(max(number - _LINES_AROUND, 1), min(number + _LINES_AROUND, len(lines)) + 1)
    listing = (f"{'>' if at == number else ' '}{at:5} | {lines[at - 1]}" for at in shown)
    return "\n".join([f"Line {number}{_owner(lines, number)}:", *listing])


def _owner(lines: list[str], number: int) -> str:
    for line in reversed(lines[:number]):
        if found := _USERS.match(line) or _KERNEL.match(line):
            return f", in the kernel {found[1]!r}"
    return ""

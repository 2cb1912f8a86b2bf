"""The topics of `ZYXF_DEBUG`."""

import enum
import operator
import weakref
from collections import defaultdict
from typing import Any


class Topic(enum.IntEnum):
    dev = 1
    egraph = 2
    sched = 4
    ir = 8
    asm = 16
    kmd = 32
    memory = 64
    compile = 128
    autotune = 256


# Those that show a compiled program, in the order of lowering.
PROGRAM_TOPICS = (Topic.egraph, Topic.sched, Topic.ir, Topic.asm, Topic.memory)


class Flags(int):
    """Summed topics. Each block that sets them has its own, so it shows again what an earlier one did."""

    # Until some are set, a hot path need not look up this thread's.
    have_been_set = False

    def __init__(self, bits: int) -> None:
        self.shown: dict[Topic, weakref.WeakSet[Any]] = defaultdict(weakref.WeakSet)
        if bits:
            Flags.have_been_set = True


def parse_flags(value: Any) -> Flags:
    """From names or numbers: separated by commas, or in a sequence."""
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    words = [word for item in items for word in (item.split(",") if isinstance(item, str) else [item])]
    bits = 0
    for word in words:
        bits |= _bits_of(word.strip().lower() if isinstance(word, str) else word)
    return Flags(bits)


def _bits_of(word: Any) -> int:
    if isinstance(word, str) and not word.isdecimal():
        if not word or word in Topic.__members__:
            return Topic[word] if word else 0
    elif isinstance(word, str) or (hasattr(word, "__index__") and not isinstance(word, bool)):
        bits = int(word) if isinstance(word, str) else operator.index(word)
        if 0 <= bits <= sum(Topic):
            return bits
    valid = ", ".join(f"{topic.name} ({topic.value})" for topic in Topic)
    raise ValueError(
        f"{word!r} is not a debug flag. Give some of these names, or the sum of their numbers: {valid}"
    )

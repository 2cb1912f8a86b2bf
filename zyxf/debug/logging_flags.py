"""`debug.flags`."""

import contextlib
from collections.abc import Iterable

from zyxf.debug_flags import parse_flags
from zyxf.settings import config


def flags(*topics: str | int | Iterable[str]) -> contextlib.AbstractContextManager[None]:
    """A context manager that logs topics to stderr, in this thread, in place of those in `ZYXF_DEBUG`.

    Args:
        *topics: Each is a name, several with commas between, or the sum of their numbers: dev 1, egraph 2,
            sched 4, ir 8, asm 16, kmd 32, memory 64, compile 128, autotune 256. With none, the block is
            silent.

    Example:
        >>> with zyxf.debug.flags("sched", "asm"):
        ...     y = zyxf.jit(jnp.sin)(jnp.ones(4))
    """
    return config.override("debug", parse_flags([parse_flags(topic) for topic in topics]))

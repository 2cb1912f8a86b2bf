"""Writes the topics of `ZYXF_DEBUG` to stderr."""

import os
import sys
from collections.abc import Iterable

from zyxf.debug_flags import Flags, Topic
from zyxf.runtime.reporting.progress import has_terminal
from zyxf.settings import config
from zyxf.text import printable

# Terminal colours: cyan, magenta, green, blue and yellow.
_COLOURS = (36, 35, 32, 34, 33)


def is_on(topic: Topic) -> bool:
    return Flags.have_been_set and bool(config.read("debug") & topic)


def is_due(topic: Topic, subject: object) -> bool:
    """Whether `topic` is on and has yet to show `subject`, which it is now taken to have."""
    if not is_on(topic) or subject in (shown := config.read("debug").shown[topic]):
        return False
    shown.add(subject)
    return True


def write(topic: Topic, heading: str, body: Iterable[str] = ()) -> None:
    """Call it only if the topic is on, so that no text is built otherwise."""
    label = f"[{topic.name}]"
    heading = printable(heading)
    if has_terminal() and not os.environ.get("NO_COLOR"):
        colour = _COLOURS[topic.bit_length() % len(_COLOURS)]
        label, heading = f"\x1b[1;{colour}m{label}\x1b[0m", f"\x1b[1m{heading}\x1b[0m"
    if sys.stderr is not None:
        # One write, so that threads do not mix their lines.
        sys.stderr.write(
            "".join([f"{label} {heading}\n", *(f"  {printable(line)}".rstrip() + "\n" for line in body)])
        )
        sys.stderr.flush()

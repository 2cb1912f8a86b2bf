"""Numbers, and text that a user wrote, made fit to show."""

import linecache
import os
from collections.abc import Iterable


def printable(text: str) -> str:
    """On one line, with an escape for each character that a terminal or a viewer would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def comment(text: str) -> str:
    """One line of CUDA or OpenCL that does nothing, whatever `text` holds."""
    # A backslash at the end, or its trigraph, would make the next line a part of it.
    safe = printable(text).replace("??", "? ?").replace("??", "? ?").replace("*/", "* /").replace("/*", "/ *")
    safe = safe.rstrip()
    return f"// {safe}" + " ." * safe.endswith("\\")


def source_text(file: str, line: int) -> str:
    """Empty if the file cannot be read, as for code that was typed in."""
    return linecache.getline(file, line).strip()


def short_path(file: str) -> str:
    """From the working directory, if it is within that."""
    try:
        return file.removeprefix(os.getcwd().rstrip(os.sep) + os.sep)
    except OSError:
        return file


def describe_line(file: str, line: int) -> str:
    return f"{short_path(file)}:{line}  {source_text(file, line)}".rstrip()


def describe_array(dtype: object, shape: Iterable[object]) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"


def describe_bytes(nbytes: object) -> str:
    """A size that depends on named sizes is shown as its formula."""
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if isinstance(nbytes, int) and nbytes >> shift:
            return f"{nbytes / 2**shift:.1f} {unit}"
    return f"{nbytes} B"


def describe_seconds(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"


def counted(count: object, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"

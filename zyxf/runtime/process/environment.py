"""Sets the environment variables that drivers read.

A program may replace `os.environ` with a plain dict, as by `os.environ = os.environ.copy()`. What is put in
that reaches no C library, so each variable is set in both places.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping


def export(variables: Mapping[str, str | None]) -> None:
    """None unsets a variable."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
            os.unsetenv(name)
        else:
            os.environ[name] = value
            os.putenv(name, value)


@contextlib.contextmanager
def exporting(variables: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    try:
        export(variables)
        yield
    finally:
        export(before)

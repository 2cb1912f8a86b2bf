"""Named operations that are made of others."""

import functools
from collections.abc import Callable
from typing import Any

from zyxf.transforms.staging.scopes import named_scope


def composite(decomposition: Callable[..., Any], name: str, version: int = 0) -> Callable[..., Any]:
    """`decomposition`, as an operation whose `name` shows in printed graphs and in profiles.

    zyxf recognises patterns by their operations and never by a name, so `version` changes nothing.
    """

    @functools.wraps(decomposition)
    def call(*args: Any, **kwargs: Any) -> Any:
        with named_scope(name):
            return decomposition(*args, **kwargs)

    return call

"""Exempts the steps of a library formula from the options that restrict promotion of the user's operands."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from zyxf.settings import config

Function = TypeVar("Function", bound=Callable[..., Any])


def _relaxing(option: str, lenient: str, function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if config.read(option) == lenient:
            return function(*args, **kwargs)
        with config.override(option, lenient):
            return function(*args, **kwargs)

    return cast(Function, call)


def mixes_ranks(function: Function) -> Function:
    """Allow rank promotion within a function that needs it, and calls none of the user's."""
    return _relaxing("numpy_rank_promotion", "allow", function)


def mixes_dtypes(function: Function) -> Function:
    """Allow dtype promotion within a function that needs it, and calls none of the user's."""
    return _relaxing("numpy_dtype_promotion", "standard", function)

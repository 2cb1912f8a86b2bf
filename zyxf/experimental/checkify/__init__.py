"""Run-time checks whose outcome is a value, so that they compile, map and differentiate with the rest."""

from zyxf.experimental.checkify.api import check, check_error, checkify, debug_check
from zyxf.experimental.checkify.categories import (
    ErrorCategory,
    JaxRuntimeError,
    all_checks,
    automatic_checks,
    div_checks,
    float_checks,
    index_checks,
    nan_checks,
    user_checks,
)
from zyxf.experimental.checkify.outcomes import Error, init_error

__all__ = [
    "Error",
    "ErrorCategory",
    "JaxRuntimeError",
    "all_checks",
    "automatic_checks",
    "check",
    "check_error",
    "checkify",
    "debug_check",
    "div_checks",
    "float_checks",
    "index_checks",
    "init_error",
    "nan_checks",
    "user_checks",
]

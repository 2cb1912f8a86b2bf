"""The kinds of failure, and the sets of them that `checkify` takes."""

from collections.abc import Mapping


class JaxRuntimeError(ValueError):
    """What a failed check raises."""


class JaxException(Exception):
    """A failure, as `Error.get_exception` gives it."""


class FailedCheckError(JaxException):
    """A `check` whose condition was false."""


class NaNError(JaxException):
    """A computed NaN."""


class DivisionByZeroError(JaxException):
    """A division by zero."""


class OOBError(JaxException):
    """An index out of bounds."""


class BatchedError(JaxException):
    """The failures of a mapped call. `error_mapping` has each one under its batch element's index."""

    def __init__(self, error_mapping: Mapping[tuple[int, ...], JaxException]) -> None:
        super().__init__(error_mapping)
        self.error_mapping = error_mapping

    def __str__(self) -> str:
        return "\n".join(
            f"at mapped index {', '.join(map(str, index))}: {failure}"
            for index, failure in self.error_mapping.items()
        )


ErrorCategory = type[JaxException]
Categories = frozenset[ErrorCategory]

user_checks: Categories = frozenset({FailedCheckError})
nan_checks: Categories = frozenset({NaNError})
div_checks: Categories = frozenset({DivisionByZeroError})
index_checks: Categories = frozenset({OOBError})
float_checks = nan_checks | div_checks
automatic_checks = float_checks | index_checks
all_checks = automatic_checks | user_checks

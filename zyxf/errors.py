"""The exceptions that zyxf raises beyond Python's own."""

__all__ = [
    "CollectiveError",
    "ConcretizationTypeError",
    "DeviceError",
    "JaxRuntimeError",
    "NonConcreteBooleanIndexError",
    "TracerArrayConversionError",
    "TracerBoolConversionError",
    "TracerIntegerConversionError",
    "UnexpectedTracerError",
]


class ConcretizationTypeError(TypeError):
    """Python needed the contents of a value that is only being traced."""


class TracerBoolConversionError(ConcretizationTypeError):
    """A traced value was used in `if`, `while`, `and`, `or` or `not`."""


class TracerArrayConversionError(TypeError):
    """A traced value was passed to NumPy."""


class TracerIntegerConversionError(TypeError):
    """A traced value was used where Python needs an integer, such as a list index."""


class NonConcreteBooleanIndexError(IndexError):
    """A traced mask was used as an index, so the result's shape is unknown."""


class UnexpectedTracerError(TypeError):
    """A traced value was used after the transform that made it had returned."""


class JaxRuntimeError(RuntimeError):
    """JAX's name for a failure to compile or run a program."""


class CollectiveError(JaxRuntimeError):
    """The processes of a job are not at the same collective, or one of them has ended."""


class DeviceError(JaxRuntimeError):
    """A device is missing, lacks a feature, or could not compile or run a program."""

"""The exceptions that zyxf raises beyond Python's own."""

__all__ = [
    "CollectiveError",
    "ConcretizationTypeError",
    "DeviceError",
    "JAXIndexError",
    "JAXTypeError",
    "JaxRuntimeError",
    "NonConcreteBooleanIndexError",
    "TracerArrayConversionError",
    "TracerBoolConversionError",
    "TracerIntegerConversionError",
    "UnexpectedTracerError",
]


class JAXTypeError(TypeError):
    """The base of the errors of using a traced value as if it were known."""


class JAXIndexError(IndexError):
    """The base of the errors of indexing with a traced value."""


class ConcretizationTypeError(JAXTypeError):
    """Python needed the contents of a value that is only being traced, as under `jit`.

    Shapes, for example, must be known while tracing. Make the argument static, or compute it from other
    shapes.
    """


class TracerBoolConversionError(ConcretizationTypeError):
    """A traced value was used in `if`, `while`, `and`, `or` or `not`.

    Use `numpy.where`, `lax.cond` or `lax.while_loop`, or make the argument static.
    """


class TracerArrayConversionError(JAXTypeError):
    """A traced value was passed to NumPy, which needs its contents. Use `zyxf.numpy` instead."""


class TracerIntegerConversionError(JAXTypeError):
    """A traced value was used where Python needs an integer, such as a list index."""


class NonConcreteBooleanIndexError(JAXIndexError):
    """A traced mask was used as an index, so the result's shape is unknown. Use `numpy.where` instead."""


class UnexpectedTracerError(JAXTypeError):
    """A traced value was used after the transform that made it had returned.

    It was stored somewhere outside the function, such as in a global. Return it instead.
    """


class JaxRuntimeError(RuntimeError):
    """A program could not be compiled or run. The base of `DeviceError` and `CollectiveError`."""


class CollectiveError(JaxRuntimeError):
    """The processes of a job are not at the same collective, or one of them has ended."""


class DeviceError(JaxRuntimeError):
    """A device is missing, lacks a feature, or could not compile or run a program."""

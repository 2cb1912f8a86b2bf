"""Which axes of a convolution's operands and result are the batch, the channels and space."""

from collections.abc import Sequence
from typing import Any, NamedTuple

__all__ = ["ConvDimensionNumbers", "conv_dimension_numbers", "layouts"]

_ROLES = ("NC", "OI", "NC")


class ConvDimensionNumbers(NamedTuple):
    """Each spec lists two axes and then the spatial ones.

    The two are the batch and the channels, or for the kernel (`rhs_spec`) its output and input channels.
    """

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


def conv_dimension_numbers(
    lhs_shape: Sequence[Any], rhs_shape: Sequence[Any], dimension_numbers: Any
) -> ConvDimensionNumbers:
    """The axes that layouts such as `("NHWC", "HWIO", "NHWC")` name. None is `("NCHW", "OIHW", "NCHW")`.

    Any letters may name the spatial axes. Strides, padding and dilations follow their order in the kernel.
    """
    return layouts("conv_dimension_numbers", tuple(lhs_shape), tuple(rhs_shape), dimension_numbers)


def layouts(name: str, lhs_shape: tuple, rhs_shape: tuple, numbers: Any) -> ConvDimensionNumbers:
    """`conv_dimension_numbers`, with errors that blame `name`."""
    if not len(lhs_shape) == len(rhs_shape) >= 2:
        raise TypeError(
            f"[{name}] The input and the kernel need one rank, with two axes besides the spatial ones, "
            f"but got shapes {lhs_shape} and {rhs_shape}. Add the missing axes with expand_dims."
        )
    axes = tuple(range(len(lhs_shape)))
    if numbers is None:
        return ConvDimensionNumbers(axes, axes, axes)
    specs = numbers if isinstance(numbers, ConvDimensionNumbers) else _spelled_out(numbers)
    if specs is None or any(tuple(sorted(spec)) != axes for spec in specs):
        raise TypeError(
            f"[{name}] dimension_numbers {numbers!r} must name each axis of shapes {lhs_shape} and "
            f"{rhs_shape} once. Give a ConvDimensionNumbers, or three layouts such as ('NHWC', 'HWIO', "
            "'NHWC'): N and C for the input and the result, O and I for the kernel, and one set of "
            "spatial letters."
        )
    return specs


def _spelled_out(words: Any) -> ConvDimensionNumbers | None:
    if not isinstance(words, tuple | list) or len(words) != 3 or not all(isinstance(w, str) for w in words):
        return None
    space = "".join(letter for letter in words[1] if letter not in _ROLES[1])
    orders = [roles + space for roles in _ROLES]
    if any(sorted(word) != sorted(order) for word, order in zip(words, orders)):
        return None
    return ConvDimensionNumbers(*(tuple(map(word.index, order)) for word, order in zip(words, orders)))

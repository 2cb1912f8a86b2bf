"""Which axes of a convolution's operands and result are the batch, the channels and space."""

from collections.abc import Sequence
from typing import Any, NamedTuple

__all__ = ["ConvDimensionNumbers", "ConvGeneralDilatedDimensionNumbers", "conv_dimension_numbers", "layouts"]

_ROLES = ("NC", "OI", "NC")


class ConvDimensionNumbers(NamedTuple):
    """Which axis is which in the operands and the result of a convolution.

    Args:
        lhs_spec: The input's batch axis, its channel axis, and then its spatial axes.
        rhs_spec: The kernel's output channel axis, its input channel axis, and then its spatial axes.
        out_spec: The result's batch axis, its channel axis, and then its spatial axes.
    """

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


ConvGeneralDilatedDimensionNumbers = ConvDimensionNumbers | tuple[str, str, str] | None


def conv_dimension_numbers(
    lhs_shape: Sequence[Any], rhs_shape: Sequence[Any], dimension_numbers: Any
) -> ConvDimensionNumbers:
    """Turn layouts such as `("NHWC", "HWIO", "NHWC")` into `ConvDimensionNumbers`.

    The strings describe the input, the kernel and the result. N is the batch and C the channels; O and I are
    the kernel's output and input channels. Any other letters may name the spatial axes, and strides, padding
    and dilations follow their order in the kernel. None stands for `("NCHW", "OIHW", "NCHW")`, at any rank.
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

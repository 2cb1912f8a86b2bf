import functools

import jax
import ml_dtypes
import numpy as np
import pytest

import zyxf
from tests.support import assert_close, check, check_unjitted, sample
from zyxf import lax

NHWC = ("NHWC", "HWIO", "NHWC")
# The input's shape, the kernel's, and the other arguments.
CASES = {
    "same": ((2, 5, 4, 3), (3, 2, 3, 2), ((1, 1), "SAME", None, None, NHWC)),
    "strided": ((2, 2, 7, 6), (3, 2, 2, 3), ((2, 3), "SAME_LOWER")),
    "both dilations": ((2, 2, 5), (3, 2, 3), ((2,), [(3, 1)], (3,), (2,))),
    "mostly padding": ((2, 2, 3, 2), (3, 2, 11, 9), ((2, 1), [(13, 9), (4, 5)], (2, 3), (2, 1))),
    "cropped": ((1, 2, 7, 5), (2, 2, 2, 2), ((1, 2), [(-2, 1), (2, -2)], (2, 1))),
    "feature groups": ((2, 6, 4), (3, 2, 6), ((2,), "SAME", None, (2,), ("NWC", "WIO", "NWC"), 2)),
    "depthwise": ((2, 4, 4, 3), (2, 2, 1, 3), ((1, 1), "VALID", None, None, NHWC, 3)),
    "batch groups": ((4, 2, 5), (6, 2, 2), ((1,), "VALID", None, None, None, 1, 2)),
    "3d shuffled": (
        (3, 2, 4, 2, 5),
        (2, 2, 3, 1, 2),
        ((1, 2, 1), [(1, 0), (0, 1), (1, 1)], None, None, ("XCYNZ", "ZIOXY", "CYNZX")),
    ),
}


def convolve(case, m, x, kernel):
    return m.lax.conv_general_dilated(x, kernel, *CASES[case][2], precision="highest")


def operands(case):
    return [sample(shape, seed=seed) / 2 for seed, shape in enumerate(CASES[case][:2])]


@pytest.mark.parametrize("case", CASES)
def test_values_and_derivatives_to_second_order(case):
    def program(m, x, kernel):
        f = functools.partial(convolve, case, m)
        gradient = m.grad(lambda x, kernel: m.numpy.sin(f(x, kernel)).mean(), (0, 1))
        curvature = m.grad(lambda *at: sum((g**2).sum() for g in gradient(*at)), (0, 1))
        return m.jvp(f, (x, kernel), (1 - x, kernel**2)), gradient(x, kernel), curvature(x, kernel)

    check_unjitted(program, *operands(case))


@pytest.mark.parametrize("case", ["both dilations", "feature groups", "batch groups"])
@pytest.mark.parametrize("in_axes", [(1, None), (None, 2), (0, 3)])
def test_batching(case, in_axes):
    def program(m, x, kernel):
        f = functools.partial(convolve, case, m)
        return m.vmap(lambda *lane: (f(*lane), m.vjp(f, *lane)[1](f(*lane))), in_axes)(x, kernel)

    lanes = [x if a is None else np.stack([x, -x / 2, x**2], a) for x, a in zip(operands(case), in_axes)]
    check_unjitted(program, *lanes)


def test_shorthands():
    def program(m, x, kernel):
        return [
            m.lax.conv(x, kernel, (2, 1), "SAME", "highest"),
            m.lax.conv_with_general_padding(x, kernel, (1, 1), [(0, 2), (1, 1)], (2, 1), (1, 2), "highest"),
        ]

    check(program, *operands("strided"))


@pytest.mark.parametrize("padding", ["SAME", "VALID", [(1, 0), (0, 2)]])
def test_conv_transpose(padding):
    def program(m, x, kernel):
        f = functools.partial(m.lax.conv_transpose, padding=padding, precision="highest")
        return [
            *(f(x, kernel, strides) for strides in [(1, 2), (2, 4), (3, 1)]),
            f(x, kernel, (2, 2), rhs_dilation=(2, 3), transpose_kernel=True),
            f(x, kernel, (2, 3), rhs_dilation=(1, 2), use_consistent_padding=True),
            f(x, kernel.T, (2, 1), dimension_numbers=("NHWC", "OIWH", "NCHW"), transpose_kernel=True),
        ]

    check_unjitted(program, sample((2, 4, 3, 2)), sample((3, 2, 2, 2), seed=1))


def test_dtypes_and_degenerate_shapes():
    def program(m, x, kernel):
        def conv(x, kernel, preferred=None):
            return m.lax.conv(x, kernel, (1,) * (x.ndim - 2), "VALID", None, preferred)

        halves, floats = (
            [v.astype(dtype) for v in (x, kernel)] for dtype in (ml_dtypes.bfloat16, np.float32)
        )
        return {
            "integers": [conv(x, kernel, preferred) for preferred in (None, np.int32, np.float32)],
            "bools": conv(x > 5, kernel > 5),
            "halves": [conv(*halves), conv(*halves, np.float32)],
            "weak": conv(m.numpy.full((1, 1, 3), 1.0), m.numpy.full((1, 1, 2), 2.0)),
            "no space": conv(x[..., 0], kernel[..., 0]),
            "no channels": conv(floats[0][:, :0], floats[1][:, :0]),
            "no room": conv(floats[0][..., :1], floats[1]),
            "gradient of no room": m.grad(lambda k: conv(floats[0][..., :1], k).sum())(floats[1]),
        }

    check_unjitted(program, sample((2, 3, 5), np.int8), sample((2, 3, 3), np.int8, seed=1))


def test_a_wider_result_has_a_gradient_of_the_operands_dtype():
    x, kernel = (zyxf.numpy.asarray(sample(shape, np.int8), "bfloat16") for shape in ((2, 3, 5), (2, 3, 3)))
    gradient = zyxf.grad(lambda *at: lax.conv(*at, (1,), "SAME", None, np.float32).sum(), (0, 1))
    for narrow, wide in zip(gradient(x, kernel), gradient(x.astype("float32"), kernel.astype("float32"))):
        assert_close(narrow, wide.astype("bfloat16"), 0)


@pytest.mark.parametrize("layouts", [None, NHWC, ("NHWC", "WHIO", "CWNH")])
def test_dimension_numbers(layouts):
    shape = (1, 2, 3, 4)
    numbers = lax.conv_dimension_numbers(shape, shape, layouts)
    assert numbers == jax.lax.conv_dimension_numbers(shape, shape, layouts)
    assert lax.conv_dimension_numbers(shape, shape, numbers) is numbers


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"rhs": sample((4, 3, 2))}, ValueError, r"2 channels.*3 input channels.*\(4, 3, 2\)"),
        ({"rhs": sample((4, 2))}, TypeError, "need one rank"),
        ({"rhs": sample((4, 2, 0))}, ValueError, "needs a tap"),
        ({"rhs": sample((4, 2, 2), np.int32)}, TypeError, "one dtype"),
        ({"rhs": sample((3, 1, 2)), "feature_group_count": 2}, ValueError, "multiple of the 2 groups"),
        ({"batch_group_count": 2}, ValueError, "batch of 3"),
        ({"batch_group_count": 2, "feature_group_count": 2}, ValueError, "must be 1"),
        ({"feature_group_count": 1.0}, ValueError, "positive integer"),
        ({"window_strides": (0,)}, TypeError, "window_strides.*positive"),
        ({"rhs_dilation": (1, 1)}, TypeError, "rhs_dilation"),
        ({"lhs_dilation": (2,)}, ValueError, "use conv_transpose"),
        ({"padding": "FULL"}, ValueError, "no padding 'FULL'"),
        ({"padding": [1, 1]}, ValueError, "pair of integers"),
        ({"padding": [(-3, -3)]}, ValueError, "crops more than all"),
        ({"dimension_numbers": ("NWC", "WIO", "NHC")}, TypeError, "name each axis"),
        ({"preferred_element_type": np.float16}, TypeError, "cannot hold"),
        ({"out_sharding": "x"}, TypeError, "takes a Sharding"),
    ],
)
def test_errors(change, error, message):
    valid = {"lhs": sample((3, 2, 5)), "rhs": sample((4, 2, 2)), "window_strides": (1,), "padding": "SAME"}
    with pytest.raises(error, match=rf"\[conv_general_dilated\].*{message}"):
        lax.conv_general_dilated(**valid | change)

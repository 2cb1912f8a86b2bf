"""For x86, LLVM 14 can take `bits < 0` as true once it has worked out, late, that the sign bit is clear."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.lower.harness import assert_same_bits, check_kernels
from zyxf import lax
from zyxf.graph import dtypes

X = np.tile([0, 1, 2, -3], 64)


def chosen_by_odd_bits(x, positive):
    bits = lax.bitcast_convert_type(positive, dtypes.signed(x.dtype))
    return jnp.where(bits | 1 < 0, x, x[::-1])


def uses_of_clear_signs(x, y):
    return {
        "a mask": jnp.copysign(x[0], (y[0] != 0).astype(x[0].dtype)),
        "a choice": jnp.copysign(x[1], jnp.where(y[1] > 0, 1, 0.5).astype(x[1].dtype)),
        "a magnitude": jnp.copysign(x[2], abs(y[2]).astype(x[2].dtype)),
        "the bits of a mask": chosen_by_odd_bits(x[3], (y[3] != 0).astype(x[3].dtype)),
    }


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float32, np.float64, jnp.float8_e5m2])
def test_a_float_that_is_never_negative_has_no_sign(dtype):
    with zyxf.enable_x64(dtype is np.float64):
        arguments = [X.astype(dtype)] * 4, [X.astype(np.float32)] * 4
        check_kernels(uses_of_clear_signs, *arguments, compare=assert_same_bits)

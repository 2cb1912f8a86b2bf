"""NVIDIA's assembler gets signed 16-bit arithmetic wrong when it merges two steps. int8 is done in 16 too."""

import re

import numpy as np
import pytest

import zyxf.numpy as jnp
from tests.lower.harness import check_kernels, plan_of, ptx_of, side_by_side
from tests.marks import needs_nvrtc
from zyxf import lax
from zyxf.lower.plan.steps import program_source

X = np.arange(-(2**15), 2**15).astype(np.int16)
# What is left of each product, in the bits that are kept, is a negation.
OVERFLOWS = {
    "widened": lambda x: (x * 127 << 14).astype(np.int32),
    "of unsigned": lambda x: (x.astype(np.uint16) * 127 << 14).astype(np.int16).astype(np.int32),
    "in 8 bits": lambda x: (x.astype(np.int32) * 32767).astype(np.int8).astype(np.int16),
    "of sums": lambda x: (x + x + x << 14).astype(np.int32),
}


def clamp_beside_minimum(x, y, z):
    """The assembler pairs them only while it waits for something else, such as these conversions."""
    least = -(jnp.minimum(128, y - 255) >> 3) << 7
    return least, jnp.maximum(0, jnp.minimum(x, 32)), jnp.rint(z.astype(jnp.bfloat16)).astype(np.int8)


def test_a_product_that_overflows_to_the_least_number_stays_negative():
    check_kernels(side_by_side(OVERFLOWS), [X] * len(OVERFLOWS))


@needs_nvrtc
@pytest.mark.parametrize("overflow", OVERFLOWS.values(), ids=OVERFLOWS)
def test_the_assembler_extends_the_sign_of_no_negation(overflow):
    ptx = ptx_of(program_source(plan_of(overflow, X).kernels))
    negated = set(re.findall(r"\tneg\.s16\s+(%\w+),", ptx))
    assert not negated & set(re.findall(r"\t(?:cvt\.s32|shr)\.s16\s+%\w+, (%\w+)", ptx))


@pytest.mark.parametrize("divisor", [-5, -1])
def test_a_product_that_overflows_to_the_least_number_divides_as_negative(divisor):
    check_kernels(lambda x, y: lax.div(x * 127 << 14, y).astype(np.int32), X, np.full_like(X, divisor))


def test_a_clamp_leaves_a_minimum_beside_it_alone():
    check_kernels(clamp_beside_minimum, X, X, X.astype(np.float32))


@needs_nvrtc
def test_the_assembler_sees_no_clamp_of_16_bits():
    ptx = ptx_of(program_source(plan_of(clamp_beside_minimum, X, X, X.astype(np.float32)).kernels))
    least = set(re.findall(r"\tmin\.s16\s+(%\w+),", ptx))
    assert least and not least & set(re.findall(r"\tmax\.s16\s+%\w+, (%\w+), 0;", ptx))

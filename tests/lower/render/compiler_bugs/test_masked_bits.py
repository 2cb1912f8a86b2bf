"""NVIDIA's assembler drops a constant mask from a float that it has just rounded to 16 bits."""

import re

import numpy as np
import pytest

import zyxf.numpy as jnp
from tests.devices import CPU
from tests.lower.harness import assert_same_bits, check_kernels, plan_of, ptx_of, side_by_side
from tests.marks import needs_nvrtc
from zyxf import lax
from zyxf.lower.plan.steps import program_source

# Large enough that a GPU stores vectors.
X = np.random.default_rng(0).normal(size=(512, 512)).astype(np.float32)
HALVES = [jnp.bfloat16, np.float16]


def bits(x, dtype=np.uint16):
    return lax.bitcast_convert_type(x, dtype)


def wide_bits(x):
    return bits(x.astype(np.float32), np.uint32)


MASKS = {
    "as written": lambda x: bits(x) & 0x7FFF,
    "signed": lambda x: bits(x, np.int16) & 0x7F80,
    "two shifts": lambda x: bits(bits(x) >> 1 << 1, x.dtype),
    "a remainder": lambda x: bits(x) % 64,
    "the low byte": lambda x: bits(x).astype(np.uint8).astype(np.uint16),
    "the low byte alone": lambda x: bits(x).astype(np.uint8),
    "in 32 bits": lambda x: (bits(x).astype(np.uint32) & 0x7F80).astype(np.uint16),
    "of float32, then shifted": lambda x: ((wide_bits(x) & 0x7F800000) >> 16).astype(np.uint16),
    "of float32, shifted first": lambda x: (wide_bits(x) >> 17 << 1).astype(np.uint16),
    "in nextafter": lambda x: jnp.nextafter(x, 3),
    "in spacing": jnp.spacing,
}


@pytest.mark.parametrize("dtype", HALVES)
def test_the_mask_reaches_every_element(dtype):
    def all_masks(x):
        return side_by_side(MASKS)(y.astype(dtype) for y in x)

    check_kernels(all_masks, [X] * len(MASKS), compare=assert_same_bits)


@needs_nvrtc
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_the_assembler_sees_no_mask_on_a_rounded_float(mask, dtype):
    ptx = ptx_of(program_source(plan_of(lambda x: mask(x.astype(dtype)), X).kernels))
    rounded = set(re.findall(r"cvt\.rn\.b?f16\.f32\s+(%\w+),", ptx))
    for copy, source in re.findall(r"\t(?:mov|cvt\.u\d+)\.[bu]\d+\s+(%\w+), (%\w+);", ptx):
        rounded |= {copy} if source in rounded else set()
    masked = re.findall(r"\tand\.b\d+\s+%\w+, (%\w+), -?\d+;", ptx)
    stored_bytes = re.findall(r"%\w+", "".join(re.findall(r"\tst\.\S*u8.*", ptx)))
    assert rounded and rounded.isdisjoint(masked + stored_bytes)


def test_opaque_is_not_called_on_the_way_to_a_float_or_on_a_cpu():
    (to_float,) = plan_of(lambda x: bits(x | 1, np.float32), X.view(np.uint32)).kernels
    (on_cpu,) = plan_of(lambda x: bits(x.astype(np.float16)) & 1, X, target=CPU).kernels
    assert "opaque" not in to_float.definition + on_cpu.definition

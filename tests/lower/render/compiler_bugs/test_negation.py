"""NVIDIA's compilers get an integer negation wrong, or never end, when they can see its use."""

import re

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU
from tests.lower.harness import check_kernels, plan_of, ptx_of
from tests.marks import needs_nvrtc
from zyxf import lax
from zyxf.lower.plan.steps import program_source

SPELLINGS = [
    jnp.negative,
    jnp.abs,
    lambda x: 0 - x,
    lambda x: x * ~jnp.zeros_like(x),
    lambda x: lax.div(x, ~jnp.zeros_like(x)),
    lambda x: ~x + 1,
    lambda x: ~(x - 1),
    lambda x: (x ^ ~jnp.zeros_like(x)) + 1,
]
DTYPES = [np.int16, np.uint16, np.int32, np.uint32]


def uses_of_negations(x):
    negated = [spelling(x) for spelling in SPELLINGS]
    return [
        *(y.min(0) for y in negated),
        *(y.max(0) for y in negated),
        *(y[0].astype(np.int32) for y in negated),
        *(y[0] < x[1] for y in negated),
        jnp.minimum(jnp.minimum(-x[0], -x[1]), ~x[2]),
    ]


def triples(dtype):
    limits = np.iinfo(dtype)
    numbers = np.array([limits.min, limits.min + 1, 0, 3, limits.max // 2 + 1, limits.max], dtype)
    return np.stack(np.meshgrid(numbers, numbers, numbers)).reshape(3, -1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_extremes_casts_and_comparisons_of_negated_integers(dtype):
    check_kernels(uses_of_negations, triples(dtype))


@needs_nvrtc
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_assembler_sees_no_use_of_a_negation_but_an_or(dtype):
    ptx = ptx_of(program_source(plan_of(uses_of_negations, triples(dtype)).kernels))
    users = set()
    for kernel in ptx.split(".entry"):
        for register in re.findall(r"\t(?:neg|abs)\.s\d+\s+(%\w+),", kernel):
            users.update(re.findall(rf"\t(\w+)\.\S+\s+[^,;]+,[^;]*{register}\b", kernel))
    assert users == {"or"}


def test_nothing_is_hidden_that_cannot_be_a_negation_or_on_a_cpu():
    x = triples(np.int32)
    (affine,) = plan_of(lambda x: ((x << 2) - 1) ^ 5, x).kernels
    (on_cpu,) = plan_of(jnp.negative, x, target=CPU).kernels
    assert "opaque" not in affine.definition + on_cpu.definition


@needs_nvrtc
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_negation_stays_hidden_when_only_its_high_bits_are_used(dtype):
    with zyxf.enable_x64(True):
        kernels = plan_of(lambda x: -x >> 4 * x.itemsize, triples(dtype)).kernels
    # Only the compiler for newer GPUs knows how few bits a group's number has.
    assert "%ctaid.z" in ptx_of(program_source(kernels), 100)


MULTIPLES = [
    lambda x, shift: x * 127 << shift,
    lambda x, shift: x * (3 << shift - 1) * 2,
    lambda x, shift: (x + x + x) << shift,
    lambda x, shift: (x << shift + 1) + (x << shift),
]


def uses_of_multiples(x):
    """Each multiple is a negation in the bits that are left."""
    bits = 8 * x.itemsize
    extremes = [(op, multiple(x[0], bits - 2)) for op in (jnp.minimum, jnp.maximum) for multiple in MULTIPLES]
    halves = [multiple(x[0], 14) for multiple in MULTIPLES]
    return [
        *(op(op(y, x[1]), x[2]) for op, y in extremes),
        *(y.astype(np.int32) << 16 >> 16 for y in halves),
        *(y.astype(np.int16).astype(np.int32) for y in halves),
    ]


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.uint32])
def test_a_multiple_that_overflows_into_a_negation(dtype):
    x = np.stack(np.meshgrid(np.arange(8), *triples(dtype)[2:, :6].repeat(2, 0))).reshape(3, -1).astype(dtype)
    count = len(zyxf.eval_shape(uses_of_multiples, x))
    check_kernels(lambda xs: [uses_of_multiples(x)[n] for n, x in enumerate(xs)], [x] * count)

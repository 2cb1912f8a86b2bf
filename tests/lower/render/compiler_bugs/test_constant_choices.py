"""NVIDIA's assembler loses the zero's sign when it sees a choice between -0.0 and 1.0 or -1.0."""

import re

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU
from tests.lower.harness import assert_same_bits, check_kernels, plan_of, ptx_of, side_by_side
from tests.marks import needs_nvrtc
from zyxf import lax
from zyxf.lower.plan.steps import program_source

X = np.float32([3, -2, 0.5, -1, 7, -4, 1, -8])


def pick(x, first, second, dtype=np.float32):
    return jnp.where(x > 0, jnp.asarray(first, dtype), jnp.asarray(second, dtype)).astype(np.float32)


def padded_twice(x):
    return lax.pad(lax.pad(x[1:], -0.0, [(1, 3, 1)]), -1.0, [(4, 3, 1)])


def in_branches(x):
    def step(total, y):
        return total + y, lax.cond(y > 0, lambda: jnp.float32(-0.0), lambda: jnp.float32(-1))

    return lax.scan(step, 0.0, x)[1]


def after_a_loop(x):
    return zyxf.vmap(lambda y: lax.fori_loop(0, y.astype(np.int32), lambda *_: jnp.float32(-1), -0.0))(x)


CHOICES = {
    "as written": lambda x: pick(x, -0.0, -1),
    "beside one": lambda x: pick(x, 1, -0.0),
    "negated": lambda x: -pick(x, 0, 1),
    "scaled": lambda x: pick(x, 0, 2) * -0.5,
    "rounded": lambda x: jnp.ceil(pick(x, -0.5, 0.5)),
    "of integers": lambda x: pick(x, 0, 2, np.int32) * -0.5,
    "of bfloat16": lambda x: pick(x, -0.0, -1, jnp.bfloat16),
    "of float16": lambda x: pick(x, -0.0, -1, np.float16),
    "of a mask": lambda x: (x > 0) * -1.0,
    "of a doubled mask": lambda x: (x > 0).astype(np.int32) * 2 * -0.5,
    "padded twice": padded_twice,
    "in branches": in_branches,
    "after a loop": after_a_loop,
}


def test_the_zero_keeps_its_sign():
    check_kernels(side_by_side(CHOICES), [X] * len(CHOICES), compare=assert_same_bits)


@needs_nvrtc
@pytest.mark.parametrize("choice", CHOICES.values(), ids=CHOICES)
def test_the_assembler_sees_no_negative_zero_to_choose(choice):
    ptx = ptx_of(program_source(plan_of(choice, X).kernels))
    assert not re.findall(r"\t(?:selp|mov)\.f32[^;]*0f80000000[^;]*;", ptx)


def negated_after_an_inner_loop(x):
    def step(total, y):
        return total + y, -lax.fori_loop(0, y.astype(np.int32), lambda *_: jnp.float32(1), jnp.float32(0))

    return lax.scan(step, 0.0, x)[1]


def test_the_negated_start_of_a_loop_that_never_turns_keeps_its_sign():
    check_kernels(negated_after_an_inner_loop, X, compare=assert_same_bits)


@needs_nvrtc
def test_the_assembler_sees_no_literal_that_a_loop_yields():
    ptx = ptx_of(program_source(plan_of(negated_after_an_inner_loop, X).kernels))
    assert not re.findall(r"\tselp\.f32[^;]*0fBF800000[^;]*;", ptx)


def test_nothing_is_hidden_beside_data_in_integers_or_on_a_cpu():
    (masked,) = plan_of(lambda x: (jnp.where(x > 0, x, 0), jnp.where(x > 1, 2, 3), x > 2), X).kernels
    (on_cpu,) = plan_of(CHOICES["as written"], X, target=CPU).kernels
    assert "opaque" not in masked.definition + on_cpu.definition


@pytest.mark.parametrize("choice", CHOICES.values(), ids=CHOICES)
def test_nothing_is_hidden_twice(choice):
    source = "".join(kernel.definition for kernel in plan_of(choice, X).kernels)
    assert "opaque" in source and not re.findall(r"opaque\w*\(opaque", source)


NEGATIVE_PARTS = {
    "as written": lambda x: jnp.where(x < 0, x, 0),
    "the other way": lambda x: jnp.where(x >= 0, 0, x),
    "not": lambda x: jnp.where(~(x < 0), 0, x),
    "tested negated": lambda x: jnp.where(-x > 0, x, 0),
    "tested scaled": lambda x: jnp.where(x * -1 > 0, x, 0),
    "chosen negated": lambda x: jnp.where(x > 0, -x, 0),
    "with another test": lambda x: jnp.where((x < 0) & (x[::-1] != 5), x, 0),
    "in pieces": lambda x: jnp.piecewise(x, [x < 0], [lambda y: y, 0]),
    "by number": lambda x: lax.select_n((x < 0).astype(np.int32), jnp.zeros_like(x), x),
    "in branches": zyxf.vmap(lambda y: lax.cond(y < 0, lambda: y, lambda: jnp.float32(0))),
    "of float16": lambda x: jnp.where((y := x.astype(np.float16)) < 0, y, 0),
    "computed apart": lambda x: jnp.where(x * abs(x) < 0, abs(x) * x, 0),
    "from a loop's start": zyxf.vmap(
        lambda y: lax.fori_loop(
            0, 3, lambda i, least: jnp.where(y * (i + 1) < least, y * (i + 1), least), 0.0
        )
    ),
}


def test_a_zero_is_not_in_the_negative_part():
    arguments = [np.float32([-0.0, 0, -2, 3])] * len(NEGATIVE_PARTS)
    check_kernels(side_by_side(NEGATIVE_PARTS), arguments, compare=assert_same_bits)


@needs_nvrtc
@pytest.mark.parametrize("part", NEGATIVE_PARTS.values(), ids=NEGATIVE_PARTS)
def test_the_negative_part_does_not_become_a_minimum(part):
    (kernel,) = plan_of(part, X).kernels
    assert "opaque" in kernel.definition and "\tmin." not in ptx_of(program_source([kernel]))

"""Arrays of many pieces are joined with no kernel that chooses among them all."""

import itertools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100
from tests.lower.harness import assert_same_bits, check_kernels, graph_of, plan_of
from tests.support import sample
from zyxf import lax
from zyxf.graph import primitives as prim
from zyxf.lower.legalise.legaliser import legalise


def pulled_back(function):
    return lambda x, cotangents: zyxf.vjp(function, x)[1](cotangents)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.complex64])
def test_many_unequal_pieces_are_copied_in(dtype):
    def join(pieces):
        return jnp.concatenate([*pieces, pieces[0], pieces[1][::-1] * 2, jnp.zeros((3, 3), dtype)]) + 1

    check_kernels(join, [sample((1 + count, 3), dtype) for count in range(18)], tolerance=0)


def test_joining_arguments_takes_a_few_sequences_of_copies():
    pieces = [np.zeros(20 + count, np.float32) for count in range(200)]
    kernels = plan_of(jnp.concatenate, pieces, target=CPU).kernels
    assert len(kernels) <= 4 and all(kernel.name.startswith("sequence") for kernel in kernels)


def test_a_loop_may_join_its_own_carry():
    def step(_, x):
        return jnp.concatenate([*jnp.split(x, 18)[:0:-1], x[:17] * 2])

    check_kernels(lambda x: lax.fori_loop(0, 3, step, x), sample((18 * 17,), np.int32))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_gradient_of_slices_has_its_gaps_overlaps_and_zeros(axis):
    bounds = [*itertools.pairwise([1, 2, 4, 7, 8, 10]), *itertools.pairwise([12, 13, 15, 16, 19, 21]), (3, 9)]

    def cut(x):
        return [lax.slice_in_dim(x, start, end, axis=axis) for start, end in bounds], x[::2, ::2]

    x = sample((23, 23), np.float32)
    cotangents = zyxf.tree.map(lambda piece: -np.rint(np.abs(piece)), cut(x))
    check_kernels(pulled_back(cut), x, cotangents, compare=assert_same_bits)


@pytest.mark.parametrize("target", [CPU, H100])
def test_a_gradient_of_many_slices_pads_nothing(target):
    x = np.zeros((40, 32), np.float32)
    graph = legalise(graph_of(pulled_back(list), x, list(x)), target)
    assert not any(node.primitive is prim.PAD for node in graph.nodes)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_gather_from_several_pieces_chooses_among_none(axis):
    def reordered(pieces, order):
        return jnp.take(jnp.concatenate([piece * 2 for piece in pieces], axis), order, axis, mode="clip")

    pieces = [sample(tuple(np.roll([count, 5, 7], axis))) for count in range(1, 6)]
    order = np.arange(20, dtype=np.int32) * 7 % 16
    legal = legalise(graph_of(reordered, pieces, order), CPU)
    assert not any(node.primitive is prim.CONCATENATE for node in legal.nodes)
    check_kernels(reordered, pieces, order, tolerance=0)

"""Reductions over all pairs of points give the evaluator's results, and store nothing for each pair."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100
from tests.lower.harness import check_kernels, plan_of


def forces(x, y):
    offsets = y - x[:, None]
    return (offsets * (y[:, 0] ** 2 * ((offsets**2).sum(-1) + 1) ** -1.5)[..., None]).sum(1)


def energy(x, y):
    return (1 / jnp.linalg.norm(x[:, None] - y + 0.1, axis=-1)).sum()


def kernel_sums(x, y):
    return jnp.exp(-((x[:, None] - y) ** 2).sum(-1) / 2).mean(0)


def kernel_products(x, y):
    gram = jnp.exp(-((x[:, None] - y) ** 2).sum(-1) / 2)
    return gram @ y + (gram @ y[:, 0])[:, None]


def forces_by_einsum(x, y):
    offsets = y - x[:, None]
    return jnp.einsum("ij,ijk->ik", (jnp.einsum("ijk,ijk->ij", offsets, offsets) + 1) ** -1.5, offsets)


def vortices(x, y):
    dx, dy = x[:, None, 0] - y[:, 0], x[:, None, 1] - y[:, 1]
    return (jnp.stack([-dy, dx], -1) / (dx * dx + dy * dy + 1)[..., None]).sum(1)


def nearest(x, y):
    distances = ((x[:, None] - y) ** 2).sum(-1)
    return distances.min(0).mean() + distances.min(1).mean()


def with_gradients(function):
    return zyxf.value_and_grad(lambda x, y: (function(x, y) ** 2).mean(), (0, 1))


def points(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


PROGRAMS = [forces, energy, kernel_sums, kernel_products, forces_by_einsum, vortices, nearest]


@pytest.mark.parametrize("function", [forces, pytest.param(kernel_products, marks=pytest.mark.slow)])
def test_results(function):
    check_kernels(with_gradients(function), *points((401, 3), (333, 3)), tolerance=1e-4)


def test_a_distance_has_the_same_bits_wherever_it_is_computed():
    def neighbours(x, y):
        distances = ((x[:, None] - y) ** 2).sum(-1)
        return distances.argmin(1), (distances == distances.min(0)).astype(np.float32) @ y

    check_kernels(neighbours, *points((401, 3), (333, 3)), tolerance=1e-5)


@pytest.mark.slow
def test_a_batch():
    check_kernels(
        zyxf.vmap(lambda x, y: (forces(x, y), energy(x, y))),
        *points((5, 201, 2), (5, 133, 2)),
        tolerance=1e-4,
    )


@pytest.mark.parametrize("target", [CPU, H100], ids=["cpu", "gpu"])
@pytest.mark.parametrize("function", PROGRAMS)
def test_nothing_is_stored_for_each_pair(function, target):
    plan = plan_of(with_gradients(function), *points((9001, 3), (8003, 3)), target=target)
    assert max(slot.nbytes for slot in plan.slots) < 9001 * 8003 // 10


@pytest.mark.parametrize("target", [CPU, H100], ids=["cpu", "gpu"])
def test_the_coordinates_of_a_force_share_one_kernel(target):
    kernels = plan_of(forces, *points((9001, 3), (8003, 3)), target=target).kernels
    assert sum("rsqrt" in kernel.source for kernel in kernels) == 1


def test_a_cross_entropys_gradient_is_not_taken_for_pairs():
    def loss(logits, labels):
        return -jnp.take_along_axis(zyxf.nn.log_softmax(logits), labels[:, None], 1).mean()

    arguments = zyxf.ShapeDtypeStruct((2048, 5000), np.float32), zyxf.ShapeDtypeStruct((2048,), np.int32)
    assert not any("column_reduce" in kernel.name for kernel in plan_of(zyxf.grad(loss), *arguments).kernels)


@pytest.mark.slow
def test_axes_of_one_and_several_short_axes():
    def sums(x, y):
        offsets = x[:, None] - y
        outer = offsets[..., None] * jnp.tanh(offsets[..., None, :2])
        return offsets[..., None].sum(-1), outer.sum(2), outer.sum((2, 3)), outer.sum(1), outer.max((0, 3))

    check_kernels(sums, *points((401, 3), (333, 3)), tolerance=1e-4)


def test_a_total_for_each_batch_element_stores_nothing_for_each_pair():
    plan = plan_of(zyxf.vmap(with_gradients(energy)), *points((20, 1001, 3), (20, 803, 3)))
    assert max(slot.nbytes for slot in plan.slots) < 20 * 1001 * 803 // 2


def test_a_product_of_matrices_of_logarithms_stays_one_kernel():
    def step(x, transitions):
        return zyxf.nn.logsumexp(x[:, :, None] + transitions, 1)

    assert len(plan_of(step, *points((4096, 64), (64, 64))).kernels) == 1

"""Small maps that share a launch, and maps that write the pieces of a joined array."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, SMALL_GPU, kernel_devices
from tests.lower.harness import check_kernels, plan_of
from tests.support import assert_close, sample
from zyxf import lax
from zyxf.graph.dims import named
from zyxf.lower.plan.steps import Copy, Launch, Repeat

TARGETS = pytest.mark.parametrize("target", [H100, SMALL_GPU, CPU], ids=["cuda", "opencl-gpu", "cpu"])
SHAPES = [(), (3,), (16, 16), (257,), (33, 70), (4099,), (300, 301)]


def f32(*shape):
    return zyxf.ShapeDtypeStruct(shape, np.float32)


def adam(params, means, squares, gradients, step):
    means = [0.9 * m + 0.1 * g for m, g in zip(means, gradients)]
    squares = [0.999 * v + 0.001 * g * g for v, g in zip(squares, gradients)]
    rate = 0.01 * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return [p - rate * m / (jnp.sqrt(v) + 1e-8) for p, m, v in zip(params, means, squares)], means, squares


def adam_state():
    return [[abs(sample(shape, seed=seed)) for shape in SHAPES] for seed in range(4)]


@pytest.mark.parametrize("donated", [(), range(60)], ids=["kept", "donated"])
def test_adam_over_arrays_of_many_sizes_takes_two_launches(donated):
    arrays = [f32(7 + 31 * n, 5 + n) for n in range(20)]
    plan = plan_of(adam, arrays, arrays, arrays, arrays, f32(), donated=donated)
    assert len(plan.steps) <= 2
    assert len(plan.results) == 60 - len(donated) and sum(plan.arenas) <= 1024


def test_bundled_results():
    def program(state, x):
        mixed = x.astype(jnp.bfloat16)[:7] * 2, x[::3] > 0, x[:12].reshape(3, 4).T, x[jnp.arange(9) ** 2]
        return adam(*state, 3.0), mixed

    assert any(name.startswith("horizontal") for name in check_kernels(program, adam_state(), sample((99,))))


def crossed(a, b, c):
    """Each result has the size of an input that another part reads."""
    return a * 2 + b[-1], b + a[:700], c - jnp.flip(b)[:50]


@pytest.mark.parametrize("program", ["adam", "crossed"])
def test_donated_results(program):
    function, args = {
        "adam": (lambda *state: adam(*state, 3.0), adam_state()),
        "crossed": (crossed, [sample((size,), seed=size) for size in (90000, 700, 50)]),
    }[program]
    expected = zyxf.tree.leaves(function(*zyxf.device_put(args)))
    for device in kernel_devices():
        results = zyxf.jit(function, device=device, donate_argnums=(0, 1, 2))(*zyxf.device_put(args, device))
        for actual, wanted in zip(zyxf.tree.leaves(results), expected, strict=True):
            assert_close(actual, wanted)


def descend(params, rates):
    def step(params, rate):
        return [p - rate * jnp.sin(p) for p in params], params[1] * 2

    # A sum over a whole array keeps the loop from becoming one kernel.
    return lax.scan(lambda params, rate: step(params, rate / params[-1].sum()), params, rates)


@TARGETS
def test_a_bundle_updates_carries_in_place(target):
    plan = plan_of(descend, [f32(*shape) for shape in SHAPES[1:]], f32(5), target=target)
    (body,) = next(step for step in plan.steps if isinstance(step, Repeat)).bodies
    assert not any(isinstance(step, Copy) for step in body)
    assert len(body) == 2 and body[-1].kernel.name.startswith("horizontal")


def test_bundles_in_scans():
    def program(params, rates, carries):
        return descend(params, rates), lax.scan(lambda c, _: (crossed(*c), None), carries, length=3)[0]

    carries = tuple(sample((size,), seed=size) for size in (9000, 700, 50))
    check_kernels(program, adam_state()[0], sample((5,)), carries)


@TARGETS
def test_a_map_does_not_join_one_that_reads_what_it_would_overwrite(target):
    plan = plan_of(lambda x: (x[:10] * 2, x + 1), f32(5000), target=target, donated=(0,))
    assert plan.results == (40,)


@TARGETS
def test_a_bundle_keeps_within_the_arguments_that_a_device_allows(target):
    kernels = plan_of(lambda *xs: [x + 1 for x in xs], *map(f32, range(1, 300)), target=target).kernels
    assert len(kernels) <= 6
    assert all(kernel.buffer_count <= target.max_buffers for kernel in kernels)


@TARGETS
def test_a_waiting_map_keeps_no_large_temporary_alive(target):
    def program(x, w):
        samples = []
        for n in range(8):
            x = x @ w
            samples.append(x[0, : 5 + n] + 1)
        return samples

    assert sum(plan_of(program, f32(512, 512), f32(512, 512), target=target).arenas) == 2 * 512 * 512 * 4


def test_a_map_of_symbolic_size_has_its_own_launch():
    plan = plan_of(lambda *xs: [x + 1 for x in xs], f32(3), f32(named("n")), f32(5))
    assert sorted(kernel.name.startswith("horizontal") for kernel in plan.kernels) == [False, True]


def test_effects_keep_their_order_among_bundles():
    seen = []

    def program(a, b):
        for _ in range(3):
            a, b = a + 1, b * 2
            zyxf.debug.callback(lambda a, b: seen.append((float(a[0]), float(b[0]))), a, b, ordered=True)
        return a

    zyxf.jit(program)(np.zeros(3, np.float32), np.ones(5, np.float32)).block_until_ready()
    assert seen == [(1, 2), (2, 4), (3, 8)]


def pieces(x, y, z):
    shared = jnp.tanh(x * y + z)
    return shared * x, shared * y, shared * z


def joined(x, y, z):
    parts = pieces(x, y, z)
    return jnp.concatenate(parts, -1) * 2, parts


@TARGETS
def test_a_map_writes_its_pieces_into_the_joined_array(target):
    x = f32(64, 256)
    assert [type(step) for step in plan_of(joined, x, x, x, target=target).steps] == [Launch]


@pytest.mark.parametrize("shape", [(48, 64), (131, 37)])
def test_joined_results(shape):
    def arranged(arrange):
        def program(*args):
            parts = pieces(*args)
            return arrange(*parts), parts

        return program

    programs = [
        joined,
        arranged(lambda *parts: jnp.concatenate(parts)),
        arranged(lambda *parts: jnp.stack(parts, 1)),
        arranged(lambda a, b, c: jnp.concatenate([a, jnp.flip(b, 0), c], 1)),
        arranged(lambda a, b, c: jnp.pad(a, ((0, 0), (5, shape[1] - 5)))),
    ]
    args = [[sample(shape, seed=3 * n + k) for k in range(3)] for n in range(len(programs))]
    check_kernels(lambda args: [program(*own) for program, own in zip(programs, args)], args)

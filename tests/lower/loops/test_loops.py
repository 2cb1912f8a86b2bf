"""Loops as single kernels and as steps of a plan, and what moves out of them."""

import dataclasses
import functools
from unittest import mock

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100
from tests.lower.harness import check_kernels, plan_of
from tests.support import check, sample
from zyxf import lax, nn
from zyxf.lower import pipeline
from zyxf.lower.loops import hoisting
from zyxf.lower.loops.groups import cores
from zyxf.lower.plan.steps import Branch, Copy, Launch, Nested, Repeat, RepeatWhile, walk_steps
from zyxf.lower.schedule import scheduler

TARGETS = pytest.mark.parametrize("target", [H100, CPU], ids=["cuda", "cpu"])


@pytest.fixture
def unmerged(monkeypatch, stepped_loops):
    """Plans as they would be if neither a CPU's sequences nor a GPU's groups ran whole loops."""
    monkeypatch.setattr(pipeline, "merge_small_steps", lambda plan, *others: plan)


def f32(*shape):
    return zyxf.ShapeDtypeStruct(shape, np.float32)


def pendulum(state, p, steps=20):
    def slope(s):
        return jnp.stack([s[1], -p[0] * jnp.sin(s[0]) - p[1] * s[1]])

    return lax.scan(lambda s, _: (s + 0.05 * slope(s + 0.025 * slope(s)), None), state, length=steps)[0]


def pendulums(states, p, steps=20):
    return zyxf.vmap(functools.partial(pendulum, steps=steps), (0, None))(states, p)


def pendulum_gradient(states, p):
    return zyxf.grad(lambda *args: (pendulums(*args) ** 2).sum(), (0, 1))(states, p)


def roots(states, p):
    def root(a):
        return lax.while_loop(
            lambda c: abs(c[0] ** 2 - a) > 1e-4 * a, lambda c: ((c[0] + a / c[0]) / 2, c[1] + 1), (a, 0)
        )

    return zyxf.vmap(root)(states[:, 0] ** 2 + 0.1)


def lanes_last(states, p):
    def step(s, t):
        s = s.at[0].add(0.1 * s[1]).at[1].multiply(lax.cond(t % 3 == 0, lambda: p[0], lambda: p[1]))
        return s, s[t % 2]

    return lax.scan(step, states.T, jnp.arange(9), reverse=True)


def substeps(states, p):
    def lane(s):
        def step(s, _):
            s = lax.fori_loop(0, 3, lambda i, s: jnp.array([[p[0], 1], [-1, p[1]]]) @ s * 0.5 + i, s)
            return lax.while_loop(lambda s: s[0] > 1, lambda s: s / 2, s), None

        return lax.scan(step, s, length=4)[0]

    return zyxf.vmap(lane)(states)


def narrow_carries(states, p):
    start = states.astype(jnp.bfloat16), states[:, 0] > 0, states.astype(np.int8)
    return lax.fori_loop(0, 300, lambda i, c: (c[0] + 1, ~c[1], c[2] + 3), start)


FUSED = [pendulums, roots, lanes_last, substeps, narrow_carries]


@TARGETS
@pytest.mark.parametrize("program", FUSED)
def test_independent_lanes_are_one_kernel(target, program):
    assert [type(step) for step in plan_of(program, f32(1000, 2), f32(2), target=target).steps] == [Launch]


@TARGETS
def test_the_gradient_of_a_shared_parameter_keeps_the_loops_in_kernels(target):
    steps = plan_of(pendulum_gradient, f32(1000, 2), f32(2), target=target).steps
    assert all(isinstance(step, Launch) for step in steps)
    assert len(steps) <= 6


@pytest.mark.parametrize("lanes", [2, 131])
def test_fused_loops(lanes):
    programs = [*FUSED, pendulum_gradient]
    check_kernels(
        lambda *args: [program(*args) for program in programs], sample((lanes, 2)), np.float32([0.9, 0.3])
    )


def test_the_number_of_steps_changes_only_a_bound():
    few, many = (plan_of(functools.partial(pendulums, steps=n), f32(64, 2), f32(2)) for n in (10, 10**5))
    assert len(few.kernels[0].source.splitlines()) == len(many.kernels[0].source.splitlines())


def test_a_body_whose_carries_alternate_is_fused_once(monkeypatch):
    def wave(u):
        return lax.fori_loop(0, 9, lambda _, s: (s[1], jnp.roll(s[1], (1, 1), (0, 1)) - s[0]), (u, u))

    monkeypatch.setattr(scheduler, "fuse", fuse := mock.Mock(wraps=scheduler.fuse))
    plan = plan_of(wave, f32(2048, 2048))
    assert sum(isinstance(step, Repeat) for step in plan.steps) == 2 and fuse.call_count == 2


def heat(u):
    return lax.scan(lambda u, _: (u + 0.2 * (jnp.roll(u, 1) + jnp.roll(u, -1) - 2 * u), u), u, length=7)


@pytest.mark.usefixtures("unmerged")
def test_lanes_that_read_their_neighbours_are_not_fused():
    assert any(isinstance(step, Repeat) for step in plan_of(heat, f32(1001)).steps)


@pytest.mark.parametrize("target, size, fused", [(CPU, 16, True), (CPU, 17, False), (H100, 64, True)])
@pytest.mark.usefixtures("unmerged")
def test_a_cpu_does_not_pick_among_many_registers(target, size, fused):
    def program(x):
        return lax.fori_loop(0, size, lambda i, x: x - x[:, i, None], x)

    steps = plan_of(program, f32(1000, size), target=target).steps
    assert any(isinstance(step, Repeat) for step in steps) != fused


@pytest.mark.slow
def test_loops_and_branches_as_steps(stepped_loops):
    def program(u, big):
        def swap(c, row):
            return (c[1], jnp.roll(c[0], 1) + row), (c[0], jnp.argsort(row), row)

        def halve(v):
            return lax.while_loop(lambda v: v.sum() > 20, lambda v: jnp.roll(v, 1) / 2, v)

        def either(i, a):
            return lax.cond(i % 2 == 0, lambda: a.at[i].set(halve(a[i] ** 2)), lambda: a)

        return {
            "heat": heat(u),
            "swap": lax.scan(swap, (u, u + 1), big, reverse=True),
            "nested": lax.scan(lambda c, row: heat(c + row), u, big),
            "batched while": zyxf.vmap(halve)(abs(big) * jnp.arange(5)[:, None]),
            "branch": lax.fori_loop(0, 5, either, big),
        }

    check_kernels(program, sample((301,)), sample((5, 301), seed=1))


def inside_loops(plan):
    return [
        step for loop in plan.steps if isinstance(loop, Nested) for step in walk_steps(sum(loop.bodies, ()))
    ]


@TARGETS
@pytest.mark.parametrize("variant", ["at", "unread", "dynamic", "branch", "gradient"])
@pytest.mark.usefixtures("unmerged")
def test_writing_one_row_of_a_large_carry_copies_nothing_at_each_step(target, variant):
    def write(a, i):
        if variant == "unread":
            return a.at[i].set(i * 1.0), None
        if variant == "dynamic":
            return lax.dynamic_update_slice(
                a, lax.dynamic_slice(a, (i - 1, 0), (1, a.shape[1])) + 1, (i, 0)
            ), a[i - 2, 0]
        update = lambda: a.at[i].set(jnp.sin(a[i - 1]))  # noqa: E731
        return (lax.cond(i > 3, update, lambda: a) if variant == "branch" else update()), None

    def program(a):
        return lax.scan(write, a, jnp.arange(1000))

    carry = f32(1024, 16384)
    plan = plan_of(
        zyxf.grad(lambda a: program(a)[0].sum()) if variant == "gradient" else program, carry, target=target
    )
    steps = inside_loops(plan)
    assert steps and not any(isinstance(step, Copy) and step.source.nbytes > 65536 for step in steps)
    # Nor does any kernel in the loop range over the whole carry.
    assert all(
        step.groups * step.kernel.group_size <= 2 * 16384 for step in steps if isinstance(step, Launch)
    )
    assert all(step.groups <= 4 for step in steps if isinstance(step, Launch) and not target.is_gpu)


def rnn_loss(weights, xs, joined=False):
    def step(h, x):
        wx, wh, bias = weights
        mixed = jnp.concatenate([x, h], -1) @ jnp.concatenate([wx, wh]) if joined else x @ wx + h @ wh
        return (h := jnp.tanh(mixed + bias)), h

    return (lax.scan(step, jnp.zeros((xs.shape[1], weights[1].shape[0])), xs)[1] ** 2).mean()


@TARGETS
@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.usefixtures("unmerged")
def test_an_rnn_keeps_only_its_recurrent_products_in_the_loop(target, joined):
    gradient = zyxf.grad(functools.partial(rnn_loss, joined=joined), (0, 1))
    plan = plan_of(gradient, (f32(96, 128), f32(128, 128), f32(128)), f32(50, 32, 96), target=target)
    names = [step.kernel.name for step in inside_loops(plan) if isinstance(step, Launch)]
    assert sum(name.startswith("matmul") for name in names) == 2
    assert not any(isinstance(step, RepeatWhile | Branch) for step in walk_steps(plan.steps))


@pytest.mark.slow
def test_moved_work_gives_the_same_results():
    def one_sequence(weights, table, tokens):
        def step(h, token):
            h = nn.sigmoid(
                weights[0].T @ table[token] + h @ weights[1] + table[0, 0] * table[token + 1].sum()
            )
            return h, weights[0] @ h

        return (lax.scan(step, weights[2], tokens)[1] ** 2).mean()

    def program(weights, xs, table, tokens):
        both = [
            zyxf.value_and_grad(functools.partial(rnn_loss, joined=j), (0, 1))(weights, xs)
            for j in (False, True)
        ]
        return both, zyxf.value_and_grad(one_sequence, (0, 1))(weights, table, tokens)

    weights = sample((70, 80)) / 8, sample((80, 80), seed=1) / 8, sample((80,))
    check_kernels(program, weights, sample((6, 5, 70)), sample((11, 70)), sample((9,), np.uint8))


def lstm_gradient(fw, weights, xs):
    def loss(wx, wh, bias):
        def cell(state, x):
            admit, keep, candidate, emit = fw.numpy.split(x @ wx + bias + state[0] @ wh, 4, -1)
            memory = fw.nn.sigmoid(keep) * state[1] + fw.nn.sigmoid(admit) * fw.numpy.tanh(candidate)
            hidden = fw.nn.sigmoid(emit) * fw.numpy.tanh(memory)
            return (hidden, memory), hidden

        return ((fw.lax.scan(cell, (fw.numpy.zeros_like(xs[0]),) * 2, xs)[1] - xs) ** 2).mean()

    return fw.value_and_grad(loss, (0, 1, 2))(*weights)


@pytest.mark.parametrize("target, stacks", [(H100, 11), (CPU, 12)], ids=["cuda", "cpu"])
@pytest.mark.usefixtures("unmerged")
def test_an_lstm_stacks_little_and_launches_twice_a_step(target, stacks, monkeypatch):
    monkeypatch.setattr(cores, "_LEAST_WORK", 2**60)
    weights, xs = (f32(128, 512), f32(128, 512), f32(512)), f32(64, 16, 128)
    # At the highest precision a GPU splits the weights' gradients, and their partial sums are no stacks.
    with zyxf.default_matmul_precision("default"):
        plan = plan_of(functools.partial(lstm_gradient, zyxf), weights, xs, target=target)
    bodies = [step.bodies[0] for step in plan.steps if isinstance(step, Repeat)]
    assert [list(map(type, body)) for body in bodies] == [[Launch, Launch]] * 2
    assert sum(plan.arenas) <= (stacks + 0.25) * 64 * 16 * 128 * 4


@pytest.mark.parametrize("width", [64, 67])
@pytest.mark.slow
def test_an_lstm_has_the_gradient_that_jax_gives(width):
    weights = sample((width, 4 * width)) / 8, sample((width, 4 * width), seed=1) / 8, sample((4 * width,))
    check(lstm_gradient, weights, sample((5, 9, width)))
    check_kernels(functools.partial(lstm_gradient, zyxf), weights, sample((5, 9, width)))


def chained(gain, start, xs):
    def first(c, x):
        y = jnp.roll(c, 1) + x
        return y, (y, y * gain + x, y * y)

    last, stacks = lax.scan(first, start, xs)
    second = lax.scan(
        lambda c, r: (jnp.roll(c, 1) * r[0] + r[1] - r[2] * r[3], c), last, (*stacks, xs), reverse=True
    )
    return second, lax.scan(lambda c, y: (c + y, None), last[0], last)[0]


def test_a_scan_recomputes_cheap_rows_unless_stacking_rounds_their_operands():
    def stacks(dtype):
        row, xs = (zyxf.ShapeDtypeStruct(shape, dtype) for shape in [(4096,), (64, 4096)])
        return sum(plan_of(chained, row, row, xs).arenas) // (64 * 4096 * np.dtype(dtype).itemsize)

    assert (stacks(np.float32), stacks(np.float16)) == (1, 3)
    check_kernels(chained, sample((301,)), sample((301,), seed=1), sample((4, 301)) / 2)


def test_a_loop_that_bounds_memory_still_does():
    def batches(w1, w2, xs):
        def add_gradient(total, x):
            return total + zyxf.grad(lambda w1: (jnp.tanh(x @ w1) @ w2).sum())(w1), None

        return lax.scan(add_gradient, jnp.zeros_like(w1), xs)[0]

    assert sum(plan_of(batches, f32(64, 4096), f32(4096, 64), f32(1000, 256, 64)).arenas) < 2**25


CANCELLING = {
    "less a baseline": lambda row: abs(row).sum() - 4000,
    "of both signs": lambda row: row.sum(),
    "of two sums": lambda row: (row[::2].sum() + row[1::2].sum()) / 2,
    "of two totals of one sign": lambda row: abs(row[::2]).mean() - abs(row[1::2]).mean(),
    "of a dot product": lambda row: row @ (row * 0 + 1),
    "of two products": lambda row: (row[:2, None] @ row[None, :2] - row[2:, None] @ row[None, 2:]).sum(),
}


@pytest.mark.slow
@pytest.mark.parametrize("has_room", [True, False])
def test_a_total_keeps_the_small_difference_of_large_terms(has_room, monkeypatch):
    if not has_room:
        monkeypatch.setattr(hoisting, "_STACKED_BYTES", 0)

    def program(start):
        def step(carry, _):
            row, totals = carry
            return (row[::-1], {name: totals[name] + term(row) for name, term in CANCELLING.items()}), None

        return lax.scan(step, (start, dict.fromkeys(CANCELLING, 0.0)), length=10001)[0][1]

    check_kernels(program, np.float32([1000.25, -1000, 1000.25, -1000]), tolerance=0)


def test_a_total_of_scatters_keeps_what_is_small_beside_it():
    def counts(weights):
        def step(total, row):
            return total + jnp.zeros(3).at[jnp.zeros(len(row), int)].add(row)[:2], None

        return lax.scan(step, jnp.zeros(2), weights)[:1]

    check_kernels(counts, np.float32([[2**24, 0, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1]]), tolerance=0)


def test_a_gradient_keeps_its_small_difference_from_a_baseline():
    def slope(rows, scale):
        def loss(scale):
            return lax.scan(lambda total, x: (total + ((scale * x).sum() - 4000 * scale), None), 0.0, rows)[0]

        return (zyxf.grad(loss)(scale),)

    check_kernels(slope, np.full((10001, 4), 1000.25, np.float32), np.float32(1), tolerance=0)


def summed_over_lanes(term, states, steps=20):
    def step(carry, _):
        states = carry[0] + 0.1 * jnp.sin(carry[0])
        return (states, carry[1] + term(states)), None

    return lax.scan(step, (states, 0.0), length=steps)[0]


@TARGETS
@pytest.mark.usefixtures("unmerged")
def test_a_total_over_lanes_leaves_them_independent(target):
    def is_fused(term, steps, has_float64=False):
        device = dataclasses.replace(target, has_float64=has_float64)
        plan = plan_of(functools.partial(summed_over_lanes, term, steps=steps), f32(1000), target=device)
        return not any(isinstance(step, Repeat) for step in plan.steps)

    assert is_fused(lambda x: x.sum() - x.size, 1000)
    # Too many steps to stack, which only wider totals, or terms of one sign, can do without.
    assert is_fused(lambda x: x.sum() - x.size, 10**6, has_float64=True)
    assert not is_fused(lambda x: x.sum() - x.size, 10**6)
    assert is_fused(lambda x: (x**2).sum() + jnp.where(x > 0, abs(x), 0).sum(), 10**6)
    # Unscaled, a float32 total could overflow.
    assert is_fused(lambda x: (x**2).mean(), 10**6, has_float64=True)


def test_a_wide_total_of_narrow_terms_neither_overflows_nor_rounds():
    def program(halves, ones):
        def add(totals, rows):
            terms = rows[0].sum(), rows[0].T @ rows[0], rows[1].sum() * 3
            return [total + term.astype(np.float32) for total, term in zip(totals, terms)], None

        return lax.scan(add, [0.0, jnp.zeros((8, 8)), 0.0], (halves, ones))[0]

    check_kernels(
        program, np.full((257, 8, 8), 40, np.float16), np.ones((257, 16), jnp.bfloat16), tolerance=0
    )


def test_a_long_branch_is_not_run_where_it_is_not_taken():
    def program(x):
        def step(i, x):
            return lax.cond(
                i % 1000 == 0, lambda: lax.fori_loop(0, 5000, lambda _, y: jnp.sin(y), x), lambda: x + 1
            )

        return lax.fori_loop(0, 2000, step, x)

    assert any(isinstance(step, Branch) for step in walk_steps(plan_of(program, f32(64)).steps))


@pytest.mark.parametrize(
    "wrap", [zyxf.checkpoint, lambda step: lambda s, p: lax.fori_loop(0, 3, lambda _, s: step(s, p), s)]
)
@pytest.mark.slow
def test_gradients_of_checkpoints_and_substeps_stay_in_kernels(wrap):
    step = wrap(lambda s, p: s + 0.05 * jnp.stack([s[1], -p[0] * jnp.sin(s[0]) - p[1] * s[1]]))

    def loss(states, p):
        return (
            zyxf.vmap(lambda s: lax.scan(lambda s, _: (step(s, p), None), s, length=20)[0])(states) ** 2
        ).sum()

    assert all(isinstance(s, Launch) for s in plan_of(zyxf.grad(loss, (0, 1)), f32(1000, 2), f32(2)).steps)
    check_kernels(zyxf.grad(loss, (0, 1)), sample((19, 2)), np.float32([0.9, 0.3]))


@pytest.mark.parametrize("target", [CPU, H100], ids=["cpu", "cuda"])
def test_a_loop_whose_results_are_all_empty_has_no_kernel(target):
    def doubled(x):
        return lax.fori_loop(0, 3, lambda _, y: y * 2, x)

    assert not plan_of(doubled, np.ones(0, np.float32), target=target).kernels


@pytest.mark.slow
@pytest.mark.parametrize("shares_index", [False, True])
@pytest.mark.parametrize("method", ["set", "add", "max"])
def test_a_batched_while_loop_updates_a_large_carry_in_place(method, shares_index, unmerged):
    def fill(start, stop, x):
        def step(carry):
            return carry[0] + 1, getattr(carry[1].at[3 * carry[0] if start.ndim else 7], method)(
                carry[0] * 1.5
            )

        return lax.while_loop(lambda carry: carry[0] < stop, step, (start.sum(), x))

    starts, x = np.zeros((3,) if shares_index else (3, 1), np.int32), sample((3, 3000))
    args = starts, np.array([0, 4, 1002], np.int32), x
    check_kernels(zyxf.vmap(fill), *args)
    if method == "set" or not shares_index:
        steps = walk_steps(plan_of(zyxf.vmap(fill), *args).steps)
        (loop,) = [step for step in steps if isinstance(step, RepeatWhile)]
        work = [step.groups * step.kernel.group_size for step in loop.bodies[1] if isinstance(step, Launch)]
        assert max(work) < 1000


UPDATES = {
    "one side": lambda i, x, v: lax.cond(i % 2 == 0, lambda: (x.at[i].set(v), v), lambda: (x, v + 1)),
    "two of three": lambda i, x, v: lax.switch(
        i % 3, [lambda: (x.at[i].add(v), x[0]), lambda: (x, v), lambda: (x.at[-i].add(2 * v), v)]
    ),
    "passed twice": lambda i, x, v: (lax.cond(i > 0, x, lambda x: x.at[i].set(v), x, lambda x: x), v),
    "a slice": lambda i, x, v: lax.cond(
        i < 2, lambda: (x, v), lambda: (lax.dynamic_update_slice(x, v[None, :9], (i, i)), v)
    ),
    "beside a loop": lambda i, x, v: lax.cond(
        i > 1,
        lambda: (x.at[i].max(v), lax.while_loop(lambda v: v[0] < i, lambda v: v + 1, v)),
        lambda: (x, v),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", UPDATES)
def test_a_branch_updates_a_large_carry_in_place(name, unmerged):
    def fill(x, v):
        # The sum keeps the loop from becoming one kernel.
        return lax.fori_loop(0, 6, lambda i, s: UPDATES[name](i, s[0], s[1] + s[1].mean()), (x, v))

    args = sample((1100, 1000)), sample(1000)
    check_kernels(fill, *args)
    (loop,) = [step for step in plan_of(fill, *args, target=H100).steps if isinstance(step, Repeat)]
    steps = list(walk_steps([loop]))
    assert not [step for step in steps if isinstance(step, Copy) and step.source.nbytes > 10**5]
    assert max(step.groups * step.kernel.group_size for step in steps if isinstance(step, Launch)) < 10**4


def test_branches_that_update_in_different_ways_keep_their_results():
    def f(i, x, y):
        first = lax.cond(i > 0, lambda: x.at[i].set(1), lambda: x.at[i].add(1))
        return first, lax.cond(i > 0, lambda: (x.at[i].set(1), y), lambda: (y, y.at[i].set(2)))

    for i in (0, 3):
        check_kernels(f, np.int32(i), sample((1100, 1000)), sample((1100, 1000), seed=1))

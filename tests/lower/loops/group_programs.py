"""Loops whose bodies are too large for one work-item. Each is a function with its arguments."""

import functools

import numpy as np

import zyxf
import zyxf.numpy as jnp
import zyxf.scipy.linalg
from zyxf import lax, nn, random

PROGRAMS = {}


def program(make):
    PROGRAMS[make.__name__] = make
    return make


def normal(*shape, scale=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32) * np.float32(scale)


def integers(*shape, below):
    return np.random.default_rng(shape).integers(below, size=shape, dtype=np.int32)


def dot(x, y):
    return jnp.matmul(x, y, precision="highest")


@program
def leapfrog_chains(chains=3, rows=150, features=7):
    def sample(starts, x, keys):
        def energy(w):
            return nn.softplus(dot(x, w)).sum() + dot(w, w) / 2

        def leap(_, state):
            w, momentum = state
            momentum = momentum - 0.01 * zyxf.grad(energy)(w)
            return w + 0.01 * momentum, momentum

        def draw(w, key):
            w, _ = lax.fori_loop(0, 3, leap, (w, random.normal(key, w.shape)))
            return w, (w, energy(w))

        return zyxf.vmap(lambda w, key: lax.scan(draw, w, random.split(key, 4)))(starts, keys)

    return (
        sample,
        normal(chains, features, scale=0.1),
        normal(rows, features),
        random.split(random.key(0), chains),
    )


@program
def hidden_markov_gradient(sequences=6, states=16):
    def loss(transitions, emissions, observed):
        def step(forward, symbol):
            forward = nn.logsumexp(forward[:, None] + transitions, 0) + emissions[:, symbol]
            return forward - nn.logsumexp(forward), nn.logsumexp(forward)

        return zyxf.vmap(lambda symbols: lax.scan(step, jnp.zeros(states), symbols)[1])(observed).sum()

    observed = integers(sequences, 9, below=5)
    return zyxf.value_and_grad(loss, (0, 1)), normal(states, states), normal(states, 5), observed


@program
def recurrent_gradient(batch=10, width=70):
    def loss(w, h, xs):
        return lax.scan(lambda h, x: (jnp.tanh(dot(h, w) + x),) * 2, h, xs)[1].sum()

    return (
        zyxf.grad(loss, (0, 1)),
        normal(width, width, scale=0.1),
        normal(batch, width),
        normal(7, batch, width),
    )


@program
def lanes_that_stop_apart(lanes=10, size=70):
    def solve(a, x, limit):
        def step(state):
            x, count = state
            return jnp.tanh(dot(a, x)) + 0.1 * x.sum() / size, count + 1

        return lax.while_loop(lambda state: state[1] < limit, step, (x, 0))

    arguments = normal(size, size, scale=0.1), normal(lanes, size), integers(lanes, below=7)
    return zyxf.vmap(solve, (None, 0, 0)), *arguments


@program
def inner_loops_with_records(lanes=4, size=70):
    def chain(x, limits):
        def outer(state, limit):
            def inner(state):
                x, record, count = state
                record = lax.cond(count % 2 == 0, lambda: record.at[count].set(x), lambda: record)
                return x * 0.9 + record[count // 2] * jnp.mean(x * x), record, count + 1

            x, record, count = lax.while_loop(lambda state: state[2] < limit, inner, (*state, 0))
            return (x, record), count

        return lax.scan(outer, (x, jnp.zeros((6, size))), limits)

    return zyxf.vmap(chain), normal(lanes, size, scale=0.5), integers(lanes, 3, below=7)


@program
def fill_by_index(size=300):
    return lambda x: lax.fori_loop(1, size, lambda i, x: x.at[i].set(0.9 * x[i - 1] + x[i]), x), normal(size)


@program
def carry_too_large_for_the_chip():
    def fill(x, y):
        def step(i, state):
            x, y = state
            return x.at[i].add(y + x[i - 1]), jnp.roll(y, 1) * 0.5

        return lax.fori_loop(1, 20, step, (x, y))

    return fill, normal(200, 130), normal(130)


@program
def swapped_and_shifted_carries():
    def step(state, x):
        a, b, c, s, t = state
        return (b, a + x * t, jnp.flip(c) + a.max(), t, s + b.sum() / 100), (a, s)

    return (
        lambda *xs: lax.scan(step, (*xs[:3], 1.0, 2.0), xs[3], reverse=True),
        *normal(3, 131),
        normal(5, 131),
    )


@program
def branches_with_loops():
    def step(state, x):
        def settle(v, w):
            return lax.while_loop(lambda v: jnp.abs(v).sum() > 5, lambda v: v * 0.5, v), w

        branches = [settle, lambda v, w: (w, v), lambda v, w: (v + w.mean(), w.at[3].set(v[0]))]
        return lax.switch(x, branches, *state), state[0].sum()

    return lambda v, w, xs: lax.scan(step, (v, w), xs), *normal(2, 140), np.int32([2, 1, 0, 2, 0, 1])


@program
def resampling_filter(particles=100):
    def step(x, inputs):
        y, u = inputs
        weights = nn.softmax(-((x - y) ** 2))
        places = (jnp.cumsum(weights) < ((jnp.arange(particles) + u) / particles)[:, None]).sum(1)
        counts = jnp.zeros(particles, "int32").at[places].add(1)
        return jnp.sort(x[places]) * 0.9 + jnp.arange(particles) / 100, (counts, jnp.argmax(weights))

    return lambda x, ys: lax.scan(step, x, (ys, jnp.full(3, 0.37))), normal(particles), normal(3)


@program
def kalman_filters(lanes=3, states=12):
    def run(a, h, ys):
        def step(state, y):
            mean, cov = dot(a, state[0]), dot(dot(a, state[1]), a.T) + jnp.eye(states)
            gain = jnp.linalg.solve(dot(dot(h, cov), h.T) + jnp.eye(3), dot(h, cov)).T
            mean = mean + dot(gain, y - dot(h, mean))
            return (mean, cov - dot(dot(gain, h), cov)), mean

        return lax.scan(step, (jnp.zeros(states), jnp.eye(states)), ys)

    arguments = normal(lanes, states, states, scale=0.2), normal(3, states), normal(lanes, 4, 3)
    return zyxf.vmap(run, (0, None, 0)), *arguments


@program
def lanes_that_need_each_other():
    def step(x, _):
        return jnp.tanh(x - x.mean(0) + x.max(1, keepdims=True)), None

    return lambda x: lax.scan(step, x, length=4)[0], normal(9, 70)


@program
def lanes_along_the_last_axis():
    def step(x, w):
        return jnp.tanh(dot(w, x).reshape(-1) * 0.5).reshape(x.shape) + jnp.arange(6), x.sum(0)

    return lambda x, ws: lax.scan(step, x, ws), normal(70, 6), normal(3, 70, 70, scale=0.1)


def conjugate_gradients(size=512):
    def solve(a, b):
        def step(state):
            x, r, p, norm, count = state
            product = dot(a, p)
            length = norm / dot(p, product)
            r = r - length * product
            return x + length * p, r, r + dot(r, r) / norm * p, dot(r, r), count + 1

        return lax.while_loop(lambda state: state[4] < 9, step, (0 * b, b, b, dot(b, b), 0))

    noise = normal(size, size, scale=0.2 / size**0.5)
    return solve, noise + noise.T + np.eye(size, dtype=np.float32), normal(size)


def lanes_that_vote(lanes=48, width=96):
    """As Equinox batches a while loop: all go on while any lane does."""

    def run(w, x, limits):
        def step(state):
            x, count, peak = state
            new = jnp.tanh(dot(jnp.tanh(dot(jnp.tanh(dot(x, w)), w)), w.T)) + 0.1 * (x - x.mean(0))
            return jnp.where((count < limits)[:, None], new, x), count + 1, jnp.maximum(peak, new.max())

        return lax.while_loop(lambda state: (state[1] < limits).any(), step, (x, 0, 0.0))

    return run, normal(width, width, scale=0.1), normal(lanes, width), integers(lanes, below=6)


@program
def long_sums():
    def step(x, _):
        return x * 0.5 + jnp.stack([(x * x).mean(), x.max(), (x > 0).sum() / 1000]).sum() / 10, (x > 3).any()

    return lambda x: lax.scan(step, x, length=3), normal(1499)


@program
def large_factorisations(lanes=2, size=14):
    def step(matrix, x):
        factor = jnp.linalg.cholesky(dot(matrix, matrix.T) + jnp.eye(size))
        solved = zyxf.scipy.linalg.solve_triangular(factor, x, lower=True)
        return 0.5 * factor + 0.1 * solved[:, None], solved

    return (
        zyxf.vmap(lambda *xs: lax.scan(step, *xs)),
        normal(lanes, size, size, scale=0.3),
        normal(lanes, 3, size),
    )


@program
def narrow_and_wide_dtypes():
    def step(state, row):
        x, counts, flags = state
        x = (x + row * x.max()).astype("bfloat16") * 0.25
        return (x, counts + (counts > 2).sum(dtype="int8"), flags ^ (flags | (row > 2)).all()), x.min()

    def run(x, counts, rows):
        return lax.scan(step, (x.astype("bfloat16"), counts.astype("int8"), x > 0), rows.astype("bfloat16"))

    return (
        zyxf.vmap(run),
        integers(2, 140, below=4),
        integers(2, 140, below=5),
        integers(2, 1, 140, below=4).repeat(2, 1),
    )


def whole_numbers(*shape, dtype=np.float32):
    """TF32 holds these and their products exactly."""
    return integers(*shape, below=5).astype(dtype)


def rounded_products(lanes, width, hidden, dtype=np.float32):
    def run(x, first, second):
        def step(_, x):
            product = functools.partial(jnp.matmul, precision="default", preferred_element_type=np.float32)
            return (product((product(x, first) % 7).astype(dtype), second) % 5).astype(dtype)

        return lax.fori_loop(0, 40, step, x)

    shapes = (lanes, width), (width, hidden), (hidden, width)
    return run, *(whole_numbers(*shape, dtype=dtype) for shape in shapes)


def products_of_each_lane(lanes=5, side=27):
    def run(x):
        return lax.fori_loop(0, 40, lambda _, x: jnp.matmul(x, x.T + 1, precision="default") % 5, x)

    return zyxf.vmap(run), whole_numbers(lanes, side, side)


def gated_recurrence(lanes=24, width=128, precision="highest"):
    """Its weights are too many for one group."""

    def loss(weights, xs):
        def step(state, x):
            hidden, memory = state
            admit, keep, new, emit = jnp.split(x + jnp.matmul(hidden, weights, precision=precision), 4, -1)
            memory = nn.sigmoid(keep) * memory + nn.sigmoid(admit) * jnp.tanh(new)
            hidden = nn.sigmoid(emit) * jnp.tanh(memory)
            return (hidden, memory), hidden

        return (lax.scan(step, (jnp.zeros((lanes, width)),) * 2, xs)[1] ** 2).sum()

    return (
        zyxf.value_and_grad(loss),
        normal(width, 4 * width, scale=width**-0.5),
        normal(60, lanes, 4 * width),
    )


def crews_that_stop_apart(lanes=12, width=512):
    def run(x, limit, matrix):
        def step(state):
            return state[0] + 1, jnp.matmul(state[1], matrix, precision="default") % 7

        return lax.while_loop(lambda state: state[0] < limit, step, (0, x))

    return (
        zyxf.vmap(run, (0, 0, None)),
        whole_numbers(lanes, width),
        9 * integers(lanes, below=5),
        whole_numbers(width, width),
    )

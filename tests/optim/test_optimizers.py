"""Optimisers against their published formulas, written in NumPy."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, sample
from zyxf import lax, optim, tree

START = sample((2, 3))
GRADIENTS = sample((5, 2, 3), seed=1)


def run(optimizer: optim.GradientTransformation, params: optim.Params, gradients: list[optim.Updates]):
    params = zyxf.device_put(params)
    state: optim.OptState = optimizer.init(params)
    for gradient in gradients:
        updates, state = optimizer.update(zyxf.device_put(gradient), state, params)
        params = optim.apply_updates(params, updates)
    return params, state


def descent(rate, momentum=0.0, nesterov=False):
    p, velocity = START.astype(float), 0
    for g in GRADIENTS:
        velocity = g + momentum * velocity
        p = p - rate * (g + momentum * velocity if nesterov else velocity)
    return p


def adam(rates, b1=0.9, b2=0.999, eps=1e-8, eps_root=0.0, decay=0.0, nesterov=False):
    p, m, v = START.astype(float), 0, 0
    for t, (g, rate) in enumerate(zip(GRADIENTS, np.broadcast_to(rates, 5)), 1):
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
        mean = b1 * m / (1 - b1 ** (t + 1)) + (1 - b1) * g / (1 - b1**t) if nesterov else m / (1 - b1**t)
        p = p - rate * (mean / (np.sqrt(v / (1 - b2**t) + eps_root) + eps) + decay * p)
    return p


def rmsprop(rate, decay=0.9, eps=1e-8, v=0.0, inside=True, centred=False, momentum=0.0, unbiased=False):
    p, m, velocity = START.astype(float), 0, 0
    for t, g in enumerate(GRADIENTS, 1):
        m, v = decay * m + (1 - decay) * g, decay * v + (1 - decay) * g * g
        weight = 1 - decay**t if unbiased else 1
        square = v / weight - centred * (m / weight) ** 2
        velocity = momentum * velocity + rate * g / (
            np.sqrt(square + eps) if inside else np.sqrt(square) + eps
        )
        p = p - velocity
    return p


FALLING: optim.Schedule = optim.linear_schedule(0.1, 0.02, 4)
CASES = {
    "sgd": (optim.sgd(0.1), descent(0.1)),
    "momentum": (optim.sgd(0.1, 0.9), descent(0.1, 0.9)),
    "nesterov": (optim.sgd(0.1, 0.9, True, jnp.float32), descent(0.1, 0.9, True)),
    "adam": (optim.adam(0.1), adam(0.1)),
    "nadam": (
        optim.adam(0.1, 0.8, 0.9, 0.1, 0.2, nesterov=True),
        adam(0.1, 0.8, 0.9, 0.1, 0.2, nesterov=True),
    ),
    "scheduled": (optim.adam(FALLING, mu_dtype=jnp.float32), adam([0.1, 0.08, 0.06, 0.04, 0.02])),
    "adamw": (optim.adamw(0.1), adam(0.1, decay=1e-4)),
    "scheduled decay": (optim.adamw(0.1, weight_decay=optim.constant_schedule(0.3)), adam(0.1, decay=0.3)),
    "rmsprop": (optim.rmsprop(0.1), rmsprop(0.1)),
    "centred": (
        optim.rmsprop(0.1, 0.8, 0.01, 0.5, False, True, 0.7, bias_correction=True),
        rmsprop(0.1, 0.8, 0.01, 0.5, False, True, 0.7, True),
    ),
    "by parts": (
        optim.chain(
            optim.scale_by_adam(), optim.add_decayed_weights(0.3), optim.identity(), optim.scale(-0.1)
        ),
        adam(0.1, decay=0.3),
    ),
    "rates": (
        optim.chain(
            optim.trace(0.9),
            optim.scale_by_learning_rate(),
            optim.scale_by_learning_rate(0.5, flip_sign=False),
            optim.scale_by_schedule(lambda step: jnp.float32(-0.2)),
        ),
        descent(0.1, 0.9),
    ),
    "clip": (optim.clip(0.5), START + np.clip(GRADIENTS, -0.5, 0.5).sum(0)),
    "clip norm": (
        optim.clip_by_global_norm(2.0),
        START + sum(g * min(1, 2 / np.linalg.norm(g)) for g in GRADIENTS),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_five_steps_follow_the_formula(name, host):
    optimizer, expected = CASES[name]
    assert_close(run(optimizer, START, GRADIENTS)[0], expected.astype(np.float32))


@pytest.mark.parametrize("name", CASES)
def test_types_do_not_change_from_step_to_step(name, host):
    optimizer = CASES[name][0]
    params = {"narrow": jnp.ones(2, jnp.bfloat16), "plain": jnp.ones(2), "weak": 1.0, "absent": None}
    first = optimizer.init(params)
    for gradients in (params, tree.map(jnp.float32, params)):
        updates, second = optimizer.update(gradients, first, params)
        assert tree.map(zyxf.typeof, second) == tree.map(zyxf.typeof, first)
        assert optim.apply_updates(params, updates)["narrow"].dtype == jnp.bfloat16


def test_the_state_is_a_carry_in_kernels():
    optimizer = optim.chain(optim.clip_by_global_norm(100.0), optim.adamw(FALLING, weight_decay=0.3))

    def step(carry, gradient):
        params, state = carry
        updates, state = optimizer.update([gradient, gradient.astype(jnp.bfloat16)], state, params)
        return (optim.apply_updates(params, updates), state), None

    params = [jnp.asarray(START), jnp.asarray(START, jnp.bfloat16)]
    (plain, narrow), _ = zyxf.jit(lambda p: lax.scan(step, (p, optimizer.init(p)), GRADIENTS)[0])(params)
    expected = adam([0.1, 0.08, 0.06, 0.04, 0.02], decay=0.3)
    assert_close(plain, expected.astype(np.float32))
    assert_close(narrow, expected.astype(jnp.bfloat16))


def test_each_part_gets_its_own_transformation(host):
    params, gradients = {"a": START, "b": [START]}, [{"a": g, "b": [g]} for g in GRADIENTS]

    def check(optimizer, a, b):
        result, state = run(optimizer, params, gradients)
        assert_close(result["a"], a.astype(np.float32))
        assert_close(result["b"][0], b.astype(np.float32))
        return state

    mask = {"a": True, "b": False}
    check(optim.adamw(0.1, weight_decay=0.3, mask=mask), adam(0.1, decay=0.3), adam(0.1))
    check(optim.masked(optim.sgd(0.1), lambda params: mask), descent(0.1), descent(-1))
    state = check(optim.selective_transform(optim.adamw(0.1), freeze_mask=mask), START, adam(0.1, decay=1e-4))
    assert len(tree.leaves(state)) == 3, "a count and two averages, and nothing for what is frozen"
    parts = {"fast": optim.sgd(0.5), "still": optim.set_to_zero()}
    check(optim.partition(parts, {"a": "still", "b": "fast"}), START, descent(0.5))
    assert optim.multi_transform is optim.partition


def test_norms_span_the_tree_and_do_not_overflow_in_16_bits(host):
    assert_close(optim.global_norm([jnp.array([3.0]), {"z": jnp.array([4j])}]), np.float32(5))
    assert optim.global_norm({}) == 0
    large, clipper = (
        [jnp.full(2, 30000, jnp.float16), jnp.full(2, 30000, jnp.float16)],
        optim.clip_by_global_norm(1),
    )
    assert_close(optim.global_norm(large), np.float16(60000))
    assert_close(clipper.update(large, optim.EmptyState())[0][0], np.full(2, 0.5, np.float16))
    assert_close(clipper.update(jnp.zeros(2), optim.EmptyState())[0], np.zeros(2, np.float32))


def test_adam_takes_a_finite_step_on_small_float16_gradients(host):
    params, _ = run(optim.adam(0.1), np.zeros(2, np.float16), [np.array([1e-4, 0], np.float16)])
    assert_close(params, np.array([-0.1, 0], np.float16))


def test_the_count_does_not_wrap_around(host):
    optimizer = optim.scale_by_schedule(FALLING)
    last = optimizer.init(1.0)._replace(count=jnp.int32(2**31 - 1))
    assert optimizer.update(1.0, last)[1].count == 2**31 - 1


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: optim.sgd(0.1, nesterov=True), ValueError, "without momentum"),
        (lambda: optim.chain(optim.adam), TypeError, "needs `init` and `update`"),
        (lambda: optim.adam(0.1).update(1.0, ()), ValueError, "2 transformations, but 0 states"),
        (
            lambda: optim.adamw(0.1).update(1.0, optim.adamw(0.1).init(1.0)),
            ValueError,
            "needs the parameters",
        ),
        (lambda: optim.masked(optim.sgd(0.1), [True]).init({"a": 1.0}), ValueError, "The mask must have"),
        (lambda: optim.partition({"a": optim.sgd(0.1)}, "b").init(1.0), ValueError, r"\['b'\] are not among"),
    ],
)
def test_mistakes_are_explained(mistake, error, message, host):
    with pytest.raises(error, match=message):
        mistake()


def test_gradients_whose_squares_overflow_are_clipped():
    clip, gradients = zyxf.optim.clip_by_global_norm(1.0), [np.float32([3e19]), np.float32([4e19])]
    clipped, _ = clip.update(gradients, clip.init(gradients))
    np.testing.assert_allclose(clipped, [[0.6], [0.8]], rtol=1e-6)

"""Losses against their formulas in JAX; gradient accumulation; and moving averages."""

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, sample
from zyxf import optim

X, Y = sample((2, 3, 4))
CHANCES = np.exp(Y) / np.exp(Y).sum(-1, keepdims=True)
pytestmark = pytest.mark.usefixtures("host")


@pytest.mark.parametrize(
    ("loss", "formula", "y"),
    [
        (optim.squared_error, lambda x, y: (x - y) ** 2, Y),
        (optim.l2_loss, lambda x, y: (x - y) ** 2 / 2, Y),
        (
            optim.huber_loss,
            lambda x, y: jax.numpy.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5),
            Y,
        ),
        (optim.hinge_loss, lambda x, y: jax.nn.relu(1 - x * y), np.sign(Y)),
        (optim.sigmoid_binary_cross_entropy, lambda x, y: jax.nn.softplus(x) - x * y, Y > 0),
        (optim.softmax_cross_entropy, lambda x, y: -(y * jax.nn.log_softmax(x)).sum(-1), CHANCES),
        (
            optim.softmax_cross_entropy_with_integer_labels,
            lambda x, y: -jax.nn.log_softmax(x)[np.arange(3), y],
            np.int32([3, 0, 1]),
        ),
        (optim.kl_divergence, lambda x, y: (y * (np.log(y) - x)).sum(-1), CHANCES),
        (
            optim.cosine_similarity,
            lambda x, y: (x * y).sum(-1) / ((x * x).sum(-1) * (y * y).sum(-1)) ** 0.5,
            Y,
        ),
        (lambda x, y: optim.smooth_labels(x, 0.2), lambda x, y: 0.8 * x + 0.05, Y),
    ],
)
def test_losses(loss, formula, y):
    expected, gradient = jax.jit(lambda x: (formula(x, y), jax.grad(lambda x: formula(x, y).sum())(x)))(X)
    for function in (loss, zyxf.jit(loss), zyxf.vmap(loss)):
        assert_close(function(X, y), np.asarray(expected))
    assert_close(zyxf.grad(lambda x: loss(x, y).sum())(X), np.asarray(gradient))


def test_epsilon_bounds_a_squared_norm():
    assert optim.cosine_similarity(jnp.array([1.0, 0]), jnp.array([3.0, 0]), epsilon=4.0) == 0.5


def test_impossible_classes_and_huge_logits_stay_finite():
    logits, labels = jnp.array([0.0, -np.inf, 0.0]), jnp.array([1.0, 0.0, 0.0])
    value, gradient = zyxf.value_and_grad(optim.softmax_cross_entropy)(logits, labels)
    assert_close(value, np.log(np.float32(2)))
    assert gradient.tolist() == [-0.5, 0, 0.5]
    assert optim.softmax_cross_entropy(jnp.zeros(3), labels, where=jnp.isfinite(logits)) == value
    assert optim.kl_divergence(logits, labels) == 0
    assert optim.sigmoid_binary_cross_entropy(jnp.array([np.inf, 1e4]), jnp.array([1, 0])).tolist() == [
        0,
        1e4,
    ]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: optim.squared_error(X[:, :1], X[:, 0]), "do not match"),
        (lambda: optim.softmax_cross_entropy(X, np.arange(4)), "integer_labels"),
        (lambda: optim.softmax_cross_entropy_with_integer_labels(X, Y[:, 0]), "must be integers"),
        (lambda: optim.softmax_cross_entropy_with_integer_labels(X, np.arange(4)), r"shape \(3,\)"),
        (lambda: optim.MultiSteps(optim.sgd(1.0), 0), "positive integer"),
    ],
)
def test_misuse_is_explained(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()


@pytest.mark.parametrize("averages", [True, False])
def test_accumulated_steps_are_those_of_the_whole_batches(averages):
    inner = optim.chain(optim.add_decayed_weights(0.1), optim.sgd(optim.linear_schedule(1.0, 0.1, 3), 0.9))
    optimizer, gradients = optim.MultiSteps(inner, lambda step: 2 + step, averages), sample((5, 4))
    ours = theirs = jnp.ones(4)
    state, inner_state, stepped = optimizer.init(ours), inner.init(ours), []
    for gradient in gradients:
        updates, state = zyxf.jit(optimizer.gradient_transformation().update)(gradient, state, ours)
        ours = optim.apply_updates(ours, updates)
        stepped.append(bool(optimizer.has_updated(state)))
    for batch in (gradients[:2], gradients[2:]):
        updates, inner_state = inner.update(batch.mean(0) if averages else batch.sum(0), inner_state, theirs)
        theirs = optim.apply_updates(theirs, updates)
    assert stepped == [False, True, False, False, True]
    assert_close(ours, np.asarray(theirs))


def test_sums_and_averages_of_16_bits_lose_no_small_terms():
    big, one = jnp.array([512.0], jnp.bfloat16), jnp.ones(1, jnp.bfloat16)
    optimizer = optim.MultiSteps(optim.sgd(1.0), 3, use_grad_mean=False)
    state = optimizer.init(one)
    for gradient in (big, one, -big):
        updates, state = optimizer.update(gradient, state)
    assert updates.tolist() == [-1]
    average = optim.ema(0.999)
    state = average.init(one)
    for _ in range(20):
        weights, state = average.update(one, state)
    assert weights.dtype == jnp.bfloat16
    assert_close(state.ema, np.float32([1 - 0.999**20]))


def test_moving_averages():
    for debias, total in [(True, 0.75), (False, 1)]:
        average = optim.ema(0.5, debias)
        _, state = average.update(X, average.init(X))
        assert_close(zyxf.jit(average.update)(Y, state)[0], (X / 4 + Y / 2) / total)
    assert_close(optim.incremental_update([X, None], [Y, None], 0.25)[0], X / 4 + 0.75 * Y)

"""Each optimiser and schedule takes JAX's steps, and keeps JAX's state."""

import pickle

import jax
import jax.example_libraries.optimizers
import numpy as np
import pytest

import zyxf
from tests.support import assert_trees_close, check, check_unjitted, sample
from zyxf.example_libraries import optimizers

PARAMS = {"w": sample((3, 2)), "b": (sample(2, seed=1), np.float32(0.5))}
MAKERS = {
    "sgd": lambda o: o.sgd(0.1),
    "momentum": lambda o: o.momentum(o.constant(0.1), 0.8),
    "nesterov": lambda o: o.nesterov(o.exponential_decay(0.1, 2, 0.5), 0.8),
    "adagrad": lambda o: o.adagrad(o.inverse_time_decay(0.1, 2, 0.5), 0.7),
    "rmsprop": lambda o: o.rmsprop(o.inverse_time_decay(0.1, 2, 0.5, staircase=True), 0.8, 0.01),
    "rmsprop_momentum": lambda o: o.rmsprop_momentum(o.polynomial_decay(0.1, 2, 0.01, 2), 0.8, 0.01, 0.7),
    "adam": lambda o: o.adam(o.piecewise_constant([0, 1], [0.3, 0.2, 0.1]), 0.8, 0.9, 0.01),
    "adamax": lambda o: o.adamax(o.make_schedule(0.1), 0.8, 0.9, 0.01),
    "sm3": lambda o: o.sm3(0.1, 0.7),
    "one's own": lambda o: o.optimizer(
        lambda rate: (lambda x: {"x": x}, lambda i, g, s: {"x": s["x"] - rate * i * g}, lambda s: s["x"])
    )(0.1),
}


def test_steps_are_those_of_jax():
    def program(m, params):
        found = {}
        for name, make in MAKERS.items():
            init, update, get_params = make(m.example_libraries.optimizers)
            # JAX's SM3 turns a scalar into a vector, and ends its state with the shape.
            state = init(params["w"] if name == "sm3" else params)
            for step in range(4):
                state = update(step, m.tree.map(m.numpy.sin, get_params(state)), state)
            found[name] = get_params(state), m.tree.leaves(state)[: 4 if name == "sm3" else None]
        return found

    check(program, PARAMS)


@pytest.mark.parametrize("name", MAKERS)
def test_a_state_can_be_carried_through_a_loop_of_zero_gradients(name, host):
    made = MAKERS[name](optimizers)
    assert isinstance(made, optimizers.Optimizer)
    zeros = zyxf.tree.map(np.zeros_like, PARAMS)
    state = zyxf.lax.fori_loop(0, 2, lambda i, state: made.update_fn(i, zeros, state), made.init_fn(PARAMS))
    assert isinstance(state, optimizers.OptimizerState)
    assert_trees_close(made.params_fn(state), PARAMS)


def test_norms_and_clipping():
    def program(m, grads):
        o = m.example_libraries.optimizers
        return o.l2_norm(grads), o.clip_grads(grads, 0.5), o.clip_grads(grads, 50.0)

    check_unjitted(program, PARAMS)


def test_an_unpacked_state_can_be_pickled():
    state = optimizers.adam(0.1).init_fn(PARAMS)
    unpacked = pickle.loads(pickle.dumps(optimizers.unpack_optimizer_state(state)))
    assert isinstance(unpacked["w"], optimizers.JoinPoint)
    again = optimizers.pack_optimizer_state(unpacked)
    assert zyxf.tree.structure(again) == zyxf.tree.structure(state)
    assert_trees_close(zyxf.tree.leaves(again), jax.tree.map(np.asarray, zyxf.tree.leaves(state)))


def test_bad_arguments_are_named():
    init, update, _ = optimizers.sgd(0.1)
    with pytest.raises(TypeError, match="parameters' structure"):
        update(0, [1.0], init(PARAMS))
    with pytest.raises(TypeError, match="one number or a function"):
        optimizers.sgd(np.ones(2))
    with pytest.raises(ValueError, match="one more value"):
        optimizers.piecewise_constant([1], [1.0])
    with pytest.raises(TypeError, match="JoinPoint"):
        optimizers.pack_optimizer_state(PARAMS)

"""Optimisers that keep the parameters in their state, each as three functions.

A `step_size` is a number, or a schedule: a function from the step's number, counted from 0, to a number.

Example:
    >>> from zyxf.example_libraries import optimizers
    >>> init, update, get_params = optimizers.sgd(0.25)
    >>> state = update(0, {"w": 2.0}, init({"w": jnp.ones(2)}))
    >>> print(get_params(state)["w"])
    [0.5 0.5]
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from zyxf import numpy as jnp
from zyxf import tree, tree_util
from zyxf.core.array import Array
from zyxf.core.pytree import PyTreeDef

__all__ = [
    "JoinPoint",
    "Optimizer",
    "OptimizerState",
    "adagrad",
    "adam",
    "adamax",
    "clip_grads",
    "constant",
    "exponential_decay",
    "inverse_time_decay",
    "l2_norm",
    "make_schedule",
    "momentum",
    "nesterov",
    "optimizer",
    "pack_optimizer_state",
    "piecewise_constant",
    "polynomial_decay",
    "rmsprop",
    "rmsprop_momentum",
    "sgd",
    "sm3",
    "unpack_optimizer_state",
]

Params: TypeAlias = Any
State: TypeAlias = Any
Updates: TypeAlias = Any
Schedule = Callable[[Any], Any]
# `init`, `update` and `get_params` for a single array.
_ArrayRule = tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]


class OptimizerState(NamedTuple):
    """The parameters, and what an optimiser remembers about each. It is a pytree of those arrays.

    Args:
        packed_state: For each parameter, the leaves of its state.
        tree_def: The structure of the parameters.
        subtree_defs: For each parameter, the structure of its state.
    """

    packed_state: tuple[list[Any], ...]
    tree_def: PyTreeDef
    subtree_defs: tuple[PyTreeDef, ...]


tree_util.register_pytree_node(
    OptimizerState,
    lambda state: (state[:1], state[1:]),
    lambda structures, children: OptimizerState(*children, *structures),
)


class Optimizer(NamedTuple):
    """The three functions of an optimiser.

    Args:
        init_fn: `init_fn(params)` gives the first `OptimizerState`.
        update_fn: `update_fn(step, grads, state)` gives the next.
        params_fn: `params_fn(state)` gives the parameters that a state holds.
    """

    init_fn: Callable[[Params], OptimizerState]
    update_fn: Callable[[Any, Updates, OptimizerState], OptimizerState]
    params_fn: Callable[[OptimizerState], Params]


def _packed(states: Sequence[State], structure: PyTreeDef) -> OptimizerState:
    flat = [tree.flatten(state) for state in states]
    return OptimizerState(tuple(leaves for leaves, _ in flat), structure, tuple(shape for _, shape in flat))


def _states(packed: OptimizerState) -> list[State]:
    return list(map(tree.unflatten, packed.subtree_defs, packed.packed_state))


def _over_trees(init: Callable[..., Any], update: Callable[..., Any], read: Callable[..., Any]) -> Optimizer:
    def init_fn(params: Params) -> OptimizerState:
        leaves, structure = tree.flatten(params)
        return _packed([init(leaf) for leaf in leaves], structure)

    def update_fn(step: Any, grads: Updates, state: OptimizerState) -> OptimizerState:
        leaves, structure = tree.flatten(grads)
        if structure != state.tree_def:
            raise TypeError(
                f"The gradients need the parameters' structure, {state.tree_def}, but have {structure}."
            )
        updated = _packed([update(step, *pair) for pair in zip(leaves, _states(state))], structure)
        for before, after in zip(state.subtree_defs, updated.subtree_defs):
            if before != after:
                raise TypeError(f"An update must keep a state's structure, {before}, but gave {after}.")
        return updated

    def params_fn(state: OptimizerState) -> Params:
        return state.tree_def.unflatten([read(each) for each in _states(state)])

    return Optimizer(init_fn, update_fn, params_fn)


def optimizer(opt_maker: Callable[..., _ArrayRule]) -> Callable[..., Optimizer]:
    """Decorate the maker of an optimiser for one array, so that it makes an `Optimizer` for any pytree.

    The maker returns `init(x)`, `update(step, gradient, state)` and `get_params(state)`. An array's state may
    be any pytree.
    """

    @functools.wraps(opt_maker)
    def make(*args: Any, **kwargs: Any) -> Optimizer:
        return _over_trees(*opt_maker(*args, **kwargs))

    return make


def _descent(step_size: Any, slots: int, move: Callable[..., tuple[Any, ...]]) -> Optimizer:
    """Keeps `slots` arrays beside each parameter, from zeros.

    `move(step, rate, gradient, *slots)` gives what to subtract from the parameter, and then the new slots.
    """
    schedule = make_schedule(step_size)

    def update(step: Any, gradient: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
        change, *kept = move(step, schedule(step), gradient, *state[1:])
        return state[0] - change, *kept

    return _over_trees(lambda x: (x, *(jnp.zeros_like(x) for _ in range(slots))), update, lambda s: s[0])


def _blend(decay: Any, average: Any, new: Any) -> Any:
    return decay * average + (1 - decay) * new


def _over_root(gradient: Any, total: Array) -> Array:
    """`gradient / sqrt(total)`, or 0 where every gradient so far has been 0."""
    return gradient * jnp.where(total > 0, 1 / jnp.sqrt(jnp.where(total > 0, total, 1)), 0)


def sgd(step_size: Any) -> Optimizer:
    """Gradient descent: each step subtracts `step_size` times the gradient."""
    schedule = make_schedule(step_size)
    return _over_trees(lambda x: x, lambda step, gradient, x: x - schedule(step) * gradient, lambda x: x)


def momentum(step_size: Any, mass: float) -> Optimizer:
    """Descent along a velocity, which keeps the share `mass` of itself and gains the gradient."""

    def move(_: Any, rate: Any, gradient: Any, velocity: Array) -> tuple[Any, ...]:
        velocity = mass * velocity + gradient
        return rate * velocity, velocity

    return _descent(step_size, 1, move)


def nesterov(step_size: Any, mass: float) -> Optimizer:
    """Like `momentum`, but each step looks ahead to the next velocity."""

    def move(_: Any, rate: Any, gradient: Any, velocity: Array) -> tuple[Any, ...]:
        velocity = mass * velocity + gradient
        return rate * (mass * velocity + gradient), velocity

    return _descent(step_size, 1, move)


def adagrad(step_size: Any, momentum: float = 0.9) -> Optimizer:
    """Adagrad: the gradient over the root of its summed squares, averaged with the decay `momentum`."""

    def move(_: Any, rate: Any, gradient: Any, total: Array, average: Array) -> tuple[Any, ...]:
        total = total + jnp.square(gradient)
        average = _blend(momentum, average, _over_root(gradient, total))
        return rate * average, total, average

    return _descent(step_size, 2, move)


def rmsprop(step_size: Any, gamma: float = 0.9, eps: float = 1e-8) -> Optimizer:
    """RMSProp: the gradient over `sqrt(mean_square + eps)`, where that mean has the decay `gamma`."""

    def move(_: Any, rate: Any, gradient: Any, square: Array) -> tuple[Any, ...]:
        square = _blend(gamma, square, jnp.square(gradient))
        return rate * gradient / jnp.sqrt(square + eps), square

    return _descent(step_size, 1, move)


def rmsprop_momentum(
    step_size: Any, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9
) -> Optimizer:
    """Like `rmsprop`, but each step also repeats the share `momentum` of the one before."""

    def move(_: Any, rate: Any, gradient: Any, square: Array, last: Array) -> tuple[Any, ...]:
        square = _blend(gamma, square, jnp.square(gradient))
        change = momentum * last + rate * gradient / jnp.sqrt(square + eps)
        return change, square, change

    return _descent(step_size, 2, move)


def _weight_so_far(decay: Any, step: Any, average: Array) -> Array:
    """What the weights of an average that began at 0 sum to."""
    return 1 - jnp.asarray(decay, average.dtype) ** (step + 1)


def adam(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Optimizer:
    """Adam: the gradient's mean, with decay `b1`, over `eps` plus its root mean square, with decay `b2`."""

    def move(step: Any, rate: Any, gradient: Any, mean: Array, square: Array) -> tuple[Any, ...]:
        mean, square = _blend(b1, mean, gradient), _blend(b2, square, jnp.square(gradient))
        size = jnp.sqrt(square / _weight_so_far(b2, step, mean))
        return rate * (mean / _weight_so_far(b1, step, mean)) / (size + eps), mean, square

    return _descent(step_size, 2, move)


def adamax(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Optimizer:
    """Like `adam`, but it divides by the gradient's greatest size, which decays by `b2` at each step."""

    def move(step: Any, rate: Any, gradient: Any, mean: Array, peak: Array) -> tuple[Any, ...]:
        mean, peak = _blend(b1, mean, gradient), jnp.maximum(b2 * peak, jnp.abs(gradient))
        return rate / _weight_so_far(b1, step, mean) * mean / (peak + eps), mean, peak

    return _descent(step_size, 2, move)


def sm3(step_size: Any, momentum: float = 0.9) -> Optimizer:
    """SM3 (Anil et al., 2019): `adagrad` in less memory, with one vector of summed squares for each axis."""
    schedule = make_schedule(step_size)

    def init(x: Any) -> State:
        return x, jnp.zeros_like(x), [jnp.zeros(size, jnp.result_type(x)) for size in jnp.shape(x) or (1,)]

    def update(step: Any, gradient: Any, state: State) -> State:
        x, average, totals = state
        others = [tuple(a for a in range(len(totals)) if a != axis) for axis in range(len(totals))]
        bound = functools.reduce(jnp.minimum, map(jnp.expand_dims, totals, others))
        total = bound + jnp.square(gradient)
        average = _blend(momentum, average, _over_root(gradient, total.reshape(average.shape)))
        return x - schedule(step) * average, average, [total.max(axes) for axes in others]

    return _over_trees(init, update, lambda state: state[0])


def constant(step_size: Any) -> Schedule:
    """The schedule that always gives `step_size`."""
    return lambda _: step_size


def exponential_decay(step_size: Any, decay_steps: Any, decay_rate: Any) -> Schedule:
    """The schedule that falls smoothly from `step_size`, by the factor `decay_rate` in `decay_steps`."""
    return lambda step: step_size * decay_rate ** (step / decay_steps)


def inverse_time_decay(
    step_size: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False
) -> Schedule:
    """The schedule `step_size / (1 + decay_rate * step / decay_steps)`. `staircase` floors that quotient."""

    def schedule(step: Any) -> Any:
        periods = jnp.floor(step / decay_steps) if staircase else step / decay_steps
        return step_size / (1 + decay_rate * periods)

    return schedule


def polynomial_decay(step_size: Any, decay_steps: Any, final_step_size: Any, power: Any = 1.0) -> Schedule:
    """The schedule that goes from `step_size` to `final_step_size` in `decay_steps`, and stays there."""

    def schedule(step: Any) -> Any:
        left = 1 - jnp.minimum(step, decay_steps) / decay_steps
        return final_step_size + (step_size - final_step_size) * left**power

    return schedule


def piecewise_constant(boundaries: Any, values: Any) -> Schedule:
    """The schedule that gives `values[k]` once the step is past `k` of the `boundaries`."""
    edges, levels = jnp.array(boundaries), jnp.array(values)
    if edges.ndim != 1 or levels.shape != (edges.size + 1,):
        raise ValueError(
            "[piecewise_constant] Expected a list of boundaries, and one more value than that, but got "
            f"shapes {edges.shape} and {levels.shape}."
        )
    return lambda step: levels[jnp.sum(edges < step)]


def make_schedule(scalar_or_schedule: Any) -> Schedule:
    """A schedule as it is, or the constant schedule of a number."""
    if callable(scalar_or_schedule):
        return scalar_or_schedule
    if jnp.ndim(scalar_or_schedule):
        raise TypeError(f"A step size must be one number or a function, but got {scalar_or_schedule!r}.")
    return constant(scalar_or_schedule)


def l2_norm(tree: Any) -> Array:
    """The Euclidean norm of all the numbers in a pytree."""
    return jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in tree_util.tree_leaves(tree)))


def clip_grads(grad_tree: Any, max_norm: Any) -> Any:
    """The gradients, scaled down together if their `l2_norm` is over `max_norm`."""
    norm = l2_norm(grad_tree)
    return tree.map(lambda leaf: jnp.where(norm < max_norm, leaf, leaf * (max_norm / norm)), grad_tree)


class JoinPoint:
    """A leaf that holds one parameter's state as `subtree`, in the result of `unpack_optimizer_state`."""

    def __init__(self, subtree: State) -> None:
        self.subtree = subtree

    def __iter__(self) -> Any:
        yield self.subtree


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """A state as a pytree like the parameters, with a `JoinPoint` for each. That form can be pickled."""
    return opt_state.tree_def.unflatten([JoinPoint(state) for state in _states(opt_state)])


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """The inverse of `unpack_optimizer_state`."""
    points, structure = tree.flatten(marked_pytree)
    if not all(isinstance(point, JoinPoint) for point in points):
        raise TypeError("[pack_optimizer_state] Every leaf must be a JoinPoint.")
    return _packed([point.subtree for point in points], structure)

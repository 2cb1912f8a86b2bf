"""Transformations made of others: in sequence, or each on its own part of the parameters."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from zyxf import numpy as jnp
from zyxf import tree
from zyxf.core import pytree
from zyxf.optim.protocol import GradientTransformation, OptState, Params, Updates, checks_order, stateless


class MaskedState(NamedTuple):
    inner_state: OptState


class MaskedNode(NamedTuple):
    """Stands for a parameter that is left out. It has no leaves, so no state is kept for it."""


class PartitionState(NamedTuple):
    inner_states: dict[Hashable, MaskedState]


def chain(*args: GradientTransformation) -> GradientTransformation:
    """Join transformations into one, in which each passes its updates to the next.

    Args:
        *args: The transformations, in order. The optimiser usually comes last.

    Returns:
        A `GradientTransformation` whose state is a tuple of theirs.

    Example:
        >>> optimizer = zyxf.optim.chain(zyxf.optim.clip(1.0), zyxf.optim.sgd(0.5))
        >>> updates, state = optimizer.update(jnp.array([0.5, 80.0]), optimizer.init(jnp.zeros(2)))
        >>> print(updates)
        [-0.25 -0.5 ]
    """
    for link in args:
        if not (hasattr(link, "init") and hasattr(link, "update")):
            raise TypeError(f"[chain] Each argument needs `init` and `update`, but got {link!r:.80}.")

    @checks_order
    def update(updates: Updates, state: OptState, params: Params = None) -> tuple[Updates, OptState]:
        if len(state) != len(args):
            raise ValueError(
                f"[chain] There are {len(args)} transformations, but {len(state)} states. "
                "Call update(gradients, state, params), with the state from this optimiser's init."
            )
        states = []
        for link, before in zip(args, state):
            updates, after = link.update(updates, before, params)
            states.append(after)
        return updates, tuple(states)

    return GradientTransformation(lambda params: tuple(link.init(params) for link in args), update)


def _resolved(choices: Any, values: Any) -> Any:
    """`choices`, or what it returns if it is a function. A module of flags is callable, but is not one."""
    is_function = callable(choices) and all(map(callable, tree.leaves(choices)))
    return choices(values) if is_function else choices


def _selected(mask: Any, values: Any) -> Any:
    flags = pytree.broadcast_prefix(mask, values, "The mask")
    leaves, structure = tree.flatten(values)
    return structure.unflatten([leaf if flag else MaskedNode() for flag, leaf in zip(flags, leaves)])


def masked(inner: GradientTransformation, mask: Any) -> GradientTransformation:
    """Apply a transformation to only some of the parameters.

    The other updates pass through unchanged, so this does not freeze them: `selective_transform` does.

    Args:
        inner: The transformation.
        mask: A pytree of bools with the parameters' structure, in which one bool may stand for a whole
            subtree. Or a function of the parameters that returns one.

    Returns:
        A `GradientTransformation`, with `init` and `update`.

    Example:
        >>> doubling = zyxf.optim.masked(zyxf.optim.scale(2.0), {"w": True, "b": False})
        >>> ones = {"w": jnp.ones(1), "b": jnp.ones(1)}
        >>> updates, state = doubling.update(ones, doubling.init(ones))
        >>> print(updates["w"], updates["b"])
        [2.] [1.]
    """

    def init(params: Params) -> MaskedState:
        return MaskedState(inner.init(_selected(_resolved(mask, params), params)))

    @checks_order
    def update(updates: Updates, state: MaskedState, params: Params = None) -> tuple[Updates, MaskedState]:
        flags = _resolved(mask, updates)
        chosen = None if params is None else _selected(flags, params)
        changed, inner_state = inner.update(_selected(flags, updates), state.inner_state, chosen)
        merged = tree.map(lambda old, new: old if isinstance(new, MaskedNode) else new, updates, changed)
        return merged, MaskedState(inner_state)

    return GradientTransformation(init, update)


def partition(transforms: Mapping[Any, GradientTransformation], param_labels: Any) -> GradientTransformation:
    """Use a different transformation for each part of the parameters. `multi_transform` is the same.

    Args:
        transforms: A transformation for each label.
        param_labels: A pytree of labels with the parameters' structure, in which one label may stand for a
            whole subtree. Or a function of the parameters that returns one.

    Returns:
        A `GradientTransformation`, with `init` and `update`.

    Example:
        >>> rates = {"fast": zyxf.optim.sgd(1.0), "slow": zyxf.optim.sgd(0.25)}
        >>> optimizer = zyxf.optim.partition(rates, {"head": "fast", "body": "slow"})
        >>> ones = {"head": jnp.ones(1), "body": jnp.ones(1)}
        >>> updates, state = optimizer.update(ones, optimizer.init(ones))
        >>> print(updates["head"], updates["body"])
        [-1.] [-0.25]
    """

    def parts(values: Any) -> dict[Hashable, GradientTransformation]:
        labels = _resolved(param_labels, values)
        if unknown := set(tree.leaves(labels)) - set(transforms):
            raise ValueError(
                f"[partition] The labels {sorted(unknown, key=str)} are not among {list(transforms)}."
            )
        return {
            name: masked(inner, tree.map(lambda label, name=name: label == name, labels))
            for name, inner in transforms.items()
        }

    def init(params: Params) -> PartitionState:
        return PartitionState({name: part.init(params) for name, part in parts(params).items()})

    @checks_order
    def update(updates: Updates, state: PartitionState, params: Params = None) -> tuple[Updates, OptState]:
        states = {}
        for name, part in parts(updates).items():
            updates, states[name] = part.update(updates, state.inner_states[name], params)
        return updates, PartitionState(states)

    return GradientTransformation(init, update)


def set_to_zero() -> GradientTransformation:
    """A transformation that makes every update zero, and so freezes its parameters."""
    return stateless(lambda updates, params: tree.map(jnp.zeros_like, updates))


def selective_transform(optimizer: GradientTransformation, *, freeze_mask: Any) -> GradientTransformation:
    """Freeze some parameters, and train the others.

    Args:
        optimizer: The optimiser of those that are trained. It keeps no state for the frozen ones.
        freeze_mask: A mask, as for `masked`, that is true where a parameter is frozen.

    Returns:
        A `GradientTransformation`, with `init` and `update`.

    Example:
        >>> frozen = {"body": True, "head": False}
        >>> optimizer = zyxf.optim.selective_transform(zyxf.optim.sgd(0.5), freeze_mask=frozen)
        >>> ones = {"head": jnp.ones(1), "body": jnp.ones(1)}
        >>> updates, state = optimizer.update(ones, optimizer.init(ones))
        >>> print(updates["head"], updates["body"])
        [-0.5] [0.]
    """

    def labels(values: Any) -> Any:
        return tree.map(lambda frozen: "freeze" if frozen else "train", _resolved(freeze_mask, values))

    return partition({"train": optimizer, "freeze": set_to_zero()}, labels)

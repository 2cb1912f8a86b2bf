"""Layers in a row."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from zyxf import random
from zyxf.core.array import Array
from zyxf.nn.module import Module


def _takes_key(layer: Callable[..., Any]) -> bool:
    try:
        return "key" in inspect.signature(layer).parameters
    except ValueError:
        return False  # A built-in with no signature.


def _first_statistics(layer: Any) -> Any:
    return layer.init_statistics() if hasattr(layer, "init_statistics") else None


class Sequential(Module):
    """Layers and functions, each of which is given the result of the one before.

    It can be indexed, sliced and iterated over.

    Args:
        layers: Modules, or functions of one array, such as `nn.relu`.

    Example:
        >>> keys = random.split(random.key(0), 2)
        >>> model = nn.Sequential([nn.Linear(4, 8, key=keys[0]), nn.relu, nn.Dropout(0.1)])
        >>> model(jnp.ones((2, 4)), key=keys[1]).shape
        (2, 8)
        >>> model = nn.Sequential([*model[:2], nn.BatchNorm(8)])
        >>> y, statistics = model(jnp.ones((2, 4)), model.init_statistics())
    """

    layers: tuple[Callable[..., Any], ...]

    def __init__(self, layers: Iterable[Callable[..., Any]]) -> None:
        if not isinstance(layers, Iterable):
            raise TypeError(f"[Sequential] Pass a list of layers, not one {type(layers).__name__}.")
        layers = tuple(layers)
        for position, layer in enumerate(layers):
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(
                    f"[Sequential] Layer {position} must be a module or a function, but is {layer!r:.80}."
                )
        self.layers = layers

    def init_statistics(self) -> tuple[Any, ...] | None:
        """The first running statistics of each layer, from its `init_statistics`. None if none has any."""
        parts = tuple(map(_first_statistics, self.layers))
        return None if all(part is None for part in parts) else parts

    def __call__(self, x: Any, statistics: tuple[Any, ...] | None = None, *, key: Array | None = None) -> Any:
        """The last layer's result. With `statistics`, a pair of that and the next statistics.

        Each layer that has a parameter `key` is given its own, split from `key`.
        """
        states = [None] * len(self) if statistics is None else statistics
        if not isinstance(states, tuple | list) or len(states) != len(self):
            raise TypeError(
                "[Sequential] The second argument must come from init_statistics() or from the last call. "
                "Pass a random key as key=."
            )
        after = []
        for position, (layer, state) in enumerate(zip(self.layers, states)):
            keywords = {"key": random.fold_in(key, position)} if key is not None and _takes_key(layer) else {}
            if state is not None:
                x, state = layer(x, state, **keywords)
            elif _first_statistics(layer) is None:
                x = layer(x, **keywords)
            else:
                raise TypeError(
                    f"[Sequential] Layer {position} has running statistics. Call "
                    "`y, statistics = model(x, statistics)`, starting from `model.init_statistics()`."
                )
            after.append(state)
        return x if statistics is None else (x, tuple(after))

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(self.layers[index]) if isinstance(index, slice) else self.layers[index]

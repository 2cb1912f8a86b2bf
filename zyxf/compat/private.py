"""Small parts of JAX's internals that libraries read."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from zyxf import dtypes, typeof
from zyxf.compat.stand_ins import refuse
from zyxf.core import pytree
from zyxf.runtime.discovery import found_devices, process_count, process_index
from zyxf.transforms.interpreters.batching import UNMAPPABLE

# TensorFlow Probability copies NumPy's entries for a class of its own. zyxf does not look here, so it
# refuses such an object as an argument, as it does any other that is not an array.
pytype_aval_mappings = {np.ndarray: typeof}
canonicalize_dtype_handlers = {np.ndarray: lambda x: np.asarray(x, dtypes.canonicalize_dtype(x.dtype))}


def flatten_one_level(tree: Any) -> tuple[list[Any], Any]:
    """The children of a container, and its static data."""
    # By count and not by identity, since a container may hold itself.
    is_below_root = iter([False])
    children, structure = pytree.flatten(tree, lambda _: next(is_below_root, True))
    root = structure.node_data()
    if root is None:
        raise ValueError(f"{type(tree).__name__} is a leaf, so it has no children.")
    return children, root[1]


def register_vmappable(data_type: type, *hooks: Any) -> None:
    """MJX calls this as it loads. Mapping such a class raises."""
    UNMAPPABLE.add(data_type)


class _DistributedState:
    # Ranks talk through MPI, and have no coordination service to be a client of.
    client = None

    @property
    def process_id(self) -> int:
        return process_index()

    @property
    def num_processes(self) -> int:
        return process_count()


class _StartedPlatforms(Mapping[str, Any]):
    """The devices that have been found so far, by platform."""

    def __getitem__(self, platform: str) -> Any:
        if found := [device for device in found_devices() if device.platform == platform]:
            return found
        raise KeyError(platform)

    def __iter__(self) -> Iterator[str]:
        return iter({device.platform: None for device in found_devices()})

    def __len__(self) -> int:
        return sum(1 for _ in self)


global_state = _DistributedState()
started_platforms = _StartedPlatforms()


class ExtendedDType:
    """Flax makes instances of a subclass as it loads. No function takes one as a dtype."""

    @property
    def dtype(self) -> NoReturn:
        # NumPy asks for this when it is given an object as a dtype.
        refuse(repr(self), "user-defined dtypes")


class Effect:
    """Flax makes an instance of a subclass as it loads. Only hijax's primitives would report it."""


def prefix_errors(prefix_tree: Any, full_tree: Any, is_leaf: Any = None) -> list[Callable[[str], ValueError]]:
    """Empty if the first is a prefix of the second. Else a function from the prefix's name to an error."""
    describe = functools.partial(pytree.misfit, pytree.flatten(prefix_tree, is_leaf)[1], full_tree)
    if describe("", "") is None:
        return []
    return [lambda name: ValueError(f"The pytrees differ {describe(name, 'the values', name)}.")]

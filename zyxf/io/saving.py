"""`save`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zyxf import errors
from zyxf.core import pytree
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.sharded import spans_processes
from zyxf.io import notes, npz_files, safetensors_files
from zyxf.io.contents import Entry, prefixing_errors
from zyxf.io.names import tensor_names


def save(path: str | os.PathLike[str], tree: Any, *, metadata: Mapping[str, str] | None = None) -> None:
    """Write a pytree of arrays and numbers to a file. `load(path, like=tree)` restores every bit of it.

    If the save fails or is killed, an earlier file at `path` stays whole. If an array spans processes, all
    must call it, and each writes its own parts.

    Args:
        path: The file. The format is npz if that is the suffix, and otherwise safetensors. The suffix of
            another format, such as `.pt`, is refused.
        tree: The pytree, such as a model with its optimiser's state. Each leaf is stored under its path, such
            as `layers.0.weight`. Static data is not stored.
        metadata: Strings to store beside the arrays, which `zyxf.io.metadata` reads.

    Example:
        >>> state = {"layers": [jnp.arange(3.0)], "step": 7}
        >>> zyxf.io.save("state.safetensors", state)
        >>> restored = zyxf.io.load("state.safetensors", like=state)
        >>> print(restored["layers"][0], restored["step"])
        [0. 1. 2.] 7
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes the path first and then the tree, but got {type(path).__name__} first.")
    path, metadata = Path(path), dict(metadata or {})
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"Cannot save {path}: Metadata must be strings, but has {key!r}: {value!r:.80}.")
    if notes.KEY in metadata:
        raise ValueError(f'Cannot save {path}: The metadata key "{notes.KEY}" is kept for zyxf\'s own use.')
    leaves, structure = pytree.flatten(tree)
    entries, remarks, is_npz = {}, {}, path.suffix.lower() == ".npz"
    for name, place, leaf in zip(tensor_names(structure), pytree.leaf_names(structure, "tree"), leaves):
        entries[name], remarks[name] = _stored(leaf, f"Cannot save {path}: {place}", is_npz)
    with prefixing_errors(f"Cannot save {path}"):
        if any(map(spans_processes, leaves)):
            if is_npz:
                raise ValueError("Arrays that span processes need the format safetensors, and not npz.")
            # Imported late, so that `import zyxf` stays quick.
            from zyxf.io import together

            together.write(path, dict(zip(entries, leaves)), entries, metadata | notes.as_metadata(remarks))
        elif is_npz:
            npz_files.write(path, entries, remarks, metadata)
        else:
            safetensors_files.write(path, entries, metadata | notes.as_metadata(remarks))


def _stored(leaf: Any, subject: str, keeps_complex: bool) -> tuple[Entry, list[str]]:
    if isinstance(leaf, ConcreteArray):
        if leaf.is_deleted():
            raise RuntimeError(f"{subject} has been deleted, or donated to a jitted function.")
    elif isinstance(leaf, Array):
        raise errors.ConcretizationTypeError(
            f"{subject} is being traced. Save it outside jit, grad and vmap."
        )
    elif not isinstance(leaf, np.ndarray | np.generic | int | float | complex):
        raise TypeError(
            f"{subject} must be an array or a number, but is {type(leaf).__name__}: {leaf!r:.80}."
        )
    elif isinstance(leaf, int) and not -(2**63) <= leaf < 2**64:
        raise OverflowError(f"{subject} does not fit in 64 bits.")
    elif isinstance(leaf, np.ma.MaskedArray):
        raise TypeError(f"{subject} is a masked array, whose mask would be lost. Save its data and its mask.")
    try:
        return notes.stored(leaf, keeps_complex)
    except TypeError as error:
        raise TypeError(f"{subject}: {error}") from None

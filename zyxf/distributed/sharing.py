"""Gives every rank the same parameters, and each its own part of a batch."""

import operator
from typing import Any

import numpy as np

from zyxf import lax
from zyxf.core import pytree
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.packed import PackedArray
from zyxf.core.sharded import ShardedArray
from zyxf.runtime.process import world
from zyxf.text import describe_array


def _joined(name: str) -> world.World:
    if world.current is None:
        raise RuntimeError(f"Call zyxf.distributed.initialize before {name}.")
    return world.current


def broadcast(tree: Any, root: int = 0) -> Any:
    """Copy a pytree from one rank to all, so that they start with the same parameters. Call it outside `jit`.

    Args:
        tree: On every rank, a pytree with the same structure, shapes and dtypes.
        root: The rank whose values are sent.

    Returns:
        The root's pytree. Arrays, NumPy arrays and Python numbers each come back as what they were.
    """
    joined = _joined("broadcast")
    if not 0 <= operator.index(root) < joined.size:
        raise ValueError(f"broadcast's root must be a rank from 0 to {joined.size - 1}, but is {root}.")
    leaves, structure = pytree.flatten(tree)
    names = pytree.leaf_names(structure, "tree")
    arrays = [_contents(leaf, name) for leaf, name in zip(leaves, names)]
    if joined.thread is None:
        return tree
    from zyxf.runtime.mpi.on_host import together

    dtypes = [leaf.dtype if isinstance(leaf, Array) else x.dtype for leaf, x in zip(leaves, arrays)]
    members = [
        f"broadcast from rank {root} of {name}, {describe_array(dtype, x.shape)}"
        for name, dtype, x in zip(names, dtypes, arrays)
    ]
    arrays = [
        np.array(x, order="C", copy=None) if joined.rank == root else np.empty(x.shape, x.dtype)
        for x in arrays
    ]
    together(
        "distributed.broadcast",
        members or ["broadcast of nothing"],
        lambda thread: [thread.broadcast(x, root) for x in arrays],
    )
    return tree if joined.rank == root else structure.unflatten(list(map(_like, leaves, arrays)))


def _contents(leaf: Any, name: str) -> np.ndarray:
    if isinstance(leaf, PackedArray):
        raise TypeError(f"broadcast cannot send {name}, which is quantised. Load it on every rank instead.")
    if isinstance(leaf, ShardedArray):
        raise TypeError(
            f"broadcast cannot send {name}, which is on a mesh. Send it first, and then put it there."
        )
    if isinstance(leaf, ConcreteArray):
        return leaf._read()
    if isinstance(leaf, Array):
        raise TypeError(f"broadcast cannot send {name}, which is traced. Call it outside jit, grad and vmap.")
    if (
        not isinstance(leaf, np.ndarray | np.generic | int | float | complex)
        or np.asarray(leaf).dtype.hasobject
    ):
        raise TypeError(f"broadcast sends arrays and numbers of up to 64 bits, but {name} is {leaf!r}.")
    return np.asarray(leaf)


def _like(leaf: Any, contents: np.ndarray) -> Any:
    if isinstance(leaf, ConcreteArray):
        return ConcreteArray(leaf._type, contents, None, leaf.committed)
    if isinstance(leaf, np.ndarray):
        return contents
    return contents[()] if isinstance(leaf, np.generic) else contents.item()


def shard(batch: Any, axis: int = 0) -> Any:
    """Take this rank's equal part of a batch that every rank holds. Rank 0 gets the first.

    It works within `jit` too, and within a `vmap` that has the job's axis name.

    Args:
        batch: A pytree of arrays.
        axis: The axis to split. Its size must be a multiple of the number of ranks.

    Returns:
        A pytree of this rank's slices.
    """
    name = _joined("shard").axis_name
    size, index = lax.axis_size(name), lax.axis_index(name)
    leaves, structure = pytree.flatten(batch)

    def own_part(leaf: Any, label: str) -> Any:
        if not isinstance(leaf, Array | np.ndarray) or not -leaf.ndim <= operator.index(axis) < leaf.ndim:
            found = f"has shape {leaf.shape}" if hasattr(leaf, "shape") else f"is {type(leaf).__name__}"
            raise ValueError(f"shard needs arrays with an axis {axis}, but {label} {found}.")
        count = leaf.shape[axis] // size
        if count * size != leaf.shape[axis]:
            raise ValueError(
                f"{label} has {leaf.shape[axis]} along axis {axis}, which {size} ranks cannot share "
                "equally, so the mean of their means would be wrong. Pad the batch, or drop its remainder."
            )
        if not isinstance(index, ConcreteArray):
            return lax.dynamic_slice_in_dim(leaf, index * count, count, axis % leaf.ndim)
        own = slice(int(index) * count, (int(index) + 1) * count)
        return leaf[(slice(None),) * (axis % leaf.ndim) + (own,)]

    return structure.unflatten(list(map(own_part, leaves, pytree.leaf_names(structure, "batch"))))


def barrier() -> None:
    """Wait until every rank has called it, as before reading a file that rank 0 wrote."""
    if _joined("barrier").thread is not None:
        from zyxf.runtime.mpi.on_host import together

        together("distributed.barrier", ["barrier"], lambda thread: None)

"""`jax.experimental.multihost_utils`, over the ranks of `zyxf.distributed`, or over this process alone."""

from typing import Any

import numpy as np

from zyxf import (
    Array,
    NamedSharding,
    P,
    device_put,
    distributed,
    dtypes,
    process_count,
    process_index,
    tree,
)
from zyxf.parallel.assembly import from_own_share, own_share
from zyxf.sharding import Mesh

__all__ = [
    "assert_equal",
    "broadcast_one_to_all",
    "global_array_to_host_local_array",
    "host_local_array_to_global_array",
    "process_allgather",
    "reached_preemption_sync_point",
    "sync_global_devices",
]


def _from_each_rank(in_tree: Any) -> list[Any]:
    return [_from_rank(in_tree, rank) for rank in range(process_count())]


def _from_rank(in_tree: Any, rank: int) -> Any:
    on_host = tree.map(lambda x: np.asarray(x, dtypes.result_type(x)), in_tree)
    return distributed.broadcast(on_host, rank) if process_count() > 1 else on_host


def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """The source's pytree, as NumPy arrays. The source is rank 0 unless `is_source` names another."""
    claims = [
        bool(claim) for claim in _from_each_rank(process_index() == 0 if is_source is None else is_source)
    ]
    if sum(claims) != 1:
        raise ValueError(
            f"broadcast_one_to_all needs one source, but is_source is true on {sum(claims)} ranks."
        )
    return _from_rank(in_tree, claims.index(True))


def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """Every rank's leaves, stacked on a new first axis, or with `tiled` joined along their first.

    An array on a mesh of several processes is gathered whole.
    """

    def join(*parts: np.ndarray) -> np.ndarray:
        if tiled and len(parts) == 1:
            return parts[0]
        return np.concatenate(parts) if tiled and parts[0].ndim else np.stack(parts)

    def gathered(x: Any) -> np.ndarray:
        if isinstance(x, Array) and not x.is_fully_addressable:
            return np.asarray(device_put(x, x.sharding.update(spec=P())))  # type: ignore[attr-defined]
        return join(*_from_each_rank(x))

    return tree.map(gathered, in_tree)


def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raise AssertionError on every rank unless all have the same values."""
    first, *others = map(tree.leaves, _from_each_rank(in_tree))
    for rank, other in enumerate(others, 1):
        if not all(map(np.array_equal, first, other)):
            raise AssertionError(f"{fail_message} Rank 0 has {first}, but rank {rank} has {other}.".strip())


def sync_global_devices(name: str) -> None:
    """Wait until every rank has called it."""
    if process_count() > 1:
        distributed.barrier()


def reached_preemption_sync_point(step_id: int) -> bool:
    """Never, since no service tells zyxf of a preemption."""
    return False


def _shardings(arrays: Any, mesh: Mesh, specs: Any) -> Any:
    return tree.broadcast(tree.map(lambda spec: NamedSharding(mesh, spec), specs), arrays)


def host_local_array_to_global_array(local_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """Arrays on a mesh, from this process's share of each."""
    return tree.map(from_own_share, local_inputs, _shardings(local_inputs, global_mesh, pspecs))


def global_array_to_host_local_array(global_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """The reverse. They are on the block of the mesh that has this process's devices."""
    return tree.map(own_share, device_put(global_inputs, _shardings(global_inputs, global_mesh, pspecs)))

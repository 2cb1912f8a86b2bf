"""Joining and leaving a job."""

import sys
from collections.abc import Hashable
from typing import Any

from zyxf.runtime.interface.device import Device
from zyxf.runtime.mpi import failing
from zyxf.runtime.process import world
from zyxf.transforms.staging.trace_cache import clear_traces

_LAUNCHER = (
    "zyxf takes its ranks from MPI. Leave that out, and start the script with `mpiexec -n N python ...`."
)

failing.watch_until_joined()


def initialize(
    axis_name: Hashable = "ranks",
    num_processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: None = None,
    *,
    coordinator_address: None = None,
) -> None:
    """Join the processes that `mpiexec` started into one job, which collectives see as a named axis.

    With no launcher, the job has one process. Each rank gets a GPU by its rank on its host. From now on, an
    uncaught exception ends the whole job.

    Args:
        axis_name: The name to give to collectives such as `lax.pmean`.
        num_processes: If it is given, it is checked against the launcher's number of processes.
        process_id: If it is given, it is checked against this process's rank.
        local_device_ids: Not supported. Choose a rank's device with `ZYXF_DEVICE`.
        coordinator_address: Not supported, since the ranks come from MPI.

    Example:
        >>> zyxf.distributed.initialize(axis_name="ranks")
        >>> params = zyxf.distributed.broadcast(jnp.zeros(()))
        >>> batch = zyxf.distributed.shard(jnp.array([1.0, 3.0]))
        >>> gradient = zyxf.grad(lambda w: jnp.mean((batch - w) ** 2))(params)
        >>> print(lax.pmean(gradient, "ranks"))
        -4.0
        >>> zyxf.distributed.shutdown()
    """
    # JAX takes an address first.
    if coordinator_address is not None or (isinstance(axis_name, str) and ":" in axis_name):
        address = coordinator_address or axis_name
        raise NotImplementedError(f"There is no coordinator_address, but got {address!r}. {_LAUNCHER}")
    if local_device_ids is not None:
        raise NotImplementedError("There is no local_device_ids. Choose a rank's device with ZYXF_DEVICE.")
    if isinstance(axis_name, tuple) or not isinstance(axis_name, Hashable):
        raise TypeError(f"axis_name must be one hashable name, but is {axis_name!r}.")
    if world.current is not None:
        raise RuntimeError(f"initialize has been called already, for the axis {world.current.axis_name!r}.")
    # Imported late, so that `import zyxf` stays quick.
    from zyxf.runtime.mpi import joining

    joined = world.current = joining.join(axis_name)
    Device.process_index = joined.rank
    given: dict[str, Any] = {
        "num_processes": (num_processes, joined.size),
        "process_id": (process_id, joined.rank),
    }
    for name, (wanted, actual) in given.items():
        if wanted not in (None, actual):
            shutdown()
            raise ValueError(f"{name} is {wanted!r}, but the launcher made it {actual}. {_LAUNCHER}")


def is_initialized() -> bool:
    """Whether this process is in a job: `initialize` has been called, and `shutdown` has not since."""
    return world.current is not None


def shutdown() -> None:
    """Leave the job, after waiting for the other ranks. Its axis name is then unbound. Exit does this too."""
    if (joined := world.current) is not None:
        # In a `finally`, waiting would hold back the exception that is to end the job.
        if joined.thread is not None and sys.exception() is None:
            joined.thread.close()
        world.current, Device.process_index = None, 0
        # They may hold this axis's size.
        clear_traces()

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
    """Join the processes that `mpiexec` started, as the axis `axis_name`. With no launcher it has one member.

    Each rank gets a GPU by its rank on its host. From now on, an uncaught exception ends the whole job.
    `num_processes` and `process_id`, if they are given, must be what the launcher made them.

    >>> zyxf.distributed.initialize(axis_name="ranks")
    >>> gradients = lax.pmean(gradients, "ranks")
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
    # Imported late, so that `import zyxf` stays quick. The first also lets the evaluator run collectives.
    from zyxf.runtime.mpi import joining, on_host  # noqa: F401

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
    return world.current is not None


def shutdown() -> None:
    """Wait for the other ranks, and unbind the axis. Exit does this too."""
    if (joined := world.current) is not None:
        # In a `finally`, waiting would hold back the exception that is to end the job.
        if joined.thread is not None and sys.exception() is None:
            joined.thread.close()
        world.current, Device.process_index = None, 0
        # They may hold this axis's size.
        clear_traces()

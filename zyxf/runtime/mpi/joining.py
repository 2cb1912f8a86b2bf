"""Joins the job that started this process, and shares out its host's cores and GPUs."""

import atexit
import os
import sys
from collections.abc import Hashable
from typing import Any

from zyxf.errors import DeviceError
from zyxf.runtime import discovery
from zyxf.runtime.interface.device import Device
from zyxf.runtime.mpi.failing import end_job_on_error
from zyxf.runtime.mpi.remote import RemoteDevice
from zyxf.runtime.process import world
from zyxf.runtime.process.compile_units import usable_cores
from zyxf.settings import config

# Where launchers say how many processes they started: MPICH's and Intel's, Open MPI's, and Slurm's srun.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_THREAD_VARIABLES = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")


def join(axis_name: Hashable) -> world.World:
    launched = next((int(os.environ[name]) for name in _SIZE_VARIABLES if name in os.environ), None)
    if launched in (None, 1) and "PMIX_RANK" not in os.environ and "mpi4py.MPI" not in sys.modules:
        return world.World(axis_name, 0, 1, None)
    mpi = _import_mpi()
    everyone = mpi.COMM_WORLD
    if everyone.size == 1:
        if launched not in (None, 1):
            raise DeviceError(
                f"The launcher started {launched} processes, but MPI sees only this one, so they are of "
                f"different makes. mpi4py has loaded {mpi.get_vendor()[0]}: use that one's mpiexec."
            )
        return world.World(axis_name, 0, 1, None)
    end_job_on_error(everyone.rank, lambda: everyone.Abort(1))
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise DeviceError(
            "zyxf calls MPI from a thread of its own. Leave mpi4py.rc.thread_level as 'multiple'."
        )
    from zyxf.runtime.mpi.communication import CommunicationThread

    on_this_host = everyone.Split_type(mpi.COMM_TYPE_SHARED)
    _share_cores(on_this_host)
    _choose_device(on_this_host.rank)
    on_this_host.Free()
    # A communicator of its own, so that a user's MPI calls cannot be taken for its.
    thread = CommunicationThread(
        everyone.Dup(), all(everyone.allgather(discovery.default_backend() == "cpu"))
    )
    atexit.register(thread.close)
    return world.World(axis_name, everyone.rank, everyone.size, thread, _everyones_devices(everyone))


def _everyones_devices(everyone: Any) -> tuple[Device, ...]:
    """A process brings its default device, and the logical ones that share it."""
    default = discovery.default_device()
    own = [device for device in discovery.devices() if default in (device, device.original)]
    facts = everyone.allgather([(d.backend, d.platform, d.id, d.device_kind) for d in own])
    by_rank = [
        own if rank == everyone.rank else [RemoteDevice(rank, *each) for each in theirs]
        for rank, theirs in enumerate(facts)
    ]
    return tuple(device for devices in by_rank for device in devices)


def _import_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"This process was started by an MPI launcher, but mpi4py cannot be loaded ({error}). "
            "In a clone, run `pip install '.[mpi]'`."
        ) from None
    return MPI


def _share_cores(on_this_host: Any) -> None:
    """PoCL would start a thread for every core of the host in each rank, whatever the rank is bound to."""
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(usable_cores()))
    sharers = sum(not own.isdisjoint(other) for other in on_this_host.allgather(own))
    if os.environ.keys().isdisjoint(_THREAD_VARIABLES):
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(max(len(own) // sharers, 1))))


def _choose_device(local_rank: int) -> None:
    """Ranks on a CPU share it, and a device that was named with its index is kept."""
    default = discovery.default_device()
    if default.platform == "gpu" and ":" not in (config.read("device") or ""):
        gpus = [device for device in discovery.devices(default.backend) if device.platform == "gpu"]
        config.update("device", str(gpus[local_rank % len(gpus)]))

"""Joins the job that started this process, and ends that job if this process fails."""

import atexit
import contextlib
import io
import os
import sys
import time
from collections.abc import Hashable
from typing import Any

from zyxf.errors import DeviceError
from zyxf.runtime import discovery
from zyxf.runtime.mpi import world
from zyxf.runtime.units import usable_cores
from zyxf.settings import config

# Where launchers say how many processes they started: MPICH's and Intel's, Open MPI's, and Slurm's srun.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_THREAD_VARIABLES = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")
# Time for the launcher to pass on what was printed, and for ranks that fail together to print theirs.
_LAST_WORDS_SECONDS = 0.5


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
    _end_job_on_error(everyone)
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise DeviceError(
            "zyxf calls MPI from a thread of its own. Leave mpi4py.rc.thread_level as 'multiple'."
        )
    from zyxf.runtime.mpi.courier import Courier

    on_this_host = everyone.Split_type(mpi.COMM_TYPE_SHARED)
    _share_cores(on_this_host)
    _choose_device(on_this_host.rank)
    on_this_host.Free()
    # A communicator of its own, so that a user's MPI calls cannot be taken for its.
    courier = Courier(everyone.Dup())
    atexit.register(courier.close)
    return world.World(axis_name, everyone.rank, everyone.size, courier)


def _import_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"This process was started by an MPI launcher, but mpi4py cannot be loaded ({error}). "
            "In a clone, run `pip install '.[mpi]'`."
        ) from None
    return MPI


def _end_job_on_error(everyone: Any) -> None:
    """Python would otherwise wait in MPI's finalisation, while the other ranks wait for this one."""
    report, pid, rank = sys.excepthook, os.getpid(), everyone.rank

    def report_and_abort(*exception: Any) -> None:
        if os.getpid() != pid:
            return report(*exception)
        try:
            # In one piece, so that ranks that fail together do not mix their lines.
            with contextlib.redirect_stderr(io.StringIO()) as message:
                report(*exception)
            sys.stderr.write(f"Rank {rank} has failed, which ends the job:\n{message.getvalue()}")
            for stream in (sys.stderr, sys.stdout):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            time.sleep(_LAST_WORDS_SECONDS)
        finally:
            everyone.Abort(1)

    sys.excepthook = report_and_abort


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

"""Runs the checks in another process: a bad kernel can crash a driver, hang it, or spoil its context."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from zyxf.check.catalogue import programs_for
from zyxf.check.program import WrongResult, compare
from zyxf.debug.page.roofs import roofs_of
from zyxf.runtime.driver.device import DriverDevice
from zyxf.text import counted

# The name of the one check that is no program.
RATES = "rates"
LONGEST_SECONDS = 120.0
_EXIT_SECONDS = 10
# The second call is the first that is replayed.
_CALLS = 2


class Outcome(NamedTuple):
    name: str
    passed: bool
    seconds: float
    remark: str


def outcomes(names: Sequence[str], open_device: Callable[[], DriverDevice]) -> Iterator[Outcome]:
    """One for each name, in order. After a failure, a new process takes the rest."""
    while names:
        for outcome in _until_failure(names, open_device):
            names = names[1:]
            yield outcome


def _until_failure(names: Sequence[str], open_device: Callable[[], DriverDevice]) -> Iterator[Outcome]:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(names, open_device, sender), daemon=True)
    with sender:
        process.start()
    try:
        for name in names:
            start = time.monotonic()
            try:
                if receiver.poll(LONGEST_SECONDS):
                    passed, remark = receiver.recv()
                else:
                    process.kill()
                    passed, remark = False, f"It had not finished after {LONGEST_SECONDS:g} s."
            except (EOFError, BrokenPipeError):
                process.join()
                passed, remark = False, f"The process crashed, with {_ending(process.exitcode or 0)}."
            yield Outcome(name, passed, time.monotonic() - start, remark)
            if not passed:
                break
        process.join(_EXIT_SECONDS)
    finally:
        receiver.close()
        process.kill()


def _ending(status: int) -> str:
    return f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"


def _work(names: Sequence[str], open_device: Callable[[], DriverDevice], sender: Connection) -> None:
    # Ctrl-C is the parent's to answer.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        device = open_device()
        programs = programs_for(device.target)
        for name in names:
            if name == RATES:
                sender.send((True, _rates(device)))
            else:
                kernels = compare(programs[name], device, _CALLS)
                sender.send((True, counted(len(set(kernels)), "kernel")))
    except WrongResult as error:
        sender.send((False, str(error)))
    except Exception as error:
        sender.send((False, f"{type(error).__name__}: {error}"))


def _rates(device: DriverDevice) -> str:
    bytes_per_second, flops = roofs_of(device)
    products = (f"{kind} matmul: {rate / 1e9:,.1f} GFLOP/s" for kind, rate in flops.items())
    return "\n".join([f"bandwidth: {bytes_per_second / 1e9:,.1f} GB/s", *products])

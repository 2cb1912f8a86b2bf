"""Judges each OpenCL driver by probing it in another process, and keeps the probe result on disk."""

import contextlib
import glob
import itertools
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from zyxf.runtime.cache import store
from zyxf.runtime.opencl.drivers import DRIVER_VARIABLES, Driver, selecting

PROBE_SECONDS = 60
# What mends a driver is often no part of its identity, so a fault is believed only for this long.
_fault_seconds = 3600
_PROBE = Path(__file__).with_name("probe.py")
_VARIABLES = (*DRIVER_VARIABLES, "LD_LIBRARY_PATH", "LD_PRELOAD")
_UNKNOWN_CPU = ("unknown target cpu", "not a recognized processor")

_OUTSIDE_SIGNALS = [getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGKILL")]
_STOPPED = "was stopped from outside"


class ProbeResult(NamedTuple):
    # Whether this process may load the driver.
    is_safe: bool
    # The names of the devices that must not be used.
    failed_devices: list[str]
    # What is wrong, as sentences.
    faults: list[str]
    # Whether all that is wrong is that it has no device here, as is usual for another vendor's driver.
    is_idle: bool
    # In seconds since 1970.
    made_at: float

    def to_json(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @staticmethod
    def from_json(text: bytes) -> "ProbeResult":
        return ProbeResult(**json.loads(text))


def doubt_faults() -> None:
    """Have the drivers that failed probed again, however lately."""
    global _fault_seconds
    _fault_seconds = 0


def probe_result(driver: Driver) -> ProbeResult:
    key = _identity(driver)
    if (text := store.load(key, store.PROBE_RESULT)) is not None:
        result = ProbeResult.from_json(text)
        if not result.faults or 0 <= time.time() - result.made_at < _fault_seconds:
            return result
    result, was_stopped = _probe(driver)
    if not was_stopped:
        store.save(key, result.to_json(), store.PROBE_RESULT)
    return result


def _identity(driver: Driver) -> tuple[str, ...]:
    folders = [*os.getenv("LD_LIBRARY_PATH", "").split(os.pathsep), *glob.glob("/usr/lib/*-linux-gnu*")]
    # A library that is named without a folder is found by the system, whose index changes with each update.
    files = [driver.path, *(os.path.join(folder, driver.path) for folder in folders), "/etc/ld.so.cache"]
    files += [shutil.which("ld") or "", str(_PROBE), sys.executable]
    variables = [
        f"{name}={value}"
        for name, value in sorted(os.environ.items())
        if name.startswith(_VARIABLES) and name != "POCL_CACHE_DIR"
    ]
    return driver.path, *map(_stamp, files), *variables, platform.release(), _processor()


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def _processor() -> str:
    """Machines of different kinds may share a cache folder."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        first = itertools.takewhile(str.strip, lines)
        return "".join(line for line in first if line.startswith(("vendor", "cpu family", "model", "CPU ")))
    return platform.machine()


def _probe(driver: Driver) -> tuple[ProbeResult, bool]:
    """Also says whether the probe was stopped from outside, which tells nothing of the driver."""
    # With its usual cache, PoCL could pass without compiling anything.
    with selecting([driver]) as variables, tempfile.TemporaryDirectory(prefix="zyxf-probe-") as scratch:
        search_path = os.pathsep.join(str(folder) for folder in sys.path if folder)
        environment = {**variables, "POCL_CACHE_DIR": scratch, "PYTHONPATH": search_path}
        command = [sys.executable or "", "-P", str(_PROBE), driver.path, variables.get("PYOPENCL_HOME", "")]
        try:
            output, complaints, status = _run_apart(command, environment)
            ending = _ending(status, complaints)
        except subprocess.TimeoutExpired as late:
            output, complaints, ending = late.stdout or b"", late.stderr or b"", "stopped answering"
        except OSError as error:
            output, complaints, ending = b"", str(error).encode(), "did not start"
    result = _judge(driver, output.decode(errors="replace"), complaints.decode(errors="replace"), ending)
    return result, ending == _STOPPED


def _run_apart(command: list[str], environment: dict[str, str]) -> tuple[bytes, bytes, int]:
    """In a session of its own, which a terminal's Ctrl-C does not reach."""
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as child:
        try:
            return *child.communicate(timeout=PROBE_SECONDS), child.returncode
        finally:
            if child.returncode is None:
                # Its group has the driver's compiler or linker too.
                if os.name == "posix":
                    with contextlib.suppress(OSError):
                        os.killpg(child.pid, signal.SIGKILL)
                child.kill()
                child.wait()


def _ending(status: int, complaints: bytes) -> str:
    # Python that is interrupted as it starts exits with a status.
    if -status in _OUTSIDE_SIGNALS or b"KeyboardInterrupt" in complaints:
        return _STOPPED
    return f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"


def _judge(driver: Driver, output: str, complaints: str, ending: str) -> ProbeResult:
    lines = [json.loads(line[7:]) for line in output.splitlines() if line.startswith("probe: ")]
    facts = {name: fact for line in lines for name, fact in line.items()}

    def result(is_safe: bool, *faults: str, is_idle: bool = False) -> ProbeResult:
        failed = [line["fails"] for line in lines if "fails" in line]
        return ProbeResult(is_safe, failed, [*faults], is_idle, time.time())

    def cause(error: str = "") -> str:
        text = f"{error}\n{complaints}"
        if any(words in text.lower() for words in _UNKNOWN_CPU):
            return "Its compiler does not know this CPU. Install a newer PoCL."
        if "pocl" in facts.get("platform", "").lower() and shutil.which("ld") is None:
            return "PoCL needs the linker `ld` on the PATH (Debian's binutils)."
        return f"It said: {' '.join(text.split())[:600]}" if text.strip() else "It gave no reason."

    if not lines:
        # This is no fault of the driver's. An embedded Python may have no interpreter to start.
        return result(True, f"{driver} is used untested, since Python {ending}. {cause()}")
    if "finished" not in facts:
        return result(False, f"{driver} is passed over: it {ending} while {facts['step']}. {cause()}")
    if "unloadable" in facts:
        return result(False, f"{driver} is passed over: it cannot be loaded ({facts['unloadable']}).")
    if "works" not in facts and "fails" not in facts:
        missing = "device" if "platform" in facts else "platform"
        return result(True, f"{driver} lists no {missing}.", is_idle=True)
    faults = [
        f"{driver} is passed over for {line['fails'].strip()}: it cannot run a kernel. {cause(line['error'])}"
        for line in lines
        if "fails" in line
    ]
    return result("works" in facts, *faults)

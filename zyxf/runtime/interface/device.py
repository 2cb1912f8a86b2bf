"""What every back end provides: a device, its buffers and its executables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Graph

# The note on an error that ended a run which had begun to write.
PART_WAY = "The call had begun to run, so the arguments that were donated to it are lost."


class DriverWarning(UserWarning):
    """A driver is broken or half installed."""


class Buffer(ABC):
    """The memory of one array on a device."""

    __slots__ = ("device", "is_written", "shared")
    device: Device
    # Whether a second array, or NumPy, may see this memory. If so, donation must leave it intact.
    shared: bool
    # Only set once someone has asked.
    is_written: Callable[[], bool]

    @abstractmethod
    def read(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Wait for the contents, and return them on the host."""

    def wait(self) -> None:
        self.device.synchronize()


class MemoryAnalysis(NamedTuple):
    """The device memory of one run. The aliased bytes are those of outputs that reuse donated arguments."""

    argument_size_in_bytes: Dim
    output_size_in_bytes: Dim
    alias_size_in_bytes: Dim
    temp_size_in_bytes: Dim


class Executable(ABC):
    """A graph, ready to run on one device."""

    device: Device
    # The positions of the inputs whose memory a run may overwrite.
    donated: frozenset[int]
    kernels: Sequence[Any]
    # What the tuner found, if it was asked.
    tuning: Any = None

    @abstractmethod
    def memory_analysis(self) -> MemoryAnalysis | None: ...

    def bytes_accessed(self) -> int | None:
        """What one run's kernels read and write, or None if it has no kernels to count."""
        return None

    @abstractmethod
    def run(self, inputs: Sequence[Any], sizes: Mapping[str, int]) -> Sequence[Buffer]:
        """Start the work, and return the buffers that will hold the outputs."""


class MemorySpace(NamedTuple):
    """A kind of memory in which a device's arrays can lie."""

    kind: str


class Device(ABC):
    """A GPU, a CPU, or the NumPy evaluator: a place where arrays lie and programs run.

    `zyxf.devices()` lists them. `backend` is "cuda", "opencl" or "numpy", `platform` is "gpu" or "cpu", `id`
    is the number within the back end, and `device_kind` is the hardware's name.
    """

    backend: str
    platform: str
    # The index among the devices of this back end.
    id: int
    device_kind: str
    driver_version: str
    process_index = 0
    # False for a device of another process.
    is_addressable = True
    # Whether it has a `side_queue`, for collectives that bypass the host.
    has_side_queue = False
    # For a logical device, the one whose hardware it shares.
    original: Device | None = None
    # Whether its driver was loaded by a process that this one is a fork of. If so, every use raises.
    is_inherited = False

    @property
    def shares_host_memory(self) -> bool:
        return self.platform == "cpu"

    @abstractmethod
    def upload(self, contents: np.ndarray) -> Buffer:
        """Copy host data into a buffer on this device. The caller must never change `contents` afterwards."""

    @abstractmethod
    def duplicate(self, buffer: Any) -> Buffer:
        """A new buffer on this device with the contents of `buffer`."""

    @abstractmethod
    def compile(self, graph: Graph, donated: frozenset[int]) -> Executable:
        """Make a graph ready to run here. A run may overwrite the inputs at the positions `donated`."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all the work that has been started."""

    def mark(self) -> Callable[[], bool]:
        """A function that tells, without waiting, whether the work that has been started by now is done."""
        return lambda: True

    @abstractmethod
    def release_memory(self) -> None:
        """Give back the pooled memory that no array is using."""

    def default_memory(self) -> MemorySpace:
        """Where its arrays lie. The `kind` is "device"."""
        return MemorySpace("device")

    def addressable_memories(self) -> list[MemorySpace]:
        """Only `default_memory()`."""
        return [self.default_memory()]

    def memory(self, kind: str) -> MemorySpace:
        """Its memory of this kind, which must be "device"."""
        if kind != self.default_memory().kind:
            raise ValueError(f"{self} has no {kind!r} memory. zyxf keeps arrays only in 'device' memory.")
        return self.default_memory()

    def memory_stats(self) -> dict[str, int] | None:
        """The bytes of zyxf's memory on this device, or None on the numpy device, which keeps no count.

        Arrays and programs hold "bytes_in_use". With the idle blocks that are kept for reuse, that makes
        "pool_bytes", and "peak_bytes_in_use" is the most that this has been. The device has "bytes_limit".
        """
        return None

    def facts(self) -> list[str]:
        """Lines that describe this device's driver and its limits, for a log."""
        return []

    def __deepcopy__(self, memo: object) -> Device:
        return self

    def __str__(self) -> str:
        return f"{self.backend}:{self.id}"

    def __repr__(self) -> str:
        return f"Device({self}, {self.device_kind})"

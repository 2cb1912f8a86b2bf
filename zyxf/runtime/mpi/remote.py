"""Stands for a device of another process, so that a mesh can name it."""

from typing import Any, NoReturn

from zyxf.runtime.interface.device import Device


class RemoteDevice(Device):
    is_addressable = False
    driver_version = "unknown"

    def __init__(self, rank: int, backend: str, platform: str, id: int, device_kind: str) -> None:
        self.process_index, self.backend, self.platform = rank, backend, platform
        self.id, self.device_kind = id, device_kind

    def upload(self, *arguments: Any) -> NoReturn:
        raise ValueError(f"{self} cannot be used alone from this process. Use one of zyxf.local_devices().")

    duplicate = compile = upload  # type: ignore[assignment]

    def synchronize(self) -> None:
        """This process has started no work on it."""

    def release_memory(self) -> None:
        """This process holds none of its memory."""

    def __str__(self) -> str:
        return f"{super().__str__()} of process {self.process_index}"

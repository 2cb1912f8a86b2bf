"""The back ends that have a device on this machine."""

from typing import NamedTuple

from zyxf.runtime import discovery
from zyxf.runtime.interface.device import Device

__all__ = ["backends", "get_backend"]


class Backend(NamedTuple):
    """`runtime_type` is zyxf's name for it, such as "opencl"."""

    runtime_type: str
    platform: str
    platform_version: str

    def devices(self) -> list[Device]:
        return discovery.devices(self.runtime_type)

    def device_count(self) -> int:
        return len(self.devices())

    def local_devices(self) -> list[Device]:
        return self.devices()


def get_backend(platform: str | None = None) -> Backend:
    """The back end of `devices(platform)[0]`, with its `platform`, `platform_version` and `devices()`."""
    device = discovery.devices(platform)[0]
    return Backend(device.backend, device.platform, device.driver_version)


def backends() -> dict[str, Backend]:
    """The default device's back end, by its platform's name. That is "cuda" for CUDA, as in JAX."""
    backend = get_backend()
    return {"cuda" if backend.runtime_type == "cuda" else backend.platform: backend}

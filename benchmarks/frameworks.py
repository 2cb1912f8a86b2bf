"""What a measurement needs of a framework, and how zyxf and JAX provide it."""

import contextlib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchmarks.inputs import Setting
from benchmarks.suite import PROGRAMS

# The ways to run one workload, by name. The fastest is reported.
Variants = dict[str, Callable[..., Any]]


class Plan(NamedTuple):
    """What a compiler tells of a program, where it does."""

    # Arguments, results and temporaries.
    peak_bytes: int | None = None
    kernels: int | None = None


class Framework(Protocol):
    name: str
    version: str
    workloads: Collection[str]

    def variants(self, workload: str, setting: Setting) -> Variants: ...

    def enable_x64(self) -> contextlib.AbstractContextManager[Any]: ...

    def to_device(self, arrays: Any) -> Any: ...

    def to_host(self, arrays: Any) -> Any: ...

    def wait_for(self, arrays: Any) -> None: ...

    def plan(self, function: Any, arguments: tuple[Any, ...]) -> Plan: ...


class JaxLike:
    """zyxf or JAX, which share an interface and so the workloads' source."""

    workloads = PROGRAMS

    def __init__(self, name: str, module: Any) -> None:
        self.name, self.version, self._module = name, module.__version__, module
        # Load the compiler, so that no workload's first call pays for that.
        self.wait_for(module.jit(lambda x: -x)(np.zeros(3, np.float32)))

    def variants(self, workload: str, setting: Setting) -> Variants:
        return {"jit": self._module.jit(PROGRAMS[workload](self._module, setting).function)}

    def enable_x64(self) -> contextlib.AbstractContextManager[Any]:
        return self._module.enable_x64(True)

    def to_device(self, arrays: Any) -> Any:
        return self._module.device_put(arrays)

    def to_host(self, arrays: Any) -> Any:
        return self._module.device_get(arrays)

    def wait_for(self, arrays: Any) -> None:
        self._module.block_until_ready(arrays)

    def plan(self, function: Any, arguments: tuple[Any, ...]) -> Plan:
        compiled, peak = function.lower(*arguments).compile(), None
        # XLA may keep no analysis with a program that came from its disk cache.
        with contextlib.suppress(RuntimeError):
            if memory := compiled.memory_analysis():
                peak = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        return Plan(peak, len(compiled.kernels) if hasattr(compiled, "kernels") else None)

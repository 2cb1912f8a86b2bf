"""The numpy back end, which runs graphs with the evaluator."""

from collections.abc import Mapping, Sequence

import numpy as np

from zyxf.graph.builder import specialise
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import Graph
from zyxf.graph.simplify import simplify
from zyxf.graph.sizing import conditions, require_met
from zyxf.runtime import timeline
from zyxf.runtime.device import Buffer, Device, Executable


class HostBuffer(Buffer):
    __slots__ = ("contents",)

    def __init__(self, device: Device, contents: np.ndarray) -> None:
        self.device = device
        self.shared = False
        self.contents = contents

    def read(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return self.contents


class HostExecutable(Executable):
    kernels = ()

    def __init__(self, device: Device, graph: Graph, donated: frozenset[int]) -> None:
        self.device = device
        self.donated = donated
        self.graph = simplify(graph)
        self._conditions = conditions(graph)

    def memory_analysis(self) -> None:
        """NumPy allocates as it goes, so nothing is known in advance."""

    def run(self, inputs: Sequence[HostBuffer], sizes: Mapping[str, int]) -> list[Buffer]:
        require_met(self._conditions, sizes)
        graph = specialise(self.graph, sizes) if sizes else self.graph
        with timeline.span("program", "the evaluator", str(self.device)):
            return [HostBuffer(self.device, y) for y in evaluate(graph, [x.contents for x in inputs])]


class HostDevice(Device):
    backend = "numpy"
    platform = "cpu"
    id = 0
    device_kind = f"NumPy {np.__version__}"

    def upload(self, contents: np.ndarray) -> Buffer:
        return HostBuffer(self, contents)

    def duplicate(self, buffer: HostBuffer) -> Buffer:
        return HostBuffer(self, buffer.contents)  # The evaluator never overwrites an operand.

    def compile(self, graph: Graph, donated: frozenset[int]) -> Executable:
        return HostExecutable(self, graph, donated)

    def synchronize(self) -> None:
        """The evaluator has finished by the time that it returns."""

    def release_memory(self) -> None:
        """NumPy's memory is not pooled."""


def find_devices() -> list[Device]:
    return [HostDevice()]

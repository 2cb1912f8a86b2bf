"""The numpy back end, which runs graphs with the evaluator."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.debug_flags import PROGRAM_TOPICS, Flags, Topic
from zyxf.graph import dtypes
from zyxf.graph.builder import specialise
from zyxf.graph.collectives import describe, needs_other_processes
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import Graph, all_nodes
from zyxf.graph.printer import format_graph
from zyxf.graph.simplify import simplify
from zyxf.graph.sizing import conditions, require_met
from zyxf.runtime.interface.device import Buffer, Device, Executable
from zyxf.runtime.process import world
from zyxf.runtime.process.communicator import of_processes, using
from zyxf.runtime.reporting import log, timeline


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
        self._name = graph.name

    def memory_analysis(self) -> None:
        """NumPy allocates as it goes, so nothing is known in advance."""

    def run(self, inputs: Sequence[HostBuffer], sizes: Mapping[str, int]) -> list[Buffer]:
        require_met(self._conditions, sizes)
        graph = specialise(self.graph, sizes) if sizes else self.graph
        if Flags.have_been_set:
            self._show()
        with (
            timeline.span("program", "the evaluator", str(self.device), {"program": self._name}),
            self._session(graph),
        ):
            return [HostBuffer(self.device, y) for y in evaluate(graph, [x.contents for x in inputs])]

    def _session(self, graph: Graph) -> contextlib.AbstractContextManager[Any]:
        """Ranks compare all of a graph's collectives from the first."""
        if world.current is None or not needs_other_processes(graph):
            return contextlib.nullcontext()
        listing = [
            describe(node.primitive.label(**node.params), dtypes.storage(x.dtype).name, x.shape)
            for node in all_nodes(graph)
            if node.primitive.is_collective
            for x in [node.operands[0].type]
        ]
        return using(of_processes(world.current.size, self._name, listing))

    def _show(self) -> None:
        for topic in PROGRAM_TOPICS:
            if log.is_due(topic, self):
                graph = format_graph(self.graph).splitlines() if topic is Topic.sched else []
                log.write(topic, f"{self._name} has no kernels: {self.device} evaluates its graph", graph)
        if log.is_on(Topic.kmd):
            log.write(Topic.kmd, f"evaluate {self._name} on {self.device}")


class HostDevice(Device):
    backend = "numpy"
    platform = "cpu"
    id = 0
    device_kind = driver_version = f"NumPy {np.__version__}"

    def twin(self, id: int) -> "HostDevice":
        """Another logical device."""
        twin = HostDevice()
        twin.id = id
        return twin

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

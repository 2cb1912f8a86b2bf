"""Commands as a CUDA graph: one chain of kernel nodes.

It is built node by node. Stream capture could be broken by whatever another thread or the collector does.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

from cuda.bindings import driver

from zyxf.lower.plan import Kernel
from zyxf.runtime.commands import Command, CopyCommand, Recording
from zyxf.runtime.cuda_launch import CudaLauncher, checked, free_with

# The driver checks a copy node against its allocations, which the pool may free. A kernel takes bare numbers.
COPY_KERNEL = Kernel(
    name="copy_bytes",
    preamble=(),
    definition="""\
template <typename Word>
__device__ void copy_words(const char* source, char* destination, long long nbytes) {
    long long first = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    for (long long i = first; i < nbytes / sizeof(Word); i += gridDim.x * (long long)blockDim.x)
        ((Word*)destination)[i] = ((const Word*)source)[i];
}

extern "C" __global__ void copy_bytes(const char* source, char* destination, long long nbytes) {
    long long bits = (long long)source | (long long)destination | nbytes;
    if (bits % 16 == 0) copy_words<int4>(source, destination, nbytes);
    else if (bits % 4 == 0) copy_words<int>(source, destination, nbytes);
    else copy_words<char>(source, destination, nbytes);
}
""",
    group_size=256,
    buffer_count=2,
    size_count=1,
)
_COPY_BYTES_PER_GROUP = 16 * COPY_KERNEL.group_size


def _can_overlap_launches() -> bool:
    major = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    return checked(driver.cuDeviceGetAttribute(major, checked(driver.cuCtxGetDevice()))) >= 9


def _edge(starts_early: bool) -> Any:
    """A kernel that `starts_early` does its own waiting, as every generated one does in its first line."""
    edge = driver.CUgraphEdgeData()
    if starts_early:
        edge.type = int(driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
        edge.from_port = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
    return edge


class CudaGraph(Recording):
    def __init__(
        self,
        commands: Sequence[Command],
        handles: Sequence[int],
        stream: int,
        copier: Callable[[], CudaLauncher],
    ) -> None:
        self._commands = commands
        self._stream = driver.CUstream(stream)
        self._copier = copier
        # Updates name the nodes of the graph, so it lives as long as its instance.
        graph = checked(driver.cuGraphCreate(0))
        free_with(self, driver.cuGraphDestroy, graph)
        self._nodes: list[Any] = []
        for command in commands:
            parameters = self._parameters(command, handles)
            self._nodes.append(checked(driver.cuGraphAddKernelNode(graph, [], 0, parameters)))
        overlaps = _can_overlap_launches()
        edges = [_edge(overlaps and not isinstance(command, CopyCommand)) for command in commands[1:]]
        if edges:
            checked(
                driver.cuGraphAddDependencies(graph, self._nodes[:-1], self._nodes[1:], edges, len(edges))
            )
        self._instance = checked(driver.cuGraphInstantiate(graph, 0))
        free_with(self, driver.cuGraphExecDestroy, self._instance)

    def update(self, positions: Sequence[int], handles: Sequence[int]) -> None:
        for position in positions:
            parameters = self._parameters(self._commands[position], handles)
            checked(driver.cuGraphExecKernelNodeSetParams(self._instance, self._nodes[position], parameters))

    def launch(self) -> None:
        checked(driver.cuGraphLaunch(self._instance, self._stream))

    def _parameters(self, command: Command, handles: Sequence[int]) -> Any:
        addresses = [handles[block] + offset for block, offset in command.locations]
        if isinstance(command, CopyCommand):
            groups = -(-command.nbytes // _COPY_BYTES_PER_GROUP)
            return self._copier().node(groups, addresses, [command.nbytes])
        return cast(CudaLauncher, command.launcher).node(command.groups, addresses, command.sizes)

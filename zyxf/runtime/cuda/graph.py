"""Commands as a CUDA graph: a chain of kernel nodes, with a conditional node for each loop or branch.

It is built node by node. Stream capture could be broken by whatever another thread or the collector does.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, cast

from cuda.bindings import driver

from zyxf.lower.plan.steps import Kernel
from zyxf.runtime.cuda.launch import BINDINGS, CudaLauncher, checked, free_with
from zyxf.runtime.interface.commands import Command, ConditionalCommand, CopyCommand, GraphExec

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
CHOICE_KERNEL = Kernel(
    name="choose_body",
    preamble=(),
    definition="""\
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);

extern "C" __global__ void choose_body(const char* flag, int* stop, long long condition, long long repeats) {
    if (!repeats) return cudaGraphSetConditional(condition, *(const int*)flag);
    // After Ctrl-C a loop ends, and the host learns that it was cut short.
    const bool goes_on = *flag, is_stopped = *stop;
    if (goes_on && is_stopped) *stop = 2;
    cudaGraphSetConditional(condition, goes_on && !is_stopped);
}
""",
    group_size=1,
    buffer_count=2,
    size_count=2,
)


class CudaGraph(GraphExec):
    def __init__(
        self,
        commands: Sequence[Command],
        handles: Sequence[int],
        stream: int,
        launcher_of: Callable[[Kernel], CudaLauncher],
    ) -> None:
        self._commands = commands
        self._stream = driver.CUstream(stream)
        self._launcher_of = launcher_of
        # For each command its nodes: a loop's choice is made both before it and after each step.
        self._nodes: list[list[Any]] = [[] for _ in commands]
        self._conditions: dict[int, Any] = {}
        # Updates name the nodes of the graph, so it lives as long as its instance.
        graph = checked(driver.cuGraphCreate(0))
        free_with(self, driver.cuGraphDestroy, graph)
        self._add_chain(graph, 0, len(commands), handles)
        self._instance = checked(driver.cuGraphInstantiate(graph, 0))
        free_with(self, driver.cuGraphExecDestroy, self._instance)

    def update(self, positions: Sequence[int], handles: Sequence[int]) -> None:
        for position in positions:
            parameters = self._parameters(position, handles)
            for node in self._nodes[position]:
                checked(driver.cuGraphExecKernelNodeSetParams(self._instance, node, parameters))

    def launch(self) -> None:
        checked(driver.cuGraphLaunch(self._instance, self._stream))

    def _add_chain(self, graph: Any, position: int, end: int, handles: Sequence[int]) -> list[Any]:
        """Returns the last node, if there is one."""
        last: list[Any] = []
        while position < end:
            command = self._commands[position]
            if isinstance(command, ConditionalCommand):
                last = self._add_choice(graph, last, position, command, handles)
                position += sum(command.lengths)
            else:
                last = self._add_kernel(graph, last, position, handles)
            position += 1
        return last

    def _add_kernel(self, graph: Any, after: list[Any], position: int, handles: Sequence[int]) -> list[Any]:
        node = checked(
            driver.cuGraphAddKernelNode(graph, after, len(after), self._parameters(position, handles))
        )
        self._nodes[position].append(node)
        return [node]

    def _add_choice(
        self, graph: Any, after: list[Any], position: int, choice: ConditionalCommand, handles: Sequence[int]
    ) -> list[Any]:
        context, kinds = checked(driver.cuCtxGetCurrent()), driver.CUgraphConditionalNodeType
        self._conditions[position] = checked(driver.cuGraphConditionalHandleCreate(graph, context, 0, 0))
        after = self._add_kernel(graph, after, position, handles)
        parameters = driver.CUgraphNodeParams()
        parameters.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        conditional = parameters.conditional
        conditional.handle, conditional.ctx = self._conditions[position], context
        conditional.type = (
            kinds.CU_GRAPH_COND_TYPE_WHILE if choice.repeats else kinds.CU_GRAPH_COND_TYPE_SWITCH
        )
        conditional.size = len(choice.lengths)
        # Version 13 added an argument, for the edges' data.
        edges = (after, None) if BINDINGS >= (13, 0) else (after,)
        node, start = checked(driver.cuGraphAddNode(graph, *edges, 1, parameters)), position + 1
        for body, length in zip(parameters.conditional.phGraph_out, choice.lengths):
            last = self._add_chain(body, start, start + length, handles)
            if choice.repeats:
                self._add_kernel(body, last, position, handles)
            start += length
        return [node]

    def _parameters(self, position: int, handles: Sequence[int]) -> Any:
        command = self._commands[position]
        addresses = [handles[block] + offset for block, offset in command.locations]
        if isinstance(command, CopyCommand):
            groups = -(-command.nbytes // _COPY_BYTES_PER_GROUP)
            return self._launcher_of(COPY_KERNEL).node(groups, addresses, [command.nbytes])
        if isinstance(command, ConditionalCommand):
            condition = ctypes.c_int64(int(self._conditions[position])).value
            return self._launcher_of(CHOICE_KERNEL).node(
                1, [addresses[0], addresses[-1]], [condition, command.repeats]
            )
        return cast(CudaLauncher, command.launcher).node(command.groups, addresses, command.sizes)

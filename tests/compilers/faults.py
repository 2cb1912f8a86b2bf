"""Finds the faults in what one compiler makes of the templates, once it has found planted ones."""

import re

from tests.compilers.back_ends import BACK_ENDS
from tests.compilers.programs import graphs_for
from zyxf.errors import DeviceError
from zyxf.lower.pipeline import lower
from zyxf.lower.plan.steps import Kernel, program_source

# Half of the 256 registers that most GPUs give a work-item.
MOST_SCRATCH_BYTES = 512


def check(name):
    """A line of totals, and the faults."""
    back_end = BACK_ENDS[name]
    for words, kernel in planted(back_end.target).items():
        if not re.search(words, text := " ".join(examine(back_end, [kernel])[0])):
            return "not checked", [f"A planted fault was not reported as {words!r}. {text}"]
    faults, sizes, count = [], [], 0
    for title, graph in graphs_for(back_end.target):
        kernels = lower(graph, back_end.target).kernels
        found, *most = examine(back_end, kernels)
        faults += [f"{title}: {fault}" for fault in found]
        sizes.append(most)
        count += len(set(kernels))
    local, scratch = map(max, zip(*sizes))
    return f"{count} kernels, with up to {local:,} bytes of local memory and {scratch:,} of scratch", faults


def examine(back_end, kernels):
    """The faults, and the most local and scratch memory that any kernel takes."""
    try:
        usages = back_end.compile(program_source(kernels))
    except DeviceError as error:
        return [f"It does not compile. {error}"], 0, 0
    target, faults, sizes = back_end.target, [], [(0, 0)]
    for kernel in dict.fromkeys(kernels):
        local, scratch = usages[kernel.name]
        local += kernel.dynamic_local_bytes
        room = target.dynamic_local_bytes if kernel.dynamic_local_bytes else target.local_memory_bytes
        if local > room:
            faults.append(f"{kernel.name} takes {local:,} bytes of local memory, and there are {room:,}.")
        if scratch > MOST_SCRATCH_BYTES:
            faults.append(f"{kernel.name} spills {scratch:,} bytes for each work-item.")
        sizes.append((local, scratch))
    return faults, *map(max, zip(*sizes))


def planted(target):
    """Faulty kernels, by the words that must report each. Some compilers refuse too much local memory."""
    is_cuda = target.dialect == "cuda"
    head = (
        'extern "C" __global__ void planted(int* x)' if is_cuda else "__kernel void planted(__global int* x)"
    )
    item = "threadIdx.x" if is_cuda else "get_local_id(0)"

    def kernel(space, count):
        fill = f"for (int i = 0; i < {count}; i++) held[i] = x[i] + {item};"
        body = f"{space} int held[{count}]; {fill} x[{item}] = held[x[{item}]];"
        return Kernel("planted", (), f"{head} {{ {body} }}", 1, 1, 0)

    return {
        "does not compile": kernel("misspelt", 1),
        "local memory|shared data|SLM": kernel("__shared__" if is_cuda else "__local", 20_000),
        "spills": kernel("", 1_000),
    }

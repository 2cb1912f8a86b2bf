"""All that running a compiled function takes, as data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from zyxf.core.array import ConcreteArray
from zyxf.core.packed import Formats
from zyxf.core.pytree import PyTreeDef
from zyxf.core.tracing import Closed
from zyxf.graph.types import ArrayType
from zyxf.lower.plan.steps import CallHost, Plan, walk_steps
from zyxf.runtime.execution.runner import PlanRunner
from zyxf.runtime.interface.device import Executable
from zyxf.transforms.saved.needs import Needs, needs_of
from zyxf.transforms.saved.structures import Level, level_of, nodes, twins


class SavedProgram(NamedTuple):
    """A plan with all else that a call needs. The plan's inputs are the constants, then the arguments."""

    plan: Plan
    needs: Needs
    constants: list[ConcreteArray]
    argument_types: list[ArrayType]
    argument_formats: Formats
    result_types: list[ArrayType]
    # Positions among the plan's inputs.
    donated: frozenset[int]
    # Of `(args, kwargs)`.
    argument_levels: list[Level]
    result_levels: list[Level]
    twins: list[int | None]


class TracedFunction(Protocol):
    @property
    def closed(self) -> Closed: ...
    @property
    def result_types(self) -> Sequence[ArrayType]: ...
    @property
    def argument_structure(self) -> PyTreeDef: ...
    @property
    def result_structure(self) -> PyTreeDef: ...


def program_of(
    traced: TracedFunction, executable: Executable, formats: Formats | None, path: Path
) -> SavedProgram:
    if not isinstance(executable, PlanRunner):
        raise ValueError(
            f"Cannot save {path}: The function was compiled for the numpy device, which has no kernels. "
            "Compile it for a CUDA or OpenCL device."
        )
    if executable.plan.ranks > 1:
        raise ValueError(
            f"Cannot save {path}: The function has collectives across processes, so it belongs to this job. "
            "Save the function that one process runs."
        )
    for step in walk_steps(executable.plan.steps):
        if isinstance(step, CallHost):
            name = getattr(step.function, "name", "a callback")
            raise ValueError(
                f"Cannot save {path}: The function calls Python ({name}), which a file cannot hold. "
                "Callbacks and debug.print do that. Do that step outside the function."
            )
    captures: Any = traced.closed.captures
    if not all(isinstance(capture, ConcreteArray) for capture in captures):
        raise TypeError(
            f"Cannot save {path}: The function closed over a traced value. Make that an argument."
        )
    if any(capture.is_deleted() for capture in captures):
        raise RuntimeError(f"Cannot save {path}: An array that the function closed over has been deleted.")
    types = list(traced.closed.graph.input_types[len(captures) :])
    return SavedProgram(
        executable.plan,
        needs_of(executable.plan, executable.device.target),
        list(captures),
        types,
        formats[len(captures) :] if formats else (None,) * len(types),
        list(traced.result_types),
        executable.donated,
        [level_of(node) for _, node in nodes(traced.argument_structure)],
        [level_of(node) for _, node in nodes(traced.result_structure)],
        twins(traced.result_structure, traced.argument_structure),
    )

"""Compiles a function for example arguments, as a call would, and names its inputs and results."""

import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from zyxf.core import pytree
from zyxf.core.array import ConcreteArray, is_array_like
from zyxf.core.tracing import live, to_array
from zyxf.graph.dims import size_names
from zyxf.lower.explain.costs import Sizes
from zyxf.lower.explain.report import LoweringReport, Phase
from zyxf.runtime.execution.runner import PlanRunner
from zyxf.runtime.host import HostExecutable
from zyxf.runtime.interface.device import Executable
from zyxf.transforms.arguments import name_of, require_callable
from zyxf.transforms.staging.jit import Jitted, jit, prepare_call
from zyxf.transforms.staging.selections import parameters_of
from zyxf.transforms.staging.stages import Compiled, Traced


@dataclass(frozen=True)
class Subject:
    name: str
    executable: Executable
    # None on the numpy device.
    report: LoweringReport | None
    phases: Sequence[Phase]
    input_names: Sequence[str]
    result_names: Sequence[str]
    # What a run takes, or None if only the type of one is known, or if it needs a mesh's other devices.
    operands: Sequence[Any] | None
    sizes: Sizes


def subject_of(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tool: str) -> Subject:
    require_callable(f, tool)
    if isinstance(f, Compiled):
        raise TypeError(f"{tool} traces its function, so pass the jitted one and not what compile() gave.")
    if isinstance(f, types.MethodType) and isinstance(f.__func__, Jitted):
        f, args = f.__func__, (f.__self__, *args)
    jitted = f if isinstance(f, Jitted) else jit(f)
    function, traced, executable, leaves, sizes, part = prepare_call(jitted, args, kwargs)

    if isinstance(executable, HostExecutable):
        report = None
        phases: Sequence[Phase] = [
            Phase("traced", part or traced.closed.graph),
            Phase("simplified", executable.graph),
        ]
    else:
        assert isinstance(executable, PlanRunner)
        executable = executable.serving(sizes) if sizes else executable
        report = executable.program.report
        assert report is not None
        phases = report.phases
    operands = [*traced.closed.captures, *(live(to_array(x)) if is_array_like(x) else x for x in leaves)]
    named = {
        name for type in traced.closed.graph.input_types for dim in type.shape for name in size_names(dim)
    }
    return Subject(
        str(name_of(function)),
        executable,
        report,
        phases,
        ["the device's number"] * (part is not None) + _input_names(function, traced),
        pytree.leaf_names(traced.result_structure, "result"),
        operands
        if part is None and all(isinstance(operand, ConcreteArray) for operand in operands)
        else None,
        sizes if named <= sizes.keys() else None,
    )


def _input_names(function: Callable[..., Any], traced: Traced) -> list[str]:
    parameters = parameters_of(function) or []
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")

    def argument(place: int | str) -> str:
        if isinstance(place, str):
            return place
        return positional[place] if place < len(positional) else f"{rest}[{place - len(positional)}]"

    paths = pytree.leaf_paths(traced.argument_structure)
    return [
        *(f"closed-over array {number}" for number in range(len(traced.closed.captures))),
        *(argument(place) + "".join(map(str, path[2:])) for place, path in zip(traced.places, paths)),
    ]

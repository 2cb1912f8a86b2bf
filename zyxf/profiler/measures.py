"""Gives each recorded launch its Python lines, its bytes, its arithmetic and their least time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph.nodes import SourceLine
from zyxf.runtime.reporting.timeline import Span, StepRun

if TYPE_CHECKING:
    from zyxf.lower.explain.work import Work

# The roof of a kernel's arithmetic, by the dtype that it gives the tensor cores.
_ROOFS: dict[Any, str] = {
    None: "float32",
    dtypes.FLOAT32: "TF32",
    dtypes.BFLOAT16: "bfloat16",
    dtypes.FLOAT16: "bfloat16",
}


class Place(NamedTuple):
    """The part of a program that a kernel does."""

    # The one with the most work first.
    lines: tuple[SourceLine, ...] = ()
    scope: str = ""
    is_backward: bool = False


class Measure(NamedTuple):
    span: Span
    place: Place = Place()
    nbytes: int | None = None
    flops: int | None = None
    shapes: tuple[tuple[int, ...], ...] = ()
    roof_seconds: float | None = None


def measured(spans: Sequence[Span]) -> list[Measure]:
    known: dict[Any, tuple[Any, ...]] = {}
    roofs: dict[Any, Any] = {}
    measures = []
    for span in spans:
        key = span.run and (span.run.program, span.run.position, span.run.caller, *span.run.sizes.items())
        if key not in known:
            known[key] = _facts(span.run, roofs) if span.run else ()
        measures.append(Measure(span, *known[key]))
    return measures


def _facts(run: StepRun, roofs: dict[Any, Any]) -> tuple[Any, ...]:
    """A kernel that has no lines of its own, as that of an operation outside jit, has its caller's."""
    caller, device = (run.caller,) if run.caller else (), run.program.device
    if (report := run.program.report) is None:
        return (Place(caller),)
    if device not in roofs:
        roofs[device] = _roofs_of(device)
    work = report.works[run.position]
    place, cost = (
        Place(tuple(work.lines) or caller, work.scope, work.is_backward),
        work.cost(report.plan, run.sizes),
    )
    shapes = tuple(tuple(dims.resolve(n, run.sizes) for n in type.shape) for type in work.largest_operands)
    return place, *cost, shapes, _roof_seconds(work, *cost, roofs[device])


def _roofs_of(device: Any) -> Any:
    """None if the program has left no memory to measure them in."""
    # Imported late, so that `import zyxf` stays quick.
    from zyxf.debug.page.roofs import roofs_of

    try:
        return roofs_of(device)
    except MemoryError:
        return None


def _roof_seconds(work: Work, nbytes: int | None, flops: int | None, roofs: Any) -> float | None:
    rate = roofs and roofs.flops.get(_ROOFS.get(work.tensor_dtype))
    if not rate or nbytes is None or flops is None:
        return None
    return max(nbytes / roofs.bytes_per_second, flops / rate)

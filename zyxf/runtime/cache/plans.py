"""Keeps plans on disk, so that a later process neither lowers a graph again nor imports what does."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

from zyxf.graph import IMPORTED_AT_NS, dims
from zyxf.graph.digest import Describer, Indescribable, graph_digest
from zyxf.graph.nodes import Graph
from zyxf.lower.observer import Observer
from zyxf.lower.plan.serialise import plan_from_json, plan_to_json
from zyxf.lower.plan.steps import Picks, Plan
from zyxf.lower.render.paths import PACKAGE, TEMPLATES
from zyxf.lower.target import Target
from zyxf.runtime.cache import store
from zyxf.runtime.interface.device import Device
from zyxf.runtime.process.gc_pause import rare_collections
from zyxf.runtime.reporting import timeline
from zyxf.runtime.reporting.program import CompiledProgram
from zyxf.settings import config, enable_x64

if TYPE_CHECKING:
    from zyxf.lower.explain.report import LoweringReport


class _PhaseTimer(Observer):
    def phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        return timeline.compile_phase(name)


def cached_program(
    graph: Graph, device: Device, target: Target, donated: frozenset[int], picks: Picks | None
) -> CompiledProgram:
    # Without its memo, which will hold the executable, and so would make a cycle.
    bare, has_x64 = dataclasses.replace(graph), config.read("enable_x64")

    def lower_again() -> "LoweringReport":
        from zyxf.lower.explain.report import report_of

        with enable_x64(has_x64), dims.strict_comparisons(False), rare_collections():
            return report_of(bare, target, donated, picks)

    return CompiledProgram(graph.name, device, cached_plan(graph, target, donated, picks), lower_again)


def cached_plan(graph: Graph, target: Target, donated: frozenset[int], picks: Picks | None = None) -> Plan:
    with timeline.compile_phase("the cache of plans"):
        key = plan_key(graph, target, donated)
        if key is not None and picks:
            key += (repr(sorted(picks.items())),)
        if key is not None and (text := store.load(key, store.PLAN)) is not None:
            with contextlib.suppress(ValueError):
                return plan_from_json(text)

    with timeline.compile_phase("importing the compiler"):
        from zyxf.lower.choices import Choices
        from zyxf.lower.pipeline import lower

    plan = lower(graph, target, donated, Choices.of(picks), _PhaseTimer())
    with timeline.compile_phase("the cache of plans"):
        # Modules and templates are loaded as they are needed, so an edit may have reached this plan.
        if key is not None and not _edited_since_import():
            store.save(key, plan_to_json(plan).encode(), store.PLAN)
    return plan


def plan_key(graph: Graph, target: Target, donated: frozenset[int]) -> tuple[str, ...] | None:
    """All that a plan depends on. None if that is not all data, as when the graph calls Python."""
    compiler = compiler_digest()
    if compiler is None:
        return None
    # NumPy folds the constants.
    setting = target, tuple(sorted(donated)), config.read("enable_x64"), np.__version__, ml_dtypes.__version__
    try:
        return compiler, graph_digest(graph), Describer().describe(setting)
    except Indescribable:
        return None


@functools.cache
def _compiler_files() -> list[str]:
    return [
        str(path)
        for folder in (PACKAGE / "graph", PACKAGE / "lower", TEMPLATES)
        for path in sorted(folder.rglob("*"))
        if path.suffix in (".py", ".pyc", ".j2") and path.parent.name != "__pycache__"
    ]


@functools.cache
def compiler_digest() -> str | None:
    """Of the code that lowers. None if its files may no longer be what this process runs."""
    digest = hashlib.sha256()
    try:
        for path in map(Path, _compiler_files()):
            contents = path.read_bytes()
            digest.update(f"{path.parent.name}/{path.name} {len(contents)}\n".encode() + contents)
    except OSError:
        return None
    return None if _edited_since_import() else digest.hexdigest()


def _edited_since_import() -> bool:
    try:
        # Unlike the time of modification, this one is not carried over by a copy or an installer.
        changes = [os.stat(path).st_ctime_ns for path in _compiler_files()]
    except OSError:
        return True
    now = time.time_ns()
    return any(IMPORTED_AT_NS <= change <= now for change in changes)

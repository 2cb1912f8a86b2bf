"""Compiles a graph with the choices that are kept for it, and tunes it first if there are none."""

from zyxf.debug_flags import Topic
from zyxf.graph.collectives import needs_other_processes
from zyxf.graph.digest import Describer, loose_digest
from zyxf.graph.nodes import Graph
from zyxf.runtime.cache.plans import compiler_digest
from zyxf.runtime.driver.device import DriverDevice
from zyxf.runtime.interface.device import Executable
from zyxf.runtime.reporting import log, timeline
from zyxf.tuning import records


def compile_tuned(graph: Graph, device: DriverDevice, donated: frozenset[int], seconds: float) -> Executable:
    if needs_other_processes(graph):
        from zyxf.runtime.mpi.on_host import from_rank_zero

        # With other picks, ranks would round differently, and their parameters would drift apart.
        shared = from_rank_zero(lambda: records.encode(_tuning(graph, device, donated, seconds)), "tuning")
        tuning = records.decode(shared)
        assert tuning is not None
    else:
        tuning = _tuning(graph, device, donated, seconds)
    executable = device.compile(graph, donated, picks={pick.key: pick.settings for pick in tuning.picks})
    executable.tuning = tuning
    return executable


def _tuning(graph: Graph, device: DriverDevice, donated: frozenset[int], seconds: float) -> records.Tuning:
    setting = device.device_kind, device.driver_version, device.cublas_version, device.target, seconds
    key = compiler_digest() or "", loose_digest(graph), Describer().describe((*setting, *sorted(donated)))
    tuning = records.recall(key)
    is_recalled, name = tuning is not None, graph.name
    if tuning is None:
        # Imported late, since a program that has been tuned needs no lowering.
        from zyxf.tuning.tuner import tune

        if log.is_on(Topic.autotune):
            log.write(Topic.autotune, f"tuning {name} on {device} for up to {seconds:g} s")
        with timeline.compile_phase("tuning"):
            tuning = records.keep(key, tune(graph, device, seconds))
    if log.is_on(Topic.autotune):
        heading, *picks = str(tuning).splitlines()
        log.write(Topic.autotune, f"{name}{', from the cache' * is_recalled}: {heading}", picks)
    return tuning

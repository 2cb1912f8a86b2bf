"""Compiles a graph with the choices that are kept for it, and tunes it first if there are none."""

from zyxf.graph.digest import Describer, loose_digest
from zyxf.graph.nodes import Graph
from zyxf.runtime.device import Executable
from zyxf.runtime.driver import DriverDevice
from zyxf.runtime.plan_cache import compiler_digest
from zyxf.tuning import records


def compile_tuned(graph: Graph, device: DriverDevice, donated: frozenset[int], seconds: float) -> Executable:
    setting = device.device_kind, device.driver_version, device.cublas_version, device.target, seconds
    key = compiler_digest() or "", loose_digest(graph), Describer().describe((*setting, *sorted(donated)))
    tuning = records.recall(key)
    if tuning is None:
        # Imported late, since a program that has been tuned needs no lowering.
        from zyxf.tuning.tuner import tune

        tuning = records.keep(key, tune(graph, device, seconds))
    executable = device.compile(graph, donated, picks={pick.key: pick.settings for pick in tuning.picks})
    executable.tuning = tuning
    return executable

"""Runs a graph of whole arrays on a mesh: partitions it once, and gives each device the same program."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.core import eager
from zyxf.core.array import Array, ConcreteArray, given_sharding, mark_donated
from zyxf.core.meshes import AbstractMesh, Mesh, get_mesh
from zyxf.core.nan_checks import checks_values, fault_in
from zyxf.core.sharded import Placement, ShardedArray, parts_of, placement_of, shared_with
from zyxf.core.shardings import NamedSharding, nearest_spec, split_by
from zyxf.core.source import user_line
from zyxf.debug_flags import Topic
from zyxf.graph.collectives import communicates
from zyxf.graph.mesh_ops import meshes_of
from zyxf.graph.nodes import Graph
from zyxf.graph.partition.moving import DEVICE_NUMBER
from zyxf.graph.partition.pipeline import partition
from zyxf.graph.splits import NONE, Splits, mesh_in
from zyxf.runtime.interface.device import Device, Executable
from zyxf.runtime.mesh.members import run_together
from zyxf.runtime.process import world
from zyxf.runtime.reporting import log, timeline
from zyxf.text import counted


def placement_in(x: object) -> Placement | None:
    return x._placement if type(x) is ShardedArray else None


def program_for(
    graph: Graph, placements: tuple[Placement | None, ...], is_whole: bool = True
) -> "MeshProgram":
    """Unless it `is_whole`, the graph is one operation outside `jit`."""
    key = "on a mesh", placements, is_whole, None if any(placements) else get_mesh()
    if key not in graph.derived:
        with timeline.compile_phase("partitioning", graph.name):
            graph.derived[key] = MeshProgram(graph, placements, is_whole)
    program: MeshProgram = graph.derived[key]
    return program


def _common_meshes(name: str, meshes: Sequence[Mesh | AbstractMesh]) -> list[Mesh]:
    """Each of `meshes`, over the devices that they must all have."""
    first = next((mesh for mesh in (*meshes, get_mesh()) if isinstance(mesh, Mesh) and not mesh.empty), None)
    if first is None:
        raise ValueError(f"{name} uses {meshes[0]}, which has no devices. Choose them with zyxf.set_mesh.")
    for mesh in meshes:
        is_alike = isinstance(mesh, AbstractMesh) or list(mesh.devices.flat) == list(first.devices.flat)
        if mesh.size != first.size or not is_alike:
            raise ValueError(
                f"{name} received incompatible devices: {_described(first)}, and {_described(mesh)}. "
                "One program takes the same devices in the same order. Move the arrays with zyxf.device_put."
            )
        if not first._can_meet(with_devices(mesh, first)):
            raise NotImplementedError(
                f"{name} uses both {first} and {mesh}, whose axes cut across each other. Move the arrays "
                "to one of them with zyxf.device_put."
            )
    return [with_devices(mesh, first) for mesh in dict.fromkeys(meshes)]


def _described(mesh: Mesh | AbstractMesh) -> str:
    return f"{mesh} of {', '.join(map(str, mesh.devices.flat))}" if isinstance(mesh, Mesh) else str(mesh)


def with_devices(mesh: Mesh | AbstractMesh, like: Mesh) -> Mesh:
    if isinstance(mesh, Mesh):
        return mesh
    return Mesh(like.devices.reshape(mesh.axis_sizes), mesh.axis_names, mesh.axis_types)


class MeshProgram:
    def __init__(self, graph: Graph, placements: Sequence[Placement | None], is_whole: bool) -> None:
        self.name, self._is_whole = graph.name, is_whole
        if not all(isinstance(type.size, int) for type in graph.input_types):
            raise NotImplementedError(
                f"{self.name} runs on several devices, so it cannot be lowered for dynamic sizes."
            )
        self._meshes = _common_meshes(self.name, [*(p.mesh for p in placements if p), *meshes_of(graph)])
        self.mesh = mesh = self._meshes[0]
        self._takes_sharded = any(placements)
        self._result_types = graph.output_types
        self._result_meshes = [mesh] * len(self._result_types)
        given = [placement.splits if placement else None for placement in placements]
        unreduced = [placement.unreduced if placement else NONE for placement in placements]
        self.graph, inputs, outputs, self.collectives = partition(
            graph, mesh._factors, given, unreduced, self._settle
        )
        self.inputs = [own or placement_of(mesh, splits, NONE) for own, splits in zip(placements, inputs)]
        self.outputs = [placement_of(own, splits, NONE) for own, splits in zip(self._result_meshes, outputs)]
        # A result that lies as an argument does reports the same sharding, however that is spelled.
        alike = {(p, type.shape): at for at, (p, type) in enumerate(zip(placements, graph.input_types))}
        self._models = [
            None if p.mesh.explicit_axes else alike.get((p, type.shape))
            for p, type in zip(self.outputs, self._result_types)
        ]
        self._devices = placement_of(mesh, NONE, NONE).devices
        self._numbers = {
            n: ConcreteArray(DEVICE_NUMBER, np.array(n, np.int32), None, d) for n, d in self._devices.items()
        }
        # The parts of the last array from outside the mesh at each position, for as long as that lives.
        self._divided: dict[int, tuple[weakref.ref[Array], Sequence[ConcreteArray]]] = {}

    def _settle(self, number: int, splits: Splits) -> Splits:
        """A result gets the splits that a `PartitionSpec` can say. Outside `jit` that waits until it is asked
        for, since the next operation often undoes a reshape."""
        typed, shape = mesh_in(self._result_types[number]), self._result_types[number].shape
        meshes = self._meshes if typed is None else [with_devices(typed, self.mesh)]
        nearest = {
            mesh: split_by(NamedSharding(mesh, nearest_spec(mesh, splits, shape)), shape) for mesh in meshes
        }
        mesh = self._result_meshes[number] = next(
            (mesh for mesh in meshes if nearest[mesh] == splits), meshes[0]
        )
        return nearest[mesh] if self._is_whole or mesh.is_multi_process else splits

    @functools.cached_property
    def shardings(self) -> list[list[NamedSharding]]:
        """Those of the inputs, and those of the outputs."""
        sides = (self.inputs, self.graph.input_types[1:]), (self.outputs, self.graph.output_types)
        return [
            [NamedSharding(p.mesh, nearest_spec(p.mesh, p.splits, t.shape)) for p, t in zip(*side)]
            for side in sides
        ]

    def executables(self, donated: frozenset[int], autotune: bool | None) -> dict[Device, Executable]:
        self._show()
        shifted = frozenset(position + 1 for position in donated)
        if autotune:
            raise NotImplementedError(f"{self.name} cannot be tuned, since it runs on several devices.")
        return {
            device: eager.compiled(self.graph, device, shifted, None, False)
            for device in self._devices.values()
        }

    def _show(self) -> None:
        if log.is_due(Topic.sched, self) and (self._is_whole or self.collectives):
            heading = f"{self.name} on {self.mesh}: {counted(len(self.collectives), 'collective')}"
            log.write(Topic.sched, heading, map(str, self.collectives))

    def run(
        self,
        operands: Sequence[ConcreteArray],
        donated: frozenset[int] = frozenset(),
        autotune: bool | None = None,
    ) -> list[Array]:
        checks_nans = self._is_whole and checks_values()
        parts = [self._parts(position, x, position in donated) for position, x in enumerate(operands)]
        arguments = {n: [self._numbers[n], *(own[at] for own in parts)] for at, n in enumerate(self._devices)}
        if self._is_whole:
            executables, types = self.executables(donated, autotune), self.graph.output_types
            jobs: dict[int, Callable[[], Any]] = {
                n: functools.partial(eager.run_executable, executables[device], arguments[n], types, device)
                for n, device in self._devices.items()
            }
        else:
            self._show()
            jobs = {
                n: functools.partial(_op_by_op, self.graph, arguments[n], d) for n, d in self._devices.items()
            }
        try:
            found = self._run_all(jobs)
        finally:
            lost = [
                operands[position] for position in donated if any(x.is_deleted() for x in parts[position])
            ]
            mark_donated(lost, user_line() if lost else None)
        results: list[Any] = list(map(ShardedArray, self._result_types, self.outputs, zip(*found)))
        for result, model in zip(results, self._models):
            if model is not None and (sharding := given_sharding(operands[model])):
                result._sharding = sharding
        if checks_nans and (fault := fault_in([part for own in found for part in own])):
            raise FloatingPointError(
                f"invalid value ({fault}) encountered in {self.name}, called at {user_line()}. On several "
                "devices zyxf does not search for its cause, but with disable_jit each operation is checked."
            )
        return results

    def run_as_compiled(self, operands: Sequence[ConcreteArray], donated: frozenset[int]) -> list[Array]:
        """As `run`, for operands that may not be those that it was made for."""
        for x, placement, sharding in zip(operands, self.inputs, self.shardings[0]):
            own = placement_in(x) or placement
            if (own.splits, own.unreduced, own.devices) != (
                placement.splits,
                placement.unreduced,
                placement.devices,
            ):
                raise ValueError(
                    f"{self.name} was compiled for {sharding}, but got an array with {x.sharding}."
                )
        return self.run(operands, donated)

    def _run_all(self, jobs: Mapping[int, Callable[[], Any]]) -> list[Any]:
        if not communicates(self.graph):
            return [job() for job in jobs.values()]
        devices, with_others = list(self.mesh.devices.flat), None
        if self.mesh.is_multi_process:
            if world.current is None or world.current.thread is None:
                raise RuntimeError(
                    f"{self.name} uses the devices of other processes, but this one has left its job."
                )
            listing = [f"{each.name} of {each.operand}" for each in self.collectives]
            with_others = world.current.thread.between_devices(
                self.name, listing, [device.process_index for device in devices]
            )
        return run_together(jobs, self.name, devices, with_others)

    def _parts(self, position: int, x: ConcreteArray, is_donated: bool) -> Sequence[ConcreteArray]:
        if type(x) is ShardedArray:
            return x._live_parts()
        if x.committed is not None and self._takes_sharded:
            raise ValueError(
                f"{self.name} received incompatible devices: one array is on {self.mesh}, and another was "
                f"put on {x.committed}. Move that one with zyxf.device_put."
            )
        known = self._divided.get(position)
        if known is not None and known[0]() is x and not (is_donated or x.is_deleted()):
            return known[1]
        parts = parts_of(x, self.inputs[position])
        if self._is_whole and not is_donated:
            divided = self._divided
            divided[position] = weakref.ref(x, lambda _: divided.pop(position, None)), parts
        return parts


def _op_by_op(graph: Graph, arguments: Sequence[ConcreteArray], device: Device) -> list[ConcreteArray]:
    """One operation becomes a few on each device, which are not worth a compilation."""
    known = dict(zip(graph.inputs, arguments))
    for node in graph.nodes:
        results: Any = eager.run_primitive(node.primitive, [known[x] for x in node.operands], node.params)
        known.update(zip(node.results, results))
    made = [known[output] for output in graph.outputs]
    return [
        x if x.committed is device and not any(x is y for y in arguments) else shared_with(x, device)
        for x in made
    ]

"""Runs a plan on a CUDA or OpenCL device."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zyxf.graph.dims import resolve
from zyxf.lower.plan import Plan, walk_steps
from zyxf.runtime.actions import Action, Binder, run_all
from zyxf.runtime.device import Buffer, Executable, MemoryAnalysis
from zyxf.runtime.driver import DriverDevice, PooledBuffer
from zyxf.runtime.pool import size_class


class _Binding(NamedTuple):
    """A plan at particular sizes."""

    actions: list[Action]
    # The size classes of the results, then of the arenas.
    allocations: list[int]
    # For each slot that a step touches: the slot, its block among inputs and allocations, and its window.
    places: list[tuple[int, int, tuple[int, int] | None]]


class PlanRunner(Executable):
    device: DriverDevice

    def __init__(self, device: DriverDevice, plan: Plan, donated: frozenset[int]) -> None:
        self.device = device
        self.plan = plan
        self.donated = donated
        self.kernels = plan.kernels
        distinct = list({kernel.name: kernel for kernel in self.kernels}.values())
        launchers = device.load(distinct) if distinct else []
        self._binder = Binder(
            device, {kernel.name: launcher for kernel, launcher in zip(distinct, launchers)}
        )
        self._first_block = {
            "input": 0,
            "result": len(plan.inputs),
            "arena": len(plan.inputs) + len(plan.results),
        }
        self._outputs = [self._block_number(slot) for slot in plan.outputs]
        self._bindings: dict[tuple[tuple[str, int], ...], _Binding] = {}

    def memory_analysis(self) -> MemoryAnalysis | None:
        plan = self.plan
        outputs = [plan.slots[slot] for slot in plan.outputs]
        reused = sum(slot.nbytes for slot in outputs if slot.home == "input")
        return MemoryAnalysis(
            sum(plan.inputs), sum(slot.nbytes for slot in outputs), reused, sum(plan.arenas)
        )

    def run(self, inputs: Sequence[PooledBuffer], sizes: Mapping[str, int]) -> list[Buffer]:
        device, key = self.device, tuple(sizes.items())
        with device.active:
            actions, allocations, places = self._bindings.get(key) or self._bind(key)
            # The arenas go back to the pool when this returns. Later work queues behind this run's.
            buffers = [*inputs, *[PooledBuffer(device, device.pool.take(nbytes)) for nbytes in allocations]]
            handles: list[Any] = [None] * len(self.plan.slots)
            for slot, number, window in places:
                block = buffers[number].block
                handles[slot] = block.handle if window is None else device.window(block, *window)
            run_all(actions, handles, dict(sizes))
        return [buffers[number] for number in self._outputs]

    def _block_number(self, slot: int) -> int:
        home, number, _, _ = self.plan.slots[slot]
        return self._first_block[home] + number

    def _bind(self, key: tuple[tuple[str, int], ...]) -> _Binding:
        plan, sizes = self.plan, dict(key)
        places = []
        for slot in dict.fromkeys(slot for step in walk_steps(plan.steps) for slot in step.slots):
            offset, nbytes = (resolve(dim, sizes) for dim in plan.slots[slot][2:])
            is_part = (
                plan.slots[slot].home == "arena"
                and plan.slots[slot].nbytes != plan.arenas[plan.slots[slot].number]
            )
            places.append((slot, self._block_number(slot), (offset, nbytes) if is_part else None))
        allocations = [size_class(resolve(nbytes, sizes)) for nbytes in (*plan.results, *plan.arenas)]
        if len(self._bindings) >= 256:
            self._bindings.clear()
        binding = self._bindings[key] = _Binding(self._binder.bind(plan.steps, sizes), allocations, places)
        return binding

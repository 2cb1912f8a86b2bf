"""The steps of what a plan runs itself: loops, branches, callbacks, collectives and users' kernels."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph.collectives import SUMS
from zyxf.graph.control import COND, SCAN, WHILE, carry_count, loop_params
from zyxf.graph.dims import Dim
from zyxf.graph.libraries import CUSOLVER, LAPACK
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Node, Primitive, Value
from zyxf.graph.opaque import BARRIER, EFFECT_CALLBACK, PURE_CALLBACK, Callback
from zyxf.graph.user_kernels import USER_KERNEL
from zyxf.lower.analysis.primitives import (
    FINISH_COLLECTIVE,
    IS_PARALLEL,
    JOIN,
    LIBRARY_MATMUL,
    START_COLLECTIVE,
)
from zyxf.lower.plan.memory import storage_bytes
from zyxf.lower.plan.steps import (
    Branch,
    CallHost,
    FinishCollective,
    HostArray,
    Repeat,
    RepeatWhile,
    StartCollective,
    Step,
)
from zyxf.lower.schedule.alternating import Places, other_slots
from zyxf.lower.schedule.context import StepContext
from zyxf.lower.schedule.libraries import cublas_steps, routine_steps
from zyxf.lower.user.launches import launch_user_kernel


def updated_operands(node: Node) -> dict[Value, Value]:
    """The results of a step that could be made in the memory of an operand, each with that operand."""
    if node.primitive is COND:
        passed_on = {
            node.operands[1 + branch.inputs.index(output)]: result
            for branch in COND.params(node)["branches"]
            for result, output in zip(node.results, branch.outputs)
            if output in branch.inputs
        }
        return {result: operand for operand, result in passed_on.items()}
    if node.primitive is FINISH_COLLECTIVE:
        return {node.result: node.operands[0]}
    if node.primitive in (SCAN, WHILE):
        return dict(zip(node.results[: carry_count(node)], node.operands[loop_params(node)["constants"] :]))
    return {}


def _own_slots(schedule: StepContext, node: Node, *others: int) -> tuple[int, ...]:
    slots = [*map(schedule.slot_of, (*node.operands, *node.results)), *others]
    return tuple(schedule.table.region(slot).slot for slot in slots)


def _start_carries(schedule: StepContext, node: Node) -> tuple[list[int], list[Step]]:
    pairs = [
        (schedule.slot_of(initial), schedule.slot_of(result))
        for result, initial in updated_operands(node).items()
    ]
    return [carry for _, carry in pairs], [
        schedule.table.copy(start, carry) for start, carry in pairs if start != carry
    ]


def _scan(schedule: StepContext, node: Node) -> list[Step]:
    """The body reads its rows from the sequences, and writes its own into the stacks, where they lie."""
    params = SCAN.params(node)
    body, length, counter = params["body"], params["length"], f"step{schedule.depth}"
    constants, _, sequences = sections(node.operands, params["constants"], params["carries"])
    carries, steps = _start_carries(schedule, node)
    fixed, stacks = list(map(schedule.slot_of, constants)), node.results[len(carries) :]

    def places(done: Dim, before: list[int], after: list[int]) -> Places:
        """For the step that follows `done` others, and takes the carries from `before` to `after`."""
        row = length - 1 - done if params["reverse"] else done

        def rows(stacks: Sequence[Value]) -> list[int]:
            sizes = [storage_bytes(stack) // length for stack in stacks]
            return [
                schedule.table.part(schedule.slot_of(x), row * size, size) for x, size in zip(stacks, sizes)
            ]

        return Places([*fixed, *before, *rows(sequences)], before, after + rows(stacks))

    def loop(count: Dim, *turns: Places) -> Step:
        inner = tuple(step for turn in turns for step in schedule.nested(body, *turn))
        return Repeat(_own_slots(schedule, node), (inner,), counter, count, IS_PARALLEL in body.derived)

    done = dims.named(counter) - 1
    others = other_slots(schedule, node, carries, functools.partial(places, done))
    if others is None:
        return [*steps, loop(length, places(done, carries, carries))]
    pairs, odd = divmod(dims.fixed(length), 2)
    steps += [loop(1, places(done, carries, carries))] if odd else []
    return [
        *steps,
        loop(pairs, places(2 * done + odd, carries, others), places(2 * done + odd + 1, others, carries)),
    ]


def _while(schedule: StepContext, node: Node) -> list[Step]:
    params = WHILE.params(node)
    carries, steps = _start_carries(schedule, node)
    inputs, going = (
        [*map(schedule.slot_of, node.operands[: params["constants"]]), *carries],
        schedule.table.new(1),
    )
    test = schedule.nested(params["condition"], inputs, [], [going])
    body = schedule.nested(params["body"], inputs, carries, carries)
    return [
        *steps,
        RepeatWhile(_own_slots(schedule, node, going), (test, body), schedule.table.region(going)),
    ]


def _cond(schedule: StepContext, node: Node) -> list[Step]:
    (index, *inputs), results = (
        map(schedule.slot_of, node.operands),
        list(map(schedule.slot_of, node.results)),
    )
    branches = tuple(
        schedule.nested(branch, inputs, results, results) for branch in COND.params(node)["branches"]
    )
    return [Branch(_own_slots(schedule, node), branches, schedule.table.region(index))]


def _callback(schedule: StepContext, node: Node) -> list[Step]:
    def on_host(value: Value) -> HostArray:
        return HostArray(
            schedule.table.region(schedule.slot_of(value)), value.type.shape, dtypes.storage(value.type.dtype)
        )

    return [
        CallHost(
            Callback.params(node)["function"],
            tuple(map(on_host, node.operands)),
            tuple(map(on_host, node.results)),
        )
    ]


def _copied_in(schedule: StepContext, node: Node, starts: Iterable[Dim]) -> list[Step]:
    """Copies each operand into the result, from that element on."""
    table, slot = schedule.table, schedule.slot_of(node.result)
    itemsize = dtypes.storage(node.result.type.dtype).itemsize
    return [
        table.copy(schedule.slot_of(x), table.part(slot, start * itemsize, storage_bytes(x)))
        for x, start in zip(node.operands, starts, strict=True)
    ]


def _join(schedule: StepContext, node: Node) -> list[Step]:
    sizes = (x.type.size for x in node.operands[:-1])
    return _copied_in(schedule, node, itertools.accumulate(sizes, initial=0))


def _start_collective(schedule: StepContext, node: Node) -> list[Step]:
    table, slot, params = schedule.table, schedule.slot_of(node.result), START_COLLECTIVE.params(node)
    dtype, copies = dtypes.storage(node.result.type.dtype), _copied_in(schedule, node, params["starts"])
    element = dtype.name if params["kind"] in SUMS else "uint8"
    described = params["kind"], element, params["ranks"], params["members"]
    return [*copies, StartCollective(*described, table.region(slot), params["sent"] * dtype.itemsize)]


def _finish_collective(schedule: StepContext, node: Node) -> list[Step]:
    slot = schedule.slot_of(node.result)
    assert slot == schedule.slot_of(node.operands[0])
    return [FinishCollective(schedule.table.region(slot))]


def _user_kernel(schedule: StepContext, node: Node) -> list[Step]:
    return launch_user_kernel(node, schedule.target, schedule.table, schedule.slot_of, schedule.observer)


STEP_WRITERS: dict[Primitive, Callable[[StepContext, Node], list[Step]]] = {
    SCAN: _scan,
    WHILE: _while,
    COND: _cond,
    PURE_CALLBACK: _callback,
    EFFECT_CALLBACK: _callback,
    JOIN: _join,
    LIBRARY_MATMUL: cublas_steps,
    LAPACK: routine_steps,
    CUSOLVER: routine_steps,
    START_COLLECTIVE: _start_collective,
    FINISH_COLLECTIVE: _finish_collective,
    USER_KERNEL: _user_kernel,
    # A barrier has done its work once the fusions are in order.
    BARRIER: lambda schedule, node: [],
}

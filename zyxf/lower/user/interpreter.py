"""Runs a builder's code with NumPy. All work-items take each instruction together, so no race shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.bounds import value_of
from zyxf.lower.ir.index import Mask, Variable
from zyxf.lower.ir.instructions import Buffer, Instruction, Snippet

_ITEMS_AT_ONCE = 2**15


def unwritten(size: Any, dtype: np.dtype) -> np.ndarray:
    """Memory before its first store. A device leaves anything there, so this is made easy to notice."""
    return np.full(size, np.nan if dtypes.is_float(dtype) else dtypes.extremes(dtype)[1], dtype)


class Interpreter:
    """A register is an array with a row for each work-item. The builder keeps a loop's state in buffers."""

    def __init__(
        self, memory: Mapping[Buffer, np.ndarray], arrays: Sequence[Buffer], group_size: int
    ) -> None:
        self.memory = dict(memory)
        self.arrays = arrays
        self.group_size = group_size
        self.values: dict[Any, Any] = {}
        # Where each work-item's copy of a buffer starts.
        self._starts: dict[Buffer, np.ndarray] = {}

    def launch(self, snippet: Snippet, group: Variable, item: Variable, groups: int) -> None:
        at_once = max(_ITEMS_AT_ONCE // self.group_size, 1)
        for first in range(0, groups, at_once):
            items = np.arange(min(at_once, groups - first) * self.group_size)
            self.values = {group: first + items // self.group_size, item: items % self.group_size}
            for buffer in self.arrays:
                owners = items // self.group_size if buffer.scope == "local" else items
                self._starts[buffer] = owners * int(buffer.size)
                self.memory[buffer] = unwritten((owners[-1] + 1) * buffer.size, buffer.dtype)
            self.run(snippet, np.ones(len(items), bool))

    def run(self, snippet: Snippet, active: np.ndarray) -> None:
        for instruction in snippet if active.any() else ():
            operands = [self.values[register] for register in instruction.reads]
            outcome = self.execute(instruction, operands, active)
            for result in instruction.results:
                lanes = (result.type.lanes,) * (result.type.lanes > 1)
                self.values[result] = np.broadcast_to(outcome, (len(active), *lanes))

    def execute(self, instruction: Instruction, operands: list[np.ndarray], active: np.ndarray) -> Any:
        match instruction:
            case ir.Constant(_, literal):
                return literal.value
            case ir.Position(result, index):
                return np.asarray(value_of(index, self.values)).astype(result.type.dtype)
            case ir.Holds(_, mask):
                return self._holds(mask, active)
            case ir.Bind(variable):
                self.values[variable] = operands[0].astype(np.int64)
            case ir.Compute(result, op):
                params: dict[str, Any] = {} if isinstance(op, ScalarOp) else {"dtype": result.type.dtype}
                return evaluate_primitive(
                    op, operands, params | ({"weak": False} if op is prim.CAST else {})
                )[0]
            case ir.Load(result, buffer):
                chosen, places = self._places(instruction, result.type.lanes, active)
                loaded = np.zeros((len(active), *places.shape[1:]), buffer.dtype)
                loaded[chosen] = self.memory[buffer][places]
                return loaded
            case ir.Store(buffer, _, _, (value,)):
                chosen, places = self._places(instruction, value.type.lanes, active)
                self.memory[buffer][places] = operands[0][chosen]
            case ir.Pack():
                return np.stack(operands, 1)
            case ir.Lane(_, lane):
                return operands[0][:, lane]
            case ir.If(_, _, then, otherwise):
                self.run(then.body, active & operands[0])
                self.run(otherwise.body, active & ~operands[0])
            case ir.Loop():
                self._loop(instruction, active)
            case ir.GroupReduce(_, op):
                return np.repeat(_reduce_rows(op, operands[0].reshape(-1, self.group_size)), self.group_size)
            case ir.Barrier():
                pass
            case _:
                raise TypeError(f"NumPy cannot run {instruction}.")
        return None

    def _holds(self, mask: Mask, active: np.ndarray) -> np.ndarray:
        for condition in mask:
            active = active & (value_of(condition, self.values) >= 0)
        return active

    def _places(self, access: ir.Load | ir.Store, lanes: int, active: np.ndarray) -> tuple[np.ndarray, ...]:
        chosen = self._holds(access.mask, active)
        index = value_of(access.index, self.values) + self._starts.get(access.buffer, 0)
        places = np.broadcast_to(index, active.shape)[chosen]
        return chosen, places if lanes == 1 else places[:, None] + np.arange(lanes)

    def _loop(self, loop: ir.Loop, active: np.ndarray) -> None:
        if loop.counter is not None:
            for step in range(loop.counter.low, loop.counter.high + 1):
                self.values[loop.counter] = step
                self.run(loop.body.body, active)
        while loop.condition is not None and active.any():
            self.run(loop.condition.body, active)
            active = active & self.values[loop.condition.yields[0]]
            self.run(loop.body.body, active)


def _reduce_rows(op: Any, rows: np.ndarray) -> np.ndarray:
    while rows.shape[1] > 1:
        half = rows.shape[1] // 2
        (pairs,) = evaluate_primitive(op, [rows[:, :half], rows[:, half : 2 * half]], {})
        rows = np.concatenate([pairs, rows[:, 2 * half :]], 1)
    return rows[:, 0]

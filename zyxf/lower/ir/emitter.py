"""Builds snippets, folding and sharing instructions as they are added."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.nodes import Primitive
from zyxf.graph.primitives import Literal
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.index import Index, Mask, Variable
from zyxf.lower.ir.instructions import Block, Buffer, Instruction, Register, Snippet, Type

BlockBuilder = Callable[..., Sequence[Register]]


class Emitter:
    def __init__(self) -> None:
        self.definitions: dict[Register, Instruction] = {}
        self._instructions: list[Instruction] = []
        self._shared: dict[Any, Any] = {}

    @property
    def snippet(self) -> Snippet:
        return tuple(self._instructions)

    def _define(
        self, kind: Callable[..., Instruction], type: Type, *fields: Any, pure: bool = True
    ) -> Register:
        key = (kind, type, *fields)
        if key in self._shared:
            return self._shared[key]
        result = Register(type)
        self.definitions[result] = kind(result, *fields)
        self._instructions.append(self.definitions[result])
        if pure:
            self._shared[key] = result
        return result

    def known(self, register: Register) -> np.ndarray | None:
        definition = self.definitions.get(register)
        return definition.literal.value if isinstance(definition, ir.Constant) else None

    def constant(self, value: Any, dtype: np.dtype) -> Register:
        return self._define(ir.Constant, Type(dtype), Literal.of(value, dtype))

    def position(self, index: Index, dtype: np.dtype) -> Register:
        if not index.terms and isinstance(index.constant, int):
            return self.constant(np.asarray(index.constant).astype(dtype), dtype)
        return self._define(ir.Position, Type(dtype), index)

    def holds(self, mask: Mask) -> Register:
        if mask in ((), ix.NEVER):
            return self.constant(mask == (), dtypes.BOOL)
        return self._define(ir.Holds, Type(dtypes.BOOL), mask)

    def bind(self, number: Register, like: Variable) -> Index:
        """`number` as an index. It must be within the interval of `like`."""
        definition = self.definitions.get(number)
        if isinstance(definition, ir.Constant):
            return ix.constant(int(definition.literal.value))
        key = (ir.Bind, number, like.low, like.high)
        if key not in self._shared:
            self._shared[key] = Variable(like.name, like.low, like.high)
            self._instructions.append(ir.Bind(self._shared[key], (number,)))
        return ix.of(self._shared[key])

    def compute(self, op: Primitive, *operands: Register, dtype: np.dtype | None = None) -> Register:
        """A scalar op, or with a `dtype` a cast or a bitcast."""
        if dtype is None or isinstance(op, ScalarOp):
            dtype = dtypes.BOOL if isinstance(op, ScalarOp) and op.compares else operands[-1].type.dtype
        folded = self._fold(op, operands, dtype)
        return folded or self._define(ir.Compute, Type(dtype, operands[-1].type.lanes), op, operands)

    def _fold(self, op: Primitive, operands: tuple[Register, ...], dtype: np.dtype) -> Register | None:
        constants = [value for value in map(self.known, operands) if value is not None]
        if len(constants) == len(operands):
            params: dict[str, Any] = {} if isinstance(op, ScalarOp) else {"dtype": dtype}
            params |= {"weak": False} if op is prim.CAST else {}
            return self.constant(evaluate_primitive(op, constants, params)[0], dtype)
        if op is scalar.SELECT and (condition := self.known(operands[0])) is not None:
            return operands[1 if condition else 2]
        if op is scalar.SELECT and operands[1] is operands[2]:
            return operands[1]
        if isinstance(op, ScalarOp):
            return None
        (x,) = operands
        inner = self.definitions.get(x)
        if isinstance(inner, ir.Compute) and inner.op is op and inner.operands[0].type.dtype == dtype:
            widened = (
                dtypes.is_float(dtype)
                and dtypes.is_float(x.type.dtype)
                and x.type.dtype.itemsize > dtype.itemsize
            )
            if widened or op is prim.BITCAST:
                return inner.operands[0]
        return x if x.type.dtype == dtype else None

    def cast(self, x: Register, dtype: np.dtype) -> Register:
        """Convert a scalar. Bools go by comparison and selection, and 16-bit floats through float32."""
        source = x.type.dtype
        if source == dtype:
            return x
        for narrow in (source, dtype):
            if dtypes.is_narrow_float(narrow) and dtypes.FLOAT32 not in (source, dtype):
                return self.cast(self.cast(x, dtypes.FLOAT32), dtype)
        if source == dtypes.BOOL:
            return self.compute(scalar.SELECT, x, self.constant(1, dtype), self.constant(0, dtype))
        if dtype == dtypes.BOOL:
            return self.compute(scalar.NE, x, self.constant(0, source))
        return self.compute(prim.CAST, x, dtype=dtype)

    def rounded(self, x: Register, dtype: np.dtype) -> Register:
        """`x` as it would be after a trip through memory as `dtype`."""
        return x if self._is_exact_in(x, dtype) else self.cast(self.cast(x, dtype), x.type.dtype)

    def _is_exact_in(self, x: Register, dtype: np.dtype) -> bool:
        """Whether `x` is only a choice among zeros and widened numbers."""
        candidates = [x]
        for candidate in candidates:
            match self.definitions.get(candidate):
                case ir.Compute(_, scalar.SELECT | scalar.MAX | scalar.MIN, operands):
                    candidates += [operand for operand in operands[-2:] if operand not in candidates]
                case ir.Compute(_, prim.CAST, (source,)) if source.type.dtype == dtype:
                    pass
                case _:
                    if self.known(candidate) != 0:
                        return False
        return True

    def load(self, buffer: Buffer, index: Index, mask: Mask = (), lanes: int = 1) -> Register:
        if mask == ix.NEVER:
            return self.pack([self.constant(0, buffer.dtype)], lanes)
        return self._define(ir.Load, Type(buffer.dtype, lanes), buffer, index, mask, pure=not buffer.writable)

    def store(self, buffer: Buffer, index: Index, value: Register, mask: Mask = ()) -> None:
        if mask != ix.NEVER:
            self._instructions.append(ir.Store(buffer, index, mask, (value,)))

    def pack(self, scalars: Sequence[Register], lanes: int) -> Register:
        if lanes == 1:
            return scalars[0]
        distinct = tuple(scalars) if len(set(scalars)) > 1 else (scalars[0],)
        return self._define(ir.Pack, Type(scalars[0].type.dtype, lanes), distinct)

    def lane(self, vector: Register, lane: int) -> Register:
        definition = self.definitions.get(vector)
        if isinstance(definition, ir.Pack):
            return definition.operands[lane % len(definition.operands)]
        return self._define(ir.Lane, Type(vector.type.dtype), lane, (vector,))

    def add(self, instruction: Instruction) -> None:
        """Append an instruction that is neither folded nor shared."""
        self._instructions.append(instruction)

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """Within this, `snippet` is that of a new block."""
        outer, count = self._instructions, len(self._shared)
        self._instructions = []
        yield
        self._instructions = outer
        while len(self._shared) > count:
            self._shared.popitem()

    def _block(self, build: BlockBuilder, *arguments: Register) -> Block:
        with self.nested():
            yields = tuple(build(*arguments))
            return Block(self.snippet, yields)

    def branch(self, condition: Register, then: BlockBuilder, otherwise: BlockBuilder) -> Sequence[Register]:
        if (decided := self.known(condition)) is not None:
            return then() if decided else otherwise()
        blocks = self._block(then), self._block(otherwise)
        outcomes = tuple(Register(register.type) for register in blocks[0].yields)
        self._instructions.append(ir.If(outcomes, (condition,), *blocks))
        return outcomes

    def loop(
        self,
        initial: Sequence[Register],
        body: BlockBuilder,
        counter: Variable | None = None,
        condition: BlockBuilder | None = None,
        is_rare: bool = False,
    ) -> Sequence[Register]:
        """`body` and `condition` are called with the carried registers."""
        carried = tuple(Register(register.type) for register in initial)
        test = None if condition is None else self._block(condition, *carried)
        self._instructions.append(
            ir.Loop(carried, tuple(initial), counter, test, self._block(body, *carried), is_rare)
        )
        return carried

"""Checks that a snippet is well formed, before a driver's compiler can misread it."""

from collections.abc import Iterable

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import provably_le, provably_lt
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.index import Variable
from zyxf.lower.ir.instructions import Instruction, Register, Snippet, Type
from zyxf.lower.ir.printer import format_snippet


class InvalidKernel(Exception):
    """A kernel breaks a rule of the IR, as an access that is out of bounds does."""


def verify(snippet: Snippet, variables: Iterable[Variable]) -> None:
    """`variables` are those that the template defines around the snippet."""
    _verify(snippet, (), set(variables))


def _verify(snippet: Snippet, yields: tuple[Register, ...], outer: set[Register | Variable]) -> None:
    defined = set(outer)
    for instruction in snippet:
        complaint = _scope_complaint(instruction, defined) or _type_complaint(instruction)
        if complaint:
            raise InvalidKernel(f"{complaint}:\n{format_snippet((instruction,))}")
        for block in instruction.blocks:
            own = {*instruction.carried, instruction.counter} if isinstance(instruction, ir.Loop) else set()
            _verify(block.body, block.yields, defined | own)  # type: ignore[arg-type]
        defined.update((instruction.variable,) if isinstance(instruction, ir.Bind) else instruction.results)
    if not defined.issuperset(yields):
        raise InvalidKernel(f"A block yields a register that is not defined:\n{format_snippet(snippet)}")


def _scope_complaint(instruction: Instruction, defined: set[Register | Variable]) -> str | None:
    if not defined.issuperset(instruction.reads):
        return "A register is used before it is defined"
    if not all(defined.issuperset(index.variables) for index in instruction.indices):
        return "An index variable is not in scope"
    return None if defined.isdisjoint(instruction.results) else "A register is defined twice"


def _type_complaint(instruction: Instruction) -> str | None:
    types = [register.type for register in instruction.reads]
    match instruction:
        case ir.Compute():
            return _compute_complaint(instruction, types)
        case ir.Load(result):
            return _access_complaint(instruction, result.type)
        case ir.Store(buffer):
            return _access_complaint(instruction, types[0]) if buffer.writable else "The buffer is read-only"
        case ir.Bind() if types[0].lanes > 1 or not dtypes.is_integer(types[0].dtype):
            return "An index must be a scalar integer"
        case ir.Pack(result) if set(types) != {Type(result.type.dtype)} or len(types) not in (
            1,
            result.type.lanes,
        ):
            return "A vector needs one scalar, or one for each lane"
        case ir.Lane(result, lane) if lane >= types[0].lanes or result.type != Type(types[0].dtype):
            return "The vector has no such lane"
        case ir.GroupReduce(result, _, scratch) if {types[0], result.type} != {Type(scratch.dtype)}:
            return "A group reduces scalars of its scratch buffer's dtype"
        case ir.MultiplyAccumulate(_, left, right) if left.shape[1] != right.shape[0]:
            return "The matrices' depths differ"
        case ir.If() if types != [Type(dtypes.BOOL)]:
            return "A condition must be a scalar bool"
        case ir.If() | ir.Loop():
            expected = [result.type for result in instruction.results]
            blocks = instruction.blocks if isinstance(instruction, ir.If) else [instruction.body]
            if any([register.type for register in block.yields] != expected for block in blocks):
                return "A block yields the wrong types"
    return None


def _compute_complaint(instruction: ir.Compute, types: list[Type]) -> str | None:
    op, result = instruction.op, instruction.result.type
    if any(type.lanes != result.lanes for type in types):
        return "The operands have different lanes"
    dtype = types[-1].dtype
    if not isinstance(op, ScalarOp):
        resized = op is prim.BITCAST and dtype.itemsize != result.dtype.itemsize
        return "There is no such conversion" if resized or dtypes.BOOL in (dtype, result.dtype) else None
    expected = [dtypes.BOOL, dtype, dtype] if op is scalar.SELECT else [dtype] * len(types)
    if [type.dtype for type in types] != expected or result.dtype != (dtypes.BOOL if op.compares else dtype):
        return "The operands have the wrong types"
    if dtypes.kind(dtype) not in op.kinds or dtypes.is_narrow_float(dtype):
        return f"{op} is not defined on {dtype}"
    return None


def _access_complaint(access: ir.Load | ir.Store, type: Type) -> str | None:
    if type.dtype != access.buffer.dtype:
        return f"The buffer holds {access.buffer.dtype}"
    # Intervals can be wider than the truth, so only an access that is never in range is certainly wrong.
    never_inside = provably_lt(access.index.high, 0) or provably_le(
        access.buffer.size, access.index.low + type.lanes - 1
    )
    return "The access is out of bounds" if never_inside and not access.mask else None

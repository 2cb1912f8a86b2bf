"""Operations on a kernel's scalars. Indices stay exact and provable for as long as their algebra allows."""

import operator
from typing import Any, TypeAlias

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, SymbolicDim
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.kernel.recorder import Recorder, Term
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index
from zyxf.lower.ir.instructions import Register

# Python's numbers take the dtype of what they are combined with.
Scalar: TypeAlias = Term | bool | int | float
_INDEX_OPS = {scalar.ADD: operator.add, scalar.SUB: operator.sub}
_LONGEST_POWER = 64


def from_index(recorder: Recorder, index: Index) -> Term:
    is_wide = max(dims.estimate(-index.low), dims.estimate(index.high)) >= 2**31
    return Term(recorder.scope, dtypes.INT64 if is_wide else dtypes.INT32, index)


def from_register(recorder: Recorder, register: Register) -> Term:
    """A float of under 32 bits is widened."""
    widened = recorder.emitter.cast(register, dtypes.arithmetic(register.type.dtype))
    return Term(recorder.scope, widened.type.dtype, widened)


def from_python(recorder: Recorder, x: Any) -> Scalar:
    if isinstance(x, SymbolicDim):
        return from_index(recorder, ix.constant(x))
    if isinstance(x, np.number | np.bool_) and not np.iscomplexobj(x):
        return from_register(
            recorder, recorder.emitter.constant(x, dtypes.storage(dtypes.canonical(x.dtype)))
        )
    if isinstance(x, bool | int | float):
        return x
    raise recorder.error(
        f"a kernel computes on its own scalars and vectors and on real numbers, but got {type(x).__name__}. "
        "Pass an array to the kernel as an argument, and index it there."
    )


def as_index(x: Scalar) -> Index | None:
    if not isinstance(x, Term):
        return ix.constant(x) if type(x) is int else None
    return x.form if isinstance(x.form, Index) else None


def common_dtype(*operands: Scalar) -> np.dtype:
    strong = {x.dtype for x in operands if isinstance(x, Term)}
    weak = [dtypes.as_dtype(type(x)) for x in operands if not isinstance(x, Term)]
    dtype = dtypes.storage(
        dtypes.promote(*((d, False) for d in strong), *((d, d != dtypes.BOOL) for d in weak))[0]
    )
    # An index can have 64 bits without enable_x64.
    return dtypes.INT64 if dtypes.INT64 in strong and dtypes.is_integer(dtype) else dtype


def register_of(recorder: Recorder, x: Scalar, dtype: np.dtype) -> Register:
    emitter = recorder.emitter
    if not isinstance(x, Term):
        if dtypes.is_integer(dtype) and not dtypes.extremes(dtype)[0] <= x <= dtypes.extremes(dtype)[1]:
            raise recorder.error(f"{x} does not fit in {dtype}. Use astype on the other operand.")
        with np.errstate(over="ignore"):
            return emitter.constant(x, dtype)
    if isinstance(x.form, Index):
        exact = dtypes.INT32 if x.form.within(-(2**31), 2**31 - 1) else dtypes.INT64
        return emitter.cast(emitter.position(x.form, exact), dtype)
    return emitter.cast(x.form if isinstance(x.form, Register) else emitter.holds(x.form), dtype)


def convert(recorder: Recorder, x: Scalar, dtype: np.dtype) -> Term:
    return from_register(recorder, register_of(recorder, x, dtype))


def apply(recorder: Recorder, op: ScalarOp, *operands: Scalar) -> Term:
    if len(operands) == 2 and (exact := _on_indices(recorder, op, *operands)) is not None:
        return exact
    dtype = common_dtype(*operands)
    if dtypes.kind(dtype) not in op.kinds:
        if dtypes.is_float(dtype):
            raise recorder.error(f"{op.name} is not defined on {dtype}.")
        dtype = dtypes.INT32 if "i" in op.kinds and dtype == dtypes.BOOL else common_dtype(*operands, 0.0)
    registers = [register_of(recorder, x, dtype) for x in operands]
    return from_register(recorder, recorder.emitter.compute(op, *registers))


def _on_indices(recorder: Recorder, op: ScalarOp, x: Scalar, y: Scalar) -> Term | None:
    masks = [term.form for term in (x, y) if isinstance(term, Term) and isinstance(term.form, tuple)]
    if op is scalar.AND and len(masks) == 2:
        return Term(recorder.scope, dtypes.BOOL, ix.conjoin(*masks[0], *masks[1]))
    left, right = as_index(x), as_index(y)
    if left is None or right is None:
        return None
    if op in _INDEX_OPS:
        return from_index(recorder, _INDEX_OPS[op](left, right))
    if op is scalar.MUL and not (left.terms and right.terms):
        return from_index(recorder, right * left.constant if right.terms else left * right.constant)
    gaps = {scalar.LE: [right - left], scalar.LT: [right - left - 1], scalar.EQ: [right - left, left - right]}
    return Term(recorder.scope, dtypes.BOOL, ix.conjoin(*gaps[op])) if op in gaps else None


def negate(recorder: Recorder, x: Scalar) -> Term:
    index = as_index(x)
    return apply(recorder, scalar.NEG, x) if index is None else from_index(recorder, -index)


def absolute(recorder: Recorder, x: Scalar) -> Term:
    dtype = common_dtype(x)
    return convert(recorder, x, dtype) if dtype.kind in "bu" else apply(recorder, scalar.ABS, x)


def invert(recorder: Recorder, x: Scalar) -> Term:
    if isinstance(x, Term) and isinstance(x.form, tuple) and len(x.form) == 1:
        return x._replace(form=ix.conjoin(-x.form[0] - 1))
    return apply(recorder, scalar.NOT, x)


def select(recorder: Recorder, condition: Scalar, x: Scalar, y: Scalar) -> Term:
    dtype = common_dtype(x, y)
    choices = (register_of(recorder, choice, dtype) for choice in (x, y))
    chosen = recorder.emitter.compute(scalar.SELECT, register_of(recorder, condition, dtypes.BOOL), *choices)
    return from_register(recorder, chosen)


def divide(recorder: Recorder, x: Scalar, y: Scalar) -> Term:
    return apply(recorder, scalar.DIV, convert(recorder, x, common_dtype(x, y, 0.0)), y)


def _fixed_divisor(y: Scalar) -> Dim | None:
    index = as_index(y)
    is_fixed = index is not None and not index.terms and dims.provably_lt(0, index.constant)
    return index.constant if index is not None and is_fixed else None


def _truncated_remainder(recorder: Recorder, x: Scalar, y: Scalar) -> tuple[Term, Term]:
    """C's remainder, and whether Python's differs from it."""
    rest = apply(recorder, scalar.REM, x, y)
    signs = [apply(recorder, scalar.LT, number, 0) for number in (rest, y)]
    differ = apply(recorder, scalar.XOR, *signs)
    return rest, apply(recorder, scalar.AND, differ, apply(recorder, scalar.NE, rest, 0))


def remainder(recorder: Recorder, x: Scalar, y: Scalar) -> Term:
    if (index := as_index(x)) is not None and (divisor := _fixed_divisor(y)) is not None:
        return from_index(recorder, index % divisor)
    rest, is_short = _truncated_remainder(recorder, x, y)
    return select(recorder, is_short, apply(recorder, scalar.ADD, rest, y), rest)


def floor_divide(recorder: Recorder, x: Scalar, y: Scalar) -> Term:
    if (index := as_index(x)) is not None and (divisor := _fixed_divisor(y)) is not None:
        return from_index(recorder, index // divisor)
    rest, is_short = _truncated_remainder(recorder, x, y)
    quotient = apply(recorder, scalar.DIV, apply(recorder, scalar.SUB, x, rest), y)
    if dtypes.is_float(quotient.dtype):
        quotient = apply(recorder, scalar.RINT, quotient)
    return apply(recorder, scalar.SUB, quotient, is_short)


def power(recorder: Recorder, x: Scalar, y: Scalar) -> Term:
    if type(y) is int and 0 <= y <= _LONGEST_POWER:
        result = convert(recorder, x if y else 1, common_dtype(x, y))
        for bit in bin(y)[3:]:
            result = apply(recorder, scalar.MUL, result, result)
            result = apply(recorder, scalar.MUL, result, x) if bit == "1" else result
        return result
    if not dtypes.is_float(common_dtype(x, y)):
        raise recorder.error(
            f"an integer's power must be a Python int from 0 to {_LONGEST_POWER}. Use <<, or a float."
        )
    return apply(recorder, scalar.POW, x, y)

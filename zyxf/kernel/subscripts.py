"""Turns what a kernel's author writes as an index or a condition into the index algebra."""

from typing import Any, NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim
from zyxf.kernel import arithmetic
from zyxf.kernel.arithmetic import Scalar
from zyxf.kernel.recorder import Recorder, Term
from zyxf.kernel.values import scalar_of
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.index import Index, Mask, Variable
from zyxf.lower.ir.instructions import Register


class Span(NamedTuple):
    """The indices on one axis. A single one has no `length`."""

    first: Index
    length: int | None


def integer_of(recorder: Recorder, x: Any, what: str) -> Scalar:
    number = scalar_of(recorder, x, what)
    if not dtypes.is_integer(dtype := arithmetic.common_dtype(number)):
        raise recorder.error(f"{what} must be an integer, but is {dtype}.")
    form = number.form if isinstance(number, Term) else None
    known = recorder.emitter.known(form) if isinstance(form, Register) else None
    return number if known is None else int(known)


def condition_of(recorder: Recorder, x: Any) -> Mask | Register:
    condition = scalar_of(recorder, x, "a condition")
    if (dtype := arithmetic.common_dtype(condition)) != dtypes.BOOL:
        raise recorder.error(f"a condition must be a bool, but is {dtype}. Compare it with something.")
    if isinstance(condition, Term) and isinstance(condition.form, tuple):
        return condition.form
    register = arithmetic.register_of(recorder, condition, dtypes.BOOL)
    known = recorder.emitter.known(register)
    return register if known is None else () if known else ix.NEVER


def span_of(recorder: Recorder, part: Any, extent: Dim, count: int | None) -> Span:
    if isinstance(part, slice):
        if part.step is not None or count is not None:
            raise recorder.error("a slice takes no step, and needs no lanes.")
        first = integer_of(recorder, 0 if part.start is None else part.start, "an index")
        count = _distance(
            recorder, first, integer_of(recorder, extent if part.stop is None else part.stop, "an index")
        )
    else:
        first = integer_of(recorder, part, "an index")
    if count is not None and (type(count) is not int or count < 1):
        raise recorder.error(f"a slice or a vector needs a fixed length of at least 1, but has {count}.")
    index = arithmetic.as_index(first)
    return Span(_from_data(recorder, first, extent, count or 1) if index is None else index, count)


def _distance(recorder: Recorder, start: Scalar, stop: Scalar) -> Any:
    left, right = arithmetic.as_index(start), arithmetic.as_index(stop)
    if left is not None and right is not None and not (right - left).terms:
        return (right - left).constant
    if isinstance(start, Term) and isinstance(stop, Term) and isinstance(stop.form, Register):
        match recorder.emitter.definitions.get(stop.form):
            case ir.Compute(_, scalar.ADD, (base, step)) if base is start.form:
                if (known := recorder.emitter.known(step)) is not None:
                    return int(known)
    raise recorder.error(
        "a slice needs a fixed length, as i : i + 4 has. Of a variable, slice at its .get()."
    )


def _from_data(recorder: Recorder, number: Scalar, extent: Dim, count: int) -> Index:
    """It is clamped to just outside the axis, so a mask can test it and no arithmetic on it overflows."""
    dtype = arithmetic.common_dtype(number)
    if dtype == dtypes.UINT64:
        number = arithmetic.apply(recorder, scalar.MIN, number, dims.LARGEST_SIZE)
    fits = (dtype.itemsize < 4 or dtype == dtypes.INT32) and dims.provably_lt(extent, 2**31)
    wide, emitter = dtypes.INT32 if fits else dtypes.INT64, recorder.emitter
    register = emitter.compute(
        scalar.MAX, arithmetic.register_of(recorder, number, wide), emitter.constant(-count, wide)
    )
    register = emitter.compute(scalar.MIN, register, emitter.position(ix.constant(extent), wide))
    return emitter.bind(register, Variable("at", -count, extent))

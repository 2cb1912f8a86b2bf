"""A kernel's loops and branches. Python runs each body once, to record it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim, SymbolicDim
from zyxf.kernel import arithmetic
from zyxf.kernel.recorder import Recorder
from zyxf.kernel.subscripts import condition_of, integer_of
from zyxf.kernel.values import Value, Variable, lanewise
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.index import Index, Mask
from zyxf.lower.ir.instructions import Block, Register


@contextlib.contextmanager
def branch(recorder: Recorder, condition: Mask | Register) -> Iterator[None]:
    facts = condition if isinstance(condition, tuple) else ()
    test = condition if isinstance(condition, Register) else recorder.emitter.holds(recorder.guard(facts))
    with recorder.block(facts, is_certain=isinstance(condition, tuple)) as scope:
        yield
    known = recorder.emitter.known(test)
    if known is None:
        recorder.emitter.add(ir.If((), (test,), Block(scope.body, ()), Block((), ())))
    for instruction in scope.body if known else ():
        recorder.emitter.add(instruction)


@contextlib.contextmanager
def loop_while(recorder: Recorder, goes_on: Callable[[], Any]) -> Iterator[None]:
    with recorder.block() as test:
        condition = condition_of(recorder, goes_on())
        if not isinstance(condition, Register):
            raise recorder.error("the condition of k.loop_while never changes. Compute it from a k.variable.")
    with recorder.block(is_certain=False) as scope:
        yield
    recorder.emitter.add(ir.Loop((), (), None, Block(test.body, (condition,)), Block(scope.body, ())))


def steps(recorder: Recorder, start: Any, stop: Any, step: Dim) -> Iterator[Value]:
    if not (type(step) is int or isinstance(step, SymbolicDim)) or not dims.provably_lt(0, step):
        raise recorder.error(f"a loop's step must be a positive Python int, but is {step!r}.")
    ends = [integer_of(recorder, end, "a loop's bound") for end in (start, stop)]
    first, limit = map(arithmetic.as_index, ends)
    if first is not None and limit is not None:
        return _counted(recorder, first, limit, step)
    dtype = arithmetic.common_dtype(*ends, arithmetic.from_index(recorder, ix.constant(step)))
    return _until(
        recorder, *(Value(recorder, [arithmetic.convert(recorder, x, dtype)]) for x in ends), step=step
    )


def _counted(recorder: Recorder, first: Index, limit: Index, step: Dim) -> Iterator[Value]:
    """All work-items take as many steps as any needs, and skip those past their own limits."""
    count = dims.ceil_div(dims.maximum((limit - first).high, 0), step)
    counter = ix.counter("step", dims.maximum(count, 1) if isinstance(count, int) else count)
    index = first + ix.of(counter) * step
    with recorder.block(counter=counter) as scope, branch(recorder, ix.conjoin(limit - index - 1)):
        yield Value(recorder, [arithmetic.from_index(recorder, index)])
    recorder.emitter.add(ir.Loop((), (), counter, None, Block(scope.body, ())))


def _until(recorder: Recorder, first: Value, limit: Value, *, step: Dim) -> Iterator[Value]:
    dtype = first.dtype
    index = Variable(recorder, recorder.allocate(dtype, 1, "register"), dtype, ())
    index.set(first)
    with loop_while(recorder, lambda: index < limit):
        yield index.get()
        # Past the dtype's greatest value it would wrap around, and never end.
        last = dtypes.extremes(dtype)[1] - step
        index.set(lanewise(recorder, arithmetic.select, index > last, limit, index + step))

"""The scalars, vectors and variables that a kernel's function computes with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.kernel import arithmetic
from zyxf.kernel.arithmetic import Scalar
from zyxf.kernel.recorder import Recorder, Term
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer, Register

Operation = Callable[..., Term]


def element_dtype(description: Any) -> np.dtype:
    dtype = dtypes.canonical(description)
    if dtypes.kind(dtype) not in "biuf":
        raise TypeError(f"A kernel works on bools, integers and real floats, but got {dtype}.")
    return dtypes.storage(dtype)


def lanes_of(recorder: Recorder, x: Any) -> Sequence[Scalar]:
    """A scalar has one lane."""
    if not isinstance(x, Value):
        return [arithmetic.from_python(recorder, x)]
    terms = x.terms()
    recorder.require_visible(terms[0].scope)
    return terms


def scalar_of(recorder: Recorder, x: Any, what: str) -> Scalar:
    if isinstance(x, Value) and x.shape:
        raise recorder.error(f"{what} must be a scalar, but is a vector of {x.shape[0]}.")
    return lanes_of(recorder, x)[0]


def lanewise(recorder: Recorder, operation: Operation | ScalarOp, *operands: Any) -> Value:
    shapes = {x.shape for x in operands if isinstance(x, Value) and x.shape}
    if len(shapes) > 1:
        raise recorder.error(
            f"vectors of {' and '.join(str(n) for (n,) in sorted(shapes))} lanes are combined."
        )
    shape, lanes = next(iter(shapes), ()), [lanes_of(recorder, x) for x in operands]
    rows = ([x[lane % len(x)] for x in lanes] for lane in range(max(map(len, lanes))))
    if isinstance(operation, ScalarOp):
        return Value(recorder, [arithmetic.apply(recorder, operation, *row) for row in rows], shape)
    return Value(recorder, [operation(recorder, *row) for row in rows], shape)


def stored_form(recorder: Recorder, x: Scalar, dtype: np.dtype, memory: np.dtype, where: str) -> Register:
    """`x` as an element of an array of `dtype`, which holds `memory`."""
    if dtypes.is_float(arithmetic.common_dtype(x)) and not dtypes.is_float(dtype):
        raise recorder.error(
            f"a float is put in {where}, which is {dtype}. Use astype, or make that a float."
        )
    return recorder.emitter.cast(arithmetic.register_of(recorder, x, dtype), memory)


def _operator(operation: Operation | ScalarOp, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Value, *others: Any) -> Value:
        return lanewise(self.recorder, operation, *((*others, self) if reflected else (self, *others)))

    return method


def _with_reflection(operation: Operation | ScalarOp) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(operation), _operator(operation, reflected=True)


class Value:
    """A scalar or a short vector of one work-item. Python's operators act on each lane."""

    # So that NumPy's scalars leave their operators to this class.
    __array_ufunc__ = None

    def __init__(self, recorder: Recorder, terms: Sequence[Term], shape: tuple[int, ...] = ()) -> None:
        self.recorder, self.shape, self._terms = recorder, shape, terms

    def terms(self) -> Sequence[Term]:
        return self._terms

    @property
    def dtype(self) -> np.dtype:
        return self.terms()[0].dtype

    def astype(self, dtype: Any) -> Value:
        """A float of under 32 bits is rounded, and goes on as a float32."""
        wanted = element_dtype(dtype)
        return lanewise(self.recorder, lambda recorder, x: arithmetic.convert(recorder, x, wanted), self)

    def __iter__(self) -> Iterator[Value]:
        if not self.shape:
            raise self.recorder.error("a scalar has no lanes.")
        return iter([Value(self.recorder, [term]) for term in self.terms()])

    def __getitem__(self, lane: int) -> Value:
        return list(self)[lane]

    __add__, __radd__ = _with_reflection(scalar.ADD)
    __sub__, __rsub__ = _with_reflection(scalar.SUB)
    __mul__, __rmul__ = _with_reflection(scalar.MUL)
    __truediv__, __rtruediv__ = _with_reflection(arithmetic.divide)
    __floordiv__, __rfloordiv__ = _with_reflection(arithmetic.floor_divide)
    __mod__, __rmod__ = _with_reflection(arithmetic.remainder)
    __pow__, __rpow__ = _with_reflection(arithmetic.power)
    __and__, __rand__ = _with_reflection(scalar.AND)
    __or__, __ror__ = _with_reflection(scalar.OR)
    __xor__, __rxor__ = _with_reflection(scalar.XOR)
    __lshift__, __rlshift__ = _with_reflection(scalar.SHIFT_LEFT)
    __rshift__, __rrshift__ = _with_reflection(scalar.SHIFT_RIGHT)
    __lt__, __gt__ = _with_reflection(scalar.LT)
    __le__, __ge__ = _with_reflection(scalar.LE)
    __eq__ = _operator(scalar.EQ)
    __ne__ = _operator(scalar.NE)
    __neg__ = _operator(arithmetic.negate)
    __abs__ = _operator(arithmetic.absolute)
    __invert__ = _operator(arithmetic.invert)

    def __bool__(self) -> NoReturn:
        raise self.recorder.error(
            "Python needs the truth of a value that is known only on the device. Write `with k.when(c):` for "
            "if, k.loop_while for while, k.where or k.maximum to choose, and & | ~ for and, or, not."
        )

    def __index__(self) -> NoReturn:
        raise self.recorder.error(
            "Python needs a number that is known only on the device. Use k.range for range, and the "
            "builder's functions, such as k.exp, for those of math."
        )

    def __repr__(self) -> str:
        return f"<{'vector' if self.shape else 'scalar'} of the kernel {self.recorder.name!r}>"


def _in_place(operation: Operation | ScalarOp) -> Callable[..., Any]:
    def method(self: Variable, other: Any) -> Variable:
        self.set(lanewise(self.recorder, operation, self, other))
        return self

    return method


class Variable(Value):
    """A value that loops and branches can change, with `+=` and its like, or with `set`."""

    def __init__(
        self, recorder: Recorder, buffer: Buffer, dtype: np.dtype, shape: tuple[int, ...], first: int = 0
    ) -> None:
        self.recorder, self.shape = recorder, shape
        self._buffer, self._dtype, self._scope = buffer, dtype, recorder.scope
        self._places = [ix.constant(first + lane) for lane in range(shape[0] if shape else 1)]

    def terms(self) -> Sequence[Term]:
        recorder, emitter = self.recorder, self.recorder.emitter
        recorder.require_visible(self._scope)
        loaded = (emitter.cast(emitter.load(self._buffer, place), self._dtype) for place in self._places)
        return [arithmetic.from_register(recorder, register) for register in loaded]

    def get(self) -> Value:
        """Its value now, which later changes leave alone."""
        return Value(self.recorder, self.terms(), self.shape)

    def set(self, value: Any) -> None:
        recorder = self.recorder
        recorder.require_visible(self._scope)
        if isinstance(value, Value) and value.shape not in ((), self.shape):
            raise recorder.error(f"a vector of {value.shape[0]} is put in a variable of shape {self.shape}.")
        lanes = lanes_of(recorder, value)
        for lane, place in enumerate(self._places):
            new = stored_form(
                recorder, lanes[lane % len(lanes)], self._dtype, self._buffer.dtype, "a variable"
            )
            recorder.emitter.store(self._buffer, place, new)

    __iadd__ = _in_place(scalar.ADD)
    __isub__ = _in_place(scalar.SUB)
    __imul__ = _in_place(scalar.MUL)
    __itruediv__ = _in_place(arithmetic.divide)
    __ifloordiv__ = _in_place(arithmetic.floor_divide)
    __imod__ = _in_place(arithmetic.remainder)
    __ipow__ = _in_place(arithmetic.power)
    __iand__ = _in_place(scalar.AND)
    __ior__ = _in_place(scalar.OR)
    __ixor__ = _in_place(scalar.XOR)
    __ilshift__ = _in_place(scalar.SHIFT_LEFT)
    __irshift__ = _in_place(scalar.SHIFT_RIGHT)

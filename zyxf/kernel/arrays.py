"""A kernel's arrays, in device memory, local memory or registers, and their loads and stores."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Shape
from zyxf.kernel import arithmetic
from zyxf.kernel.matrices import Matrix
from zyxf.kernel.recorder import Recorder, Term
from zyxf.kernel.subscripts import Span, condition_of, span_of
from zyxf.kernel.values import Value, lanes_of, scalar_of, stored_form
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Mask
from zyxf.lower.ir.instructions import Buffer, MatrixView, Register

_VECTOR_BYTES = 16
_MOST_LANES = 64


class _Piece(NamedTuple):
    """One access, of consecutive elements."""

    position: Index
    mask: Mask
    lanes: int


class Ref:
    """An array in a kernel. It takes an index for each axis: a slice gives a vector, and two a matrix."""

    def __init__(self, recorder: Recorder, name: str, buffer: Buffer, shape: Shape, dtype: np.dtype) -> None:
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, len(shape), buffer.size
        self._recorder, self._name, self._buffer, self._scope = recorder, name, buffer, recorder.scope

    def __getitem__(self, key: Any) -> Any:
        spans = self._spans(key, is_strict=True)
        if sum(span.length is not None for span in spans) == 2:
            return self._matrix(spans)
        return self._load(spans, (), 0)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._store(self._spans(key, is_strict=True), (), value)

    def load(self, key: Any, *, lanes: int | None = None, where: Any = True, fill: Any = 0) -> Value:
        """An element, or a vector along the last axis. Outside the array, or unless `where`, it is `fill`."""
        return self._load(self._spans(key, False, lanes), self._condition(where), fill)

    def store(self, key: Any, value: Any, *, where: Any = True) -> None:
        """Store a scalar, or a vector along the last axis, only inside the array and `where` that holds."""
        is_sliced = any(isinstance(part, slice) for part in (key if isinstance(key, tuple) else (key,)))
        lanes = value.shape[0] if isinstance(value, Value) and value.shape and not is_sliced else None
        self._store(self._spans(key, False, lanes), self._condition(where), value)

    @property
    def T(self) -> Matrix:
        return self[:, :].T

    def __iter__(self) -> NoReturn:
        raise self._recorder.error(f"Python cannot iterate over {self._name}. Index it in a k.range.")

    def _condition(self, where: Any) -> Mask:
        recorder, condition = self._recorder, condition_of(self._recorder, where)
        if isinstance(condition, tuple):
            return condition
        flag = recorder.emitter.cast(condition, dtypes.INT32)
        return ix.conjoin(recorder.emitter.bind(flag, ix.counter("wanted", 2)) - 1)

    def _spans(self, key: Any, is_strict: bool, lanes: int | None = None) -> list[Span]:
        recorder, parts = self._recorder, key if isinstance(key, tuple) else (key,)
        recorder.require_visible(self._scope)
        if len(parts) != self.ndim or (lanes is not None and not parts):
            raise recorder.error(f"{self._name} has shape {self.shape}, but got {len(parts)} indices.")
        widths = [*[None] * (self.ndim - 1), lanes]
        spans = [span_of(recorder, *each) for each in zip(parts, self.shape, widths)]
        for axis, (span, extent) in enumerate(zip(spans, self.shape) if is_strict else ()):
            recorder.require_within(span.first, span.length or 1, extent, f"axis {axis} of {self._name}")
        return spans

    def _mask(self, indices: list[Index]) -> Mask:
        conditions = (c for index, extent in zip(indices, self.shape) for c in ix.below(index, extent))
        return self._recorder.guard(ix.conjoin(*conditions))

    def _matrix(self, spans: list[Span]) -> Matrix:
        firsts, lasts = [s.first for s in spans], [s.first + ((s.length or 1) - 1) for s in spans]
        sides = [(s.length, dims.product(self.shape[at + 1 :])) for at, s in enumerate(spans) if s.length]
        tile = MatrixView(self._buffer, ix.flatten(firsts, self.shape), *zip(*sides))
        is_inside = not (self._mask(firsts) or self._mask(lasts)) or self._recorder.is_unreachable
        return Matrix(self._name, tile, self.dtype, self._recorder.scope, is_inside)

    def _pieces(self, spans: list[Span], where: Mask) -> Iterator[_Piece]:
        sliced = [axis for axis, span in enumerate(spans) if span.length is not None]
        count = math.prod(span.length or 1 for span in spans)
        if len(sliced) > 1 or count > _MOST_LANES:
            shape = tuple(spans[axis].length for axis in sliced)
            raise self._recorder.error(
                f"a work-item moves a scalar or a vector of up to {_MOST_LANES}, not {shape} of {self._name}."
            )

        def indices(lane: int) -> list[Index]:
            return [span.first + lane * (axis in sliced) for axis, span in enumerate(spans)]

        width = 1
        if sliced == [self.ndim - 1] and self._buffer.scope != "register":
            width = math.gcd(count, _VECTOR_BYTES // self.dtype.itemsize)
            first, extent = spans[-1].first, self.shape[-1]
            is_inside = not self._recorder.guard(ix.below(first, extent - (count - 1)))
            # One test serves all the lanes only if an edge cannot fall between them.
            while not (is_inside or (first.is_multiple_of(width) and dims.divides(width, extent))):
                width //= 2
        for lane in range(0, count, width):
            mask = ix.conjoin(*self._mask(indices(lane)), *where) if self.size != 0 else ix.NEVER
            yield _Piece(ix.flatten(indices(lane), self.shape), mask, width)

    def _load(self, spans: list[Span], where: Mask, fill: Any) -> Value:
        recorder, emitter, terms = self._recorder, self._recorder.emitter, []
        for position, mask, lanes in self._pieces(spans, where):
            loaded = emitter.load(self._buffer, position, mask, lanes)
            for register in [emitter.lane(loaded, n) for n in range(lanes)] if lanes > 1 else [loaded]:
                terms.append(self._filled(emitter.cast(register, dtypes.arithmetic(self.dtype)), mask, fill))
        return Value(recorder, terms, tuple(span.length for span in spans if span.length is not None))

    def _filled(self, register: Register, mask: Mask, fill: Any) -> Term:
        recorder, dtype = self._recorder, register.type.dtype
        if type(fill) is not int or fill != 0:
            other = stored_form(
                recorder, scalar_of(recorder, fill, "fill"), dtype, dtype, f"a load of {self._name}"
            )
            register = recorder.emitter.compute(scalar.SELECT, recorder.emitter.holds(mask), register, other)
        return arithmetic.from_register(recorder, register)

    def _store(self, spans: list[Span], where: Mask, value: Any) -> None:
        recorder, buffer = self._recorder, self._buffer
        if not buffer.writable:
            raise recorder.error(f"{self._name} is an argument, which is read-only. Store into a result.")
        shape = tuple(span.length for span in spans if span.length is not None)
        if isinstance(value, Value) and value.shape not in ((), shape):
            raise recorder.error(f"a vector of {value.shape[0]} is put in shape {shape} of {self._name}.")
        lanes = [
            stored_form(recorder, x, self.dtype, buffer.dtype, self._name) for x in lanes_of(recorder, value)
        ]
        for number, (position, mask, width) in enumerate(self._pieces(spans, where)):
            part = [lanes[(number * width + lane) % len(lanes)] for lane in range(width)]
            recorder.emitter.store(buffer, position, recorder.emitter.pack(part, width), mask)

    def __repr__(self) -> str:
        return f"<{self._name}: {self.dtype}{list(self.shape)}>"

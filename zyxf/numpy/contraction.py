"""Multiplies arrays with labelled axes, and sums over the labels that are not kept."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from zyxf import lax
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dtypes import DType
from zyxf.numpy.diagonals import take_diagonal
from zyxf.numpy.promotion import dtype_or

Labels = tuple[Hashable, ...]
AxisPairs = tuple[Sequence[int], Sequence[int]]
# Each step names the terms to take from the list. Their product goes at its end.
Path = Sequence[Sequence[int]]


class Term(NamedTuple):
    array: Array
    labels: Labels

    def axes(self, labels: Iterable[Hashable]) -> list[int]:
        return [self.labels.index(label) for label in labels]


def _without_repeats(term: Term) -> Term:
    x, labels = term
    while len(set(labels)) < len(labels):
        label = next(label for label in labels if labels.count(label) > 1)
        first = labels.index(label)
        second = labels.index(label, first + 1)
        x = take_diagonal(x, first, second)
        labels = (*labels[:first], *labels[first + 1 : second], *labels[second + 1 :], label)
    return Term(x, labels)


def _without_broadcast_axes(terms: Sequence[Term]) -> list[Term]:
    """Drop each axis of size 1 whose label has another size elsewhere, rather than repeat the data."""
    sized = {label for x, labels in terms for label, size in zip(labels, x.shape) if size != 1}

    def squeezed(x: Array, labels: Labels) -> Term:
        kept = [axis for axis, label in enumerate(labels) if x.shape[axis] != 1 or label not in sized]
        return Term(ops.reshape(x, [x.shape[axis] for axis in kept]), tuple(labels[axis] for axis in kept))

    return [squeezed(*term) for term in terms]


class Contraction(NamedTuple):
    """The precision of the products, and the type of their result."""

    precision: Any
    dtype: DType
    weak: bool
    dot_general: Callable[..., Array] = lax.dot_general

    @staticmethod
    def of(operand: Array, precision: Any, preferred: Any) -> Contraction:
        return Contraction(
            precision, dtype_or(preferred, operand.dtype), operand.weak_type and preferred is None
        )

    def product(self, a: Array, b: Array, summed: AxisPairs, batch: AxisPairs) -> Array:
        if a.dtype != b.dtype:
            a, b = ops.cast(a, self.dtype), ops.cast(b, self.dtype)
        numbers = tuple((tuple(left), tuple(right)) for left, right in (summed, batch))
        return self.dot_general(a, b, numbers, self.precision, preferred_element_type=self.dtype)

    def finish(self, result: Array) -> Array:
        return ops.cast(result, self.dtype, self.weak)

    def _keep_only(self, term: Term, wanted: Collection[Hashable]) -> Term:
        summed = term.axes(label for label in term.labels if label not in wanted)
        if not summed:
            return term
        op = scalar.OR if self.dtype is dtypes.BOOL else scalar.ADD
        total = ops.reduce(op, self.finish(term.array), summed)
        return Term(total, tuple(label for label in term.labels if label in wanted))

    def _pair(self, a: Term, b: Term, wanted: set[Hashable]) -> Term:
        a, b = self._keep_only(a, wanted.union(b.labels)), self._keep_only(b, wanted.union(a.labels))
        shared = [label for label in a.labels if label in b.labels]
        batch = [label for label in shared if label in wanted]
        summed = [label for label in shared if label not in wanted]
        result = self.product(
            a.array, b.array, (a.axes(summed), b.axes(summed)), (a.axes(batch), b.axes(batch))
        )
        return Term(result, (*batch, *(label for label in a.labels + b.labels if label not in shared)))

    def run(self, terms: Sequence[Term], output: Labels, path: Path) -> Array:
        pending = [_without_repeats(term) for term in _without_broadcast_axes(terms)]
        for step in path:
            product, *factors = (pending[position] for position in sorted(step))
            pending = [term for position, term in enumerate(pending) if position not in step]
            while factors:
                factor = factors.pop(0)
                product = self._pair(
                    product, factor, set(output).union(*(t.labels for t in pending + factors))
                )
            pending.append(product)
        (last,) = pending
        last = self._keep_only(last, output)
        return self.finish(ops.transpose(last.array, last.axes(output)))

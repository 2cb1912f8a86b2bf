"""Judges a result by its distance from the float64 one, beside that of the program as it is written."""

from unittest import mock

import numpy as np

from tests.fuzz.slack import Known, epsilon, is_inexact, known, widened
from zyxf.graph import array_ops, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.evaluator import evaluate

_SMALL_FACTOR = 8
_OTHER_ORDERS = 4


def expected_accuracy(program, graph, arguments):
    """A kernel may be a small factor worse than the evaluator is, with each sum's terms in some order."""
    exact_graph, captures = program.trace(is_wide=True)
    with np.errstate(all="ignore"):
        exact = evaluate(
            exact_graph, [*(np.asarray(x._read()) for x in captures), *arguments[len(captures) :]]
        )
        runs = [evaluate(graph, arguments), *(_reordered(graph, arguments, n) for n in range(_OTHER_ORDERS))]
        return [_within_errors(*results) for results in zip(exact, *runs, strict=True)]


def _within_errors(exact, as_written, *others):
    if not is_inexact(as_written.dtype):
        return Known(as_written)
    errors = np.abs(np.stack([widened(y) for y in (as_written, *others)]) - exact).max(0)
    is_judged = np.isfinite(errors)
    worst = (errors + epsilon(as_written.dtype) * np.abs(exact)).max(where=is_judged, initial=0)
    return known(exact.astype(as_written.dtype), np.where(is_judged, _SMALL_FACTOR * worst, np.inf))


def _reordered(graph, arguments, seed):
    random, reduce, matmul = np.random.default_rng(seed), array_ops.REDUCE.evaluate, array_ops.MATMUL.evaluate

    def shuffled_reduce(x, *, op, axes):
        if op is not scalar.ADD or not is_inexact(x.dtype):
            return reduce(x, op=op, axes=axes)
        terms = np.moveaxis(x, axes, range(len(axes))).reshape(-1, *np.delete(x.shape, axes))
        return random.permutation(terms).cumsum(0, dtypes.arithmetic(x.dtype))[-1, ...].astype(x.dtype)

    def shuffled_matmul(a, b, **params):
        order = random.permutation(a.shape[-1])
        return matmul(a[..., order], b[..., order, :], **params)

    with (
        mock.patch.object(array_ops.REDUCE, "evaluate", shuffled_reduce),
        mock.patch.object(array_ops.MATMUL, "evaluate", shuffled_matmul),
    ):
        return evaluate(graph, arguments)

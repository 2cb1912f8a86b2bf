"""Faults to plant in the compiler. Each is a slip that leaves most programs right, and raises nothing."""

import functools
from unittest import mock

from zyxf.graph import array_ops, dims
from zyxf.lower.analysis import access, fusions, rounding
from zyxf.lower.egraph import orders
from zyxf.lower.fusion.legality import FusionState
from zyxf.lower.ir import index as ix
from zyxf.lower.legalise.products import contractions
from zyxf.lower.loops.sinking import Sinking


def reduction_joins_any_rows():
    """Fusion: a reduction joins a kernel of the right size without checking that the rows line up."""

    def splits(draft, group, reduction, position):
        rows, columns = reduction.result.type.size, dims.product(access.reduced_shape(reduction))
        if not (group.kind is fusions.Kind.MAP and group.size == rows * columns):
            return False
        return draft.along_rows(reduction)

    return mock.patch.object(FusionState, "splits", splits)


def overwrites_what_it_reads():
    """Fusion: a kernel takes its operand's memory although it reads other elements than it writes."""

    def can_overwrite(group, operand, root):
        return group.kind is fusions.Kind.MAP and operand.type.matches(root.type)

    return mock.patch.object(fusions.Fusion, "can_overwrite", can_overwrite)


def pad_forgets_its_gaps():
    """Masks: a pad's mask tests the ends, but not the gaps between elements."""
    padded = access._padded

    def without_gaps(x, indices, starts, strides):
        spans = zip(indices, starts, strides, x.type.shape)
        ends = [end for i, start, stride, dim in spans for end in ix.below(i - start, (dim - 1) * stride + 1)]
        return padded(x, indices, starts, strides)._replace(mask=ix.conjoin(*ends))

    return mock.patch.object(access, "_padded", without_gaps)


def mask_dropped_one_early():
    """Masks: a condition that fails only at -1 is taken always to hold."""
    conjoin = ix.conjoin
    return mock.patch.object(
        ix, "conjoin", lambda *tests: conjoin(*(t for t in tests if t.low != -1 or t.high < 0))
    )


def remainder_dropped_one_early():
    """Index simplification: `i % d` becomes `i` when `i` can reach `d` itself."""
    remainder = ix.Index.__mod__

    def careless(index, divisor):
        return index if divisor != 1 and index.within(0, divisor) else remainder(index, divisor)

    return mock.patch.object(ix.Index, "__mod__", careless)


def nested_quotient_loses_its_offset():
    """Index simplification: `(i // a + c) // b` becomes `(i + c) // (a * b)`."""
    quotient = ix.Index.__floordiv__

    def careless(index, divisor):
        match list(index.terms.items()):
            case [(ix.Div(numerator, inner), 1)] if divisor != 1:
                return quotient(numerator + index.constant, inner * divisor)
        return quotient(index, divisor)

    return mock.patch.object(ix.Index, "__floordiv__", careless)


def floats_regrouped():
    """Numerics: a chain of float products is taken in its cheapest order."""
    return mock.patch.object(orders, "_is_regroupable", lambda node: node.primitive is array_ops.MATMUL)


def totals_kept_narrow():
    """Numerics: the totals of terms that cancel are kept apart in float32."""
    return mock.patch.object(Sinking, "total_dtype", lambda sinking, value: value.type.dtype)


def underflow_goes_unseen():
    """Numerics: regrouped factors that underflow are taken for zero."""

    def product(graph, factors, lift):
        start = graph.full(lift, factors[0][1].type.dtype)
        return functools.reduce(lambda total, factor: graph.emit(factor[0], total, factor[1]), factors, start)

    return mock.patch.object(contractions, "_normal_product", product)


def only_the_last_value_is_rounded():
    """Numerics: a step function sees its operand rounded, but not the values that it is computed from."""
    return mock.patch.object(rounding, "_is_reproducible", lambda node: False)


FAULTS = {
    fault.__name__: fault
    for fault in (
        reduction_joins_any_rows,
        overwrites_what_it_reads,
        pad_forgets_its_gaps,
        mask_dropped_one_early,
        remainder_dropped_one_early,
        nested_quotient_loses_its_offset,
        floats_regrouped,
        totals_kept_narrow,
        underflow_goes_unseen,
        only_the_last_value_is_rounded,
    )
}

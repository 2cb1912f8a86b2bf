"""Checks that an implementation computes what its pattern does, on the example arguments."""

from collections.abc import Sequence

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array, from_numpy
from zyxf.core.tracing import replay, trace_body
from zyxf.core.uses import Use
from zyxf.graph import dtypes
from zyxf.graph.convolution import precision_of
from zyxf.graph.nodes import Graph, all_nodes
from zyxf.graph.types import ArrayType
from zyxf.transforms.rules.pattern import derivatives_of
from zyxf.transforms.staging.jit import call_closed


def check_agreement(meaning: Graph, alternative: Graph, examples: Sequence[Array] | None, name: str) -> None:
    """With no `examples` nothing is run, but a faulty derivative rule still raises as it is traced."""
    varied = tuple(dtypes.is_inexact(type.dtype) for type in meaning.input_types)
    derivatives = derivatives_of([meaning, alternative], varied) if any(varied) else None
    cotangents = [_cotangent(type, seed) for seed, type in enumerate(meaning.output_types)]
    labels = [f"result {number}" for number in range(len(meaning.outputs))]

    def both_alternatives(*arguments: Array) -> list[Array]:
        compared = [replay(meaning, arguments), replay(alternative, arguments)]
        for arrays, derivative in zip(compared, derivatives or ()):
            arrays += derivative.results(*arguments) + derivative.cotangents(arguments, cotangents)
        return compared[0] + compared[1]

    program = trace_body(both_alternatives, meaning.input_types, "register")
    if examples is None:
        return
    if derivatives:
        labels += [f"{label} of the forward rule" for label in labels]
        labels += [f"the gradient of argument {number}" for number, flag in enumerate(varied) if flag]
    results = call_closed(program, examples)
    tolerance = _tolerance(meaning)
    for label, wanted, given in zip(labels, results, results[len(labels) :]):
        if complaint := _difference(wanted, given, tolerance):
            raise ValueError(
                f"Cannot register {name}: on the example arguments the two differ in {label}, {complaint}."
            )


def _cotangent(type: ArrayType, seed: int) -> Array | None:
    """An uneven one, since a softmax or a norm sends ones to zero."""
    if not dtypes.is_inexact(type.dtype):
        return None
    if not all(isinstance(dim, int) for dim in type.shape):
        return ops.zeros(type)
    noise = np.random.default_rng(seed).standard_normal(type.shape, np.float32)
    return from_numpy(np.asarray(noise).astype(dtypes.storage(type.dtype)))


def _tolerance(meaning: Graph) -> float:
    """The relative error of having half of the digits of the pattern's narrowest float right."""
    used = {type.dtype for type in meaning.input_types}
    for node in all_nodes(meaning):
        used.update(result.type.dtype for result in node.results)
        if precision_of(node) not in (None, "highest") and node.result.type.dtype == dtypes.FLOAT32:
            # Tensor cores may round the factors to TF32, which has float16's digits.
            used.add(dtypes.FLOAT16)
    ones = [
        np.ones((), dtypes.storage(dtypes.real_part(dtype))) for dtype in used if dtypes.is_inexact(dtype)
    ]
    return max((float(np.spacing(one)) ** 0.5 for one in ones), default=0.0)


def _difference(wanted: Array, given: Array, tolerance: float) -> str | None:
    expected, actual = (np.atleast_1d(x._contents(Use("register", TypeError))) for x in (wanted, given))
    if dtypes.is_inexact(wanted.dtype):
        wide = np.complex128 if dtypes.is_complex(wanted.dtype) else np.float64
        expected, actual = expected.astype(wide), actual.astype(wide)
        # Cancellation leaves an error in proportion to the terms, which are about as large as most results.
        sizes = np.abs(expected[np.isfinite(expected)])
        floor = tolerance * sizes.mean() if sizes.size else 0.0
        agree = np.isclose(actual, expected, rtol=tolerance, atol=floor, equal_nan=True)
    else:
        agree = actual == expected
    if agree.all():
        return None
    first = tuple(map(int, np.argwhere(~agree)[0]))
    return (
        f"at {np.count_nonzero(~agree)} of {agree.size} elements. At {first} the pattern gives "
        f"{expected[first]:.7g}, and the implementation {actual[first]:.7g}"
    )

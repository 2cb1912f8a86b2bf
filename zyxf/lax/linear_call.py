"""`linear_call`: a linear function with a transpose of its own."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from zyxf.core.array import Array
from zyxf.core.tracing import replay, trace_body
from zyxf.graph.dims import Dim
from zyxf.graph.types import ArrayType
from zyxf.transforms.arguments import FlatFunction, checked_arrays, flatten_arrays, require_callable
from zyxf.transforms.interpreters.batching import MaybeBatched, stacked_type, vmap_flat
from zyxf.transforms.interpreters.jvp import Dual, Tangent, or_zeros
from zyxf.transforms.rules.routines import Routine

# A function of the residuals, with all that is closed over, and then of a vector's leaves.
Map = Callable[..., Sequence[Array]]


@dataclass(frozen=True)
class _Linear(Routine):
    forward: Map
    backward: Map
    residuals: int
    inputs: tuple[ArrayType, ...]
    outputs: tuple[ArrayType, ...]

    def compute(self, *operands: Array) -> Sequence[Array]:
        return self.forward(*operands)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        if any(tangent is not None for tangent in tangents[: self.residuals]):
            raise TypeError(
                "[linear_call] Only linear_args have a derivative. Apply stop_gradient to the rest."
            )
        directions = map(or_zeros, tangents[self.residuals :], self.inputs)
        return list(map(Dual, self(*primals), self(*primals[: self.residuals], *directions)))

    def cotangents(self, operands: Sequence[Any], cotangents: Sequence[Tangent]) -> list[Tangent] | None:
        residuals = operands[: self.residuals]
        if any(x is None for x in residuals):
            return None
        back = _Linear(self.backward, self.forward, self.residuals, self.outputs, self.inputs)
        parts = zip(back(*residuals, *map(or_zeros, cotangents, self.outputs)), operands[self.residuals :])
        return [*[None] * self.residuals, *(part if known is None else None for part, known in parts)]

    def with_maps(self, change: Callable[[Map], Map]) -> "_Linear":
        return _Linear(change(self.forward), change(self.backward), self.residuals, self.inputs, self.outputs)

    def batch(self, operands: Sequence[MaybeBatched], size: Dim) -> Sequence[Array]:
        residuals, vector = operands[: self.residuals], operands[self.residuals :]

        def mapped(function: Map, *arrays: Array) -> list[Array]:
            flags = [*(x.batched for x in residuals), *[True] * (len(arrays) - len(residuals))]
            return [
                x.stacked(size)
                for x in vmap_flat(function, list(map(MaybeBatched, arrays, flags)), size, "vmap")
            ]

        inputs, outputs = (
            tuple(stacked_type(t, size) for t in types) for types in (self.inputs, self.outputs)
        )
        forward, backward = (functools.partial(mapped, f) for f in (self.forward, self.backward))
        call = _Linear(forward, backward, self.residuals, inputs, outputs)
        return call(*(x.array for x in residuals), *(x.stacked(size) for x in vector))


def linear_call(
    fun: Callable[[Any, Any], Any],
    fun_transpose: Callable[[Any, Any], Any],
    residual_args: Any,
    linear_args: Any,
) -> Any:
    """`fun(residual_args, linear_args)`, whose transpose is `fun_transpose(residual_args, cotangents)`.

    `fun` must be linear in `linear_args`, and only they have a derivative.
    """
    for function in (fun, fun_transpose):
        require_callable(function, "linear_call")
    arrays, structure = flatten_arrays(linear_args, "linear_call's linear_args")
    inputs = tuple(x._type._replace(weak_type=False) for x in arrays)
    flat = FlatFunction(lambda x: fun(residual_args, x), flatten_arrays((linear_args,), "")[1], "fun")
    there = trace_body(flat, inputs, "linear_call")
    outputs = tuple(type._replace(weak_type=False) for type in there.graph.output_types)

    def transposed(*leaves: Array) -> list[Array]:
        result = fun_transpose(residual_args, flat.result_structure.unflatten(leaves))
        return checked_arrays(
            result, structure, inputs, "[linear_call] The result of fun_transpose", "linear_args"
        )

    back = trace_body(transposed, outputs, "linear_call")
    first, count = len(there.captures), len(there.captures) + len(back.captures)
    call = _Linear(
        lambda *xs: replay(there.graph, [*xs[:first], *xs[count:]]),
        lambda *xs: replay(back.graph, xs[first:]),
        count,
        inputs,
        outputs,
    )
    return flat.result_structure.unflatten(call(*there.captures, *back.captures, *arrays))

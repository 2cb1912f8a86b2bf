"""A linear map that is known only by its transpose. Its operands are residuals, then tangents."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zyxf.core.array import Array
from zyxf.core.tracing import apply, trace_body
from zyxf.graph.calls import CUSTOM_LINEAR, CustomLinearParams
from zyxf.graph.dims import Dim
from zyxf.graph.lists import presence, present, spread
from zyxf.graph.nodes import Node
from zyxf.graph.opaque import PURE_CALLBACK, CallbackParams, Shapes
from zyxf.graph.splits import varying_in
from zyxf.graph.types import ArrayType
from zyxf.transforms.effects.host_calls import blanks
from zyxf.transforms.interpreters.batching import MaybeBatched, stacked_type, vmap_flat
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent
from zyxf.transforms.interpreters.transpose import not_linear

# From the residuals and the results' cotangents to those of the tangents.
Backward = Callable[[Sequence[Array], Sequence[Tangent]], Sequence[Tangent]]


def custom_linear(
    name: str,
    backward: Backward,
    residuals: Sequence[Array],
    tangents: Sequence[Array],
    types: Sequence[ArrayType],
) -> list[Array]:
    """Results of these `types`. Reverse mode transposes the node away, so its body runs only in error."""
    count = len(residuals)

    def run_forward(*directions: np.ndarray, shapes: Shapes) -> list[np.ndarray]:
        # Reverse mode does get here if an earlier rule wrote out zeros, which every linear map keeps.
        if any(direction.any() for direction in directions):
            raise _no_forward_mode(name)
        return blanks(shapes, types)

    def forward(*operands: Array) -> list[Array]:
        return apply(
            PURE_CALLBACK,
            operands[count:],
            CallbackParams(function=run_forward, types=tuple(types), kind="derivative"),
        )

    operands = [*residuals, *tangents]
    body = trace_body(forward, [operand._type for operand in operands], name).graph
    return apply(
        CUSTOM_LINEAR, operands, CustomLinearParams(body=body, of=name, backward=backward, residuals=count)
    )


def _no_forward_mode(name: str) -> TypeError:
    return TypeError(
        f"{name} has only a reverse rule, so zyxf can't apply forward-mode autodiff (jvp, jacfwd, linearize) "
        "to it. Use vjp or jacrev, or give the function a custom_jvp rule, which serves both modes."
    )


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    raise _no_forward_mode(CUSTOM_LINEAR.params(node)["of"])


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    residuals = operands[: CUSTOM_LINEAR.params(node)["residuals"]]
    if not all(presence(residuals)):
        raise not_linear(node)
    parts = CUSTOM_LINEAR.params(node)["backward"](residuals, cotangents)
    for part, operand in zip(parts, node.operands[len(residuals) :]):
        if part is not None and not varying_in(part._type) <= varying_in(operand.type):
            # Summing it here would be wrong if the rule has summed it already, as a `vjp` within it does.
            raise ValueError(
                f"The backward rule of {CUSTOM_LINEAR.params(node)['of']} gave each device of a shard_map "
                f"its own cotangent for a {operand.type} that they share. Sum that with psum, or mark the "
                'argument with pcast(..., to="varying") before the call.'
            )
    return [*[None] * len(residuals), *parts]


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    """A shared tangent is broadcast first, so that its cotangent is summed over the batch."""
    params = CUSTOM_LINEAR.params(node)
    name, count, element_backward = params["of"], params["residuals"], params["backward"]
    batched = [residual.batched for residual in operands[:count]]

    def backward(residuals: Sequence[Array], cotangents: Sequence[Tangent]) -> list[Tangent]:
        nonzero: list[bool] = []

        def one_element(*arrays: Array) -> list[Array]:
            parts = element_backward(arrays[:count], spread(arrays[count:], presence(cotangents)))
            nonzero.extend(presence(parts))
            return present(parts)

        values = [
            *map(MaybeBatched, residuals, batched),
            *(MaybeBatched(cotangent, True) for cotangent in present(cotangents)),
        ]
        return spread([part.stacked(size) for part in vmap_flat(one_element, values, size, "vmap")], nonzero)

    residuals = [residual.array for residual in operands[:count]]
    tangents = [tangent.stacked(size) for tangent in operands[count:]]
    types = [stacked_type(result.type, size) for result in node.results]
    return [
        MaybeBatched(result, True) for result in custom_linear(name, backward, residuals, tangents, types)
    ]


define_rules(CUSTOM_LINEAR, jvp=_jvp, transpose=_transpose, batch=_batch)

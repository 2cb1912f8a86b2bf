"""A grouped matmul's derivatives are grouped matmuls."""

import functools
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import reapply
from zyxf.graph.grouped import GROUPED_MATMUL
from zyxf.graph.nodes import Node
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent
from zyxf.transforms.interpreters.transpose import not_linear
from zyxf.transforms.rules.composites import batch_of_body


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    a, b, sizes = primals
    pairs = [(tangents[0], b), (a, tangents[1])]
    parts = [reapply(node, [x, y, sizes])[0] for x, y in pairs if x is not None and y is not None]
    return [Dual(reapply(node, primals)[0], functools.reduce(ops.add, parts))]


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    (a, b, sizes), (ct,), params = operands, cotangents, GROUPED_MATMUL.params(node)
    if a is None and b is None:
        raise not_linear(node)
    assert ct is not None
    dtype = node.operands[0].type.dtype
    common = max(ct.dtype, dtype, key=lambda candidate: candidate.itemsize)

    def product(*factors: Array) -> Array:
        return params["product"](*(ops.cast(x, common) for x in factors), sizes, dtype, params["precision"])

    if b is None:
        return [None, product(a, ct), None]
    rows, matrices = (ct, b) if b.ndim == 3 else (b, ct)
    return [product(rows, ops.swap_last_axes(matrices)), None, None]


define_rules(GROUPED_MATMUL, jvp=_jvp, transpose=_transpose, batch=batch_of_body)

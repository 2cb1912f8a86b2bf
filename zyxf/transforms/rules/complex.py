"""The rules of the primitives that go between complex and real.

As in JAX, a cotangent pairs with a tangent as Re(cotangent * tangent), with no conjugate. So the transpose of
a complex-linear map is its plain transpose, and the gradient of a real function is the conjugate of the
direction of steepest ascent.
"""

from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import direction
from zyxf.core.tracing import reapply
from zyxf.graph.complex_ops import COMPLEX, IMAG, MODULUS, REAL
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node
from zyxf.transforms.interpreters.batching import BATCH_RULES, Lanes
from zyxf.transforms.interpreters.jvp import JVP_RULES, Dual, Tangent, or_zeros
from zyxf.transforms.interpreters.transpose import TRANSPOSE_RULES


def _jvp_of_linear(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    changes = [or_zeros(tangent, x.aval) for x, tangent in zip(primals, tangents)]
    return [Dual(*reapply(node, primals), *reapply(node, changes))]


def _jvp_of_modulus(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    (z,), (modulus,) = primals, reapply(node, primals)
    change, (cosine, sine) = or_zeros(tangents[0], z.aval), direction(ops.real(z), ops.imag(z))
    return [Dual(modulus, ops.add(ops.mul(ops.real(change), cosine), ops.mul(ops.imag(change), sine)))]


def _transpose(node: Node, operands: Sequence[Any], cotangents: Sequence[Any]) -> list[Tangent]:
    (ct,) = cotangents
    if node.primitive is COMPLEX:
        return [ops.real(ct), ops.neg(ops.imag(ct))]
    zeros = ops.zeros(ct.aval)
    return [ops.complex(ct, zeros) if node.primitive is REAL else ops.complex(zeros, ops.neg(ct))]


def _batch(node: Node, operands: list[Lanes], size: Dim) -> list[Lanes]:
    return [Lanes(reapply(node, [operand.stacked(size) for operand in operands])[0], True)]


_LINEAR = (REAL, IMAG, COMPLEX)
JVP_RULES.update({**dict.fromkeys(_LINEAR, _jvp_of_linear), MODULUS: _jvp_of_modulus})
TRANSPOSE_RULES.update(dict.fromkeys(_LINEAR, _transpose))
BATCH_RULES.update(dict.fromkeys((*_LINEAR, MODULUS), _batch))

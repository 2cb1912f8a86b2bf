"""The rules of the primitives that go between complex and real.

As in JAX, a cotangent pairs with a tangent as Re(cotangent * tangent), with no conjugate. So the transpose of
a complex-linear map is its plain transpose, and the gradient of a real function is the conjugate of the
direction of steepest ascent.
"""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import direction
from zyxf.graph.complex_ops import COMPLEX, IMAG, MODULUS, REAL
from zyxf.graph.nodes import Node
from zyxf.transforms.interpreters.jvp import Tangent, or_zeros
from zyxf.transforms.rules.array_op import batch_with_leading_axis, define_array_op, linear_tangent


def _modulus_tangent(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    (z,) = primals
    change, (cosine, sine) = or_zeros(tangents[0], z._type), direction(ops.real(z), ops.imag(z))
    return ops.add(ops.mul(ops.real(change), cosine), ops.mul(ops.imag(change), sine))


def _transpose(node: Node, ct: Array, *operands: Any) -> list[Tangent]:
    if node.primitive is COMPLEX:
        return [ops.real(ct), ops.neg(ops.imag(ct))]
    zeros = ops.zeros(ct._type)
    return [ops.complex(ct, zeros) if node.primitive is REAL else ops.complex(zeros, ops.neg(ct))]


define_array_op(
    REAL, IMAG, COMPLEX, tangent=linear_tangent, transpose=_transpose, batch=batch_with_leading_axis
)
define_array_op(MODULUS, tangent=_modulus_tangent, batch=batch_with_leading_axis)

"""One function, as it is and with rules of a user's: as a primitive, and with symbolic zeros.

Every form must give the same numbers under any nest of transforms.
"""

import numpy as np

import zyxf
import zyxf.numpy as jnp
from tests.fuzz import nesting
from tests.fuzz.draws import Draw, sample
from zyxf.custom_derivatives import SymbolicZero
from zyxf.extend.core import Primitive
from zyxf.interpreters import ad, batching, mlir


def plain(x, y):
    return x * y, -y


product_p = Primitive("product")
product_p.def_impl(jnp.multiply)
product_p.def_abstract_eval(lambda x, y: x.update(weak_type=False))
mlir.register_lowering(product_p, mlir.lower_fun(jnp.multiply, multiple_results=False))
ad.defjvp(product_p, lambda t, x, y: product_p.bind(t, y), lambda t, x, y: product_p.bind(x, t))
batching.defbroadcasting(product_p)


def _transpose(cotangent, x, y):
    if isinstance(cotangent, ad.Zero):
        return None, None
    if ad.is_undefined_primal(x):
        return product_p.bind(cotangent, y), None
    return None, product_p.bind(x, cotangent)


ad.primitive_transposes[product_p] = _transpose


def as_primitive(x, y):
    return product_p.bind(x, y), -y


def _total(terms, zero):
    """Of the pairs of a tangent that is not zero and its factor."""
    products = [tangent * factor for tangent, factor in terms if not isinstance(tangent, SymbolicZero)]
    return sum(products[1:], products[0]) if products else zero


def mixed(x, y):
    """Each result of a `custom_vjp` has a derivative if any operand does, and so has each of these."""
    return x * y, x - y


with_jvp, with_vjp = zyxf.custom_jvp(plain), zyxf.custom_vjp(mixed)


def _jvp(primals, tangents):
    (x, y), (dx, dy) = primals, tangents
    return with_jvp(x, y), (_total([(dx, y), (dy, x)], dx), _total([(dy, -1)], dy))


def _forward(x, y):
    """A factor is kept only if the other has a derivative."""
    kept = x.value if y.perturbed else None, y.value if x.perturbed else None
    return with_vjp(x.value, y.value), kept


def _backward(kept, cotangents):
    (x, y), (product, difference) = kept, cotangents
    return (
        None if y is None else _total([(product, y), (difference, 1)], None),
        None if x is None else _total([(product, x), (difference, -1)], None),
    )


with_jvp.defjvp(_jvp, symbolic_zeros=True)
with_vjp.defvjp(_forward, _backward, symbolic_zeros=True)
FORMS = [as_primitive, with_jvp, with_vjp]


def step_of(form):
    """Either operand may be constant, and either result unused."""

    def step(draw, x, y):
        x = x.astype(np.float32)
        other = draw.choice([x, draw.fitted(y, x.shape, x.dtype), jnp.full_like(x, 2)])
        product, second = form(*draw.sample([x, other], 2))
        return draw.choice([product, second, product + second])

    return step


def nested(seed, form, has_forward_mode):
    """The result of transforms, loops and branches, up to four deep, around the form's step."""
    draw = Draw(seed, extras=[step_of(form)], has_forward_mode=has_forward_mode)
    shape = draw.choice([(), (3,), (2, 3), (3, 3, 2)])
    x, y = (jnp.asarray(sample([seed, number], shape, np.float32, False)) for number in range(2))

    def inner(x, y):
        again = Draw(seed + 1, extras=draw.extras, has_forward_mode=has_forward_mode)
        step = again.choice(nesting.steps_for(again, is_differentiated=True))
        return again.fitted(step(again, x, y), x.shape, x.dtype)

    def derivative(x, y):
        return zyxf.vjp(inner, x, y)[1](y)

    def mapped(x, y):
        return zyxf.vmap(derivative, (0, None))(jnp.stack([x, y]), y)

    outer = draw.choice([inner, derivative, derivative, mapped])
    return (zyxf.jit(outer) if draw.chance(0.5) else outer)(x, y)

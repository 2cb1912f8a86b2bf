"""Grows a call of tests/api's table to a given size. JAX's trace says what each size would cost."""

import dataclasses
import math
import re
from typing import NamedTuple

import jax
from jax.extend.core import jaxprs_in_params

from tests.api.cases import Case, base_variant, outcome
from tests.api.operands import OPERANDS, SIZES, Operand, numpy_dtype, operands_of
from tests.api.rows import Call

# For each layout, the ways to give the table's axes an extent. The first that suits a call is used.
LAYOUTS = {
    "long-rows": [lambda extent: {"k": max(4, extent // 16), "n": extent}, lambda extent: {"n": extent}],
    "short-rows": [lambda extent: {"k": extent}, lambda extent: {"j": extent}],
}
_FIRST_EXTENT, _GROWTH = 8, 8
# What costs as much as an element: so many terms of a product, or such a part of a loop's step.
_TERMS, _STEPS = 256, 1 / 64
# A call that unrolls a loop in Python grows until its trace is longer by this.
_EQUATIONS = 600
_SHAPE = re.compile(r"(?<![\w)])\((\d+,|\d+(, \d+){1,2})\)")


class Sized(NamedTuple):
    call: Call
    operands: tuple[Operand, ...]

    def function(self, module):
        """From the operands to the list of the result's arrays."""
        case = Case(self.call, base_variant(self.call))
        return lambda *values: outcome(module, case, values)[0]

    @property
    def types(self):
        return [jax.ShapeDtypeStruct(operand.shape, numpy_dtype(operand.dtype)) for operand in self.operands]


def _with_literals(call, axes):
    """The call's text, with the shapes that it spells out grown too."""
    j, k, n = (axes[name] for name in "jkn")
    if not any(set(OPERANDS[name][0]) & set("jkn*") for name in call.operands):
        # Nothing else could grow, so its first shape does, or else its first whole number.
        if shape := _SHAPE.search(call.text):
            return call.text.replace(shape[0], str((j, k, n)[-len(re.findall(r"\d+", shape[0])) :]), 1)
        return re.sub(r"(?<=[( ])\d+(?=[,)])", str(n), call.text, count=1)
    text = call.text.replace("(3, 5)", str((k, n))).replace("(2, 3, 5)", str((j, k, n)))
    return re.sub(r"\bsize=\d+", f"size={max(k, n)}", text)


def _sized(call, extents):
    axes = SIZES["odd"] | extents
    operands = operands_of(call.operands, base_variant(call), axes)
    return Sized(dataclasses.replace(call, text=_with_literals(call, axes)), operands)


def _equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _elements(equation):
    name, params = equation.primitive.name, equation.params
    sizes = [getattr(value.aval, "size", 0) for value in (*equation.invars, *equation.outvars)]
    if name == "dot_general":
        depth = math.prod(equation.invars[0].aval.shape[axis] for axis in params["dimension_numbers"][0][0])
        sizes.append(sizes[-1] * depth / _TERMS)
    elif name == "conv_general_dilated":
        filters = equation.invars[1].aval.shape[params["dimension_numbers"].rhs_spec[0]]
        sizes.append(sizes[-1] * sizes[1] / filters / _TERMS)
    elif name == "scan":
        sizes.append(params["length"] / _STEPS)
    return max(sizes, default=0)


def _cost(sized):
    """The elements of its largest step, and the length of its trace."""
    jaxpr = jax.make_jaxpr(sized.function(jax))(*sized.types).jaxpr
    equations = list(_equations(jaxpr))
    elements = max([1, *(value.aval.size for value in jaxpr.outvars), *map(_elements, equations)])
    return elements, len(equations) + 16 * len(jaxpr.outvars)


def _grown(call, extents, elements):
    extent = _FIRST_EXTENT
    first_elements, first_length = _cost(_sized(call, extents(extent)))
    share = first_elements / elements
    while True:
        cost, length = _cost(larger := _sized(call, extents(extent * _GROWTH)))
        if cost == first_elements and extent > _FIRST_EXTENT:
            return None
        # An operand takes room even if only its shape is used.
        cost = max([cost, *(operand.size for operand in larger.types)])
        next_share = max(cost / elements, (length - first_length) / _EQUATIONS)
        if next_share >= 1:
            break
        if extent > elements:
            return None
        extent, share = extent * _GROWTH, next_share
    # The nearest power of two, if the cost is a power of the extent between these two.
    part = math.log(1 / share) / math.log(next_share / share) if share < 1 else 0
    sized = _sized(call, extents(extent << round(part * math.log2(_GROWTH))))
    _cost(sized)
    return sized


def sized_call(call, layout, elements):
    """The call at about that many elements. None if it has no axis that this layout can grow."""
    for extents in LAYOUTS[layout]:
        try:
            if sized := _grown(call, extents, elements):
                return sized
        except (TypeError, ValueError, IndexError, OverflowError):
            # The call's other arguments fix one of these axes.
            continue
    return None


def as_in_the_table(call):
    return Sized(call, operands_of(call.operands, base_variant(call)))

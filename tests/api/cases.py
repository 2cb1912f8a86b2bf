"""Turns a row into cases, and a case into a function that either framework can run."""

import importlib
import zlib
from typing import NamedTuple

import jax.ad_checkpoint  # noqa: F401
import numpy as np

from tests.api.operands import Variant, data, numpy_dtype, operands_of
from tests.api.rows import ALL, REAL, Call

EDGE_SHAPES = ["rank 0", "broadcast", "size 1", "no rows", "no columns"]
WEAK = ("float", "int")
PROMOTIONS = [
    Variant(("float", "float")),
    Variant(("float32", "float")),
    Variant(("bfloat16", "float")),
    Variant(("int8", "float16")),
    Variant(("int32", "int32"), x64=True),
]


class Case(NamedTuple):
    call: Call
    variant: Variant
    grad: bool = False

    def __str__(self):
        return f"{self.call.name}: {'grad of ' * self.grad}{self.call.text} [{self.variant}]"

    @property
    def operands(self):
        return operands_of(self.call.operands, self.variant)

    @property
    def is_base(self):
        return self == Case(self.call, base_variant(self.call))

    @property
    def has_values(self):
        """False if only types are compared, so that JAX need not compile the case."""
        if (
            self.call.costly
            and self.variant != base_variant(self.call)
            and zlib.crc32(str(self).encode()) % 4
        ):
            return False
        return self.variant not in PROMOTIONS

    @property
    def flavours(self):
        """More data costs no compile."""
        if self.call.tame or not self.has_values or self.variant.shape != "odd" or not self.operands:
            return ["plain"]
        if self.grad or self.variant.dtypes == ("complex64", "complex64"):
            return ["plain", "kinks"]
        if self.variant.dtypes == ("float32", "float32"):
            return ["plain", "kinks", "extreme 1", "extreme 2"]
        return ["plain", "extreme 1"] if self.variant.dtypes[1] in ("int8", "uint8") else ["plain"]


def base_variant(call):
    return Variant((call.dtypes.split()[0],) * 2)


def rotating(items, count, seed):
    """`count` of `items`, spread evenly from a place that depends only on `seed`."""
    start, count = zlib.crc32(seed.encode()), min(count, len(items))
    return [items[(start + step * len(items) // count) % len(items)] for step in range(count)]


def cases_of(call):
    base, dtypes = base_variant(call), call.dtypes.split()
    typed = [Variant((dtype, dtype)) for dtype in dtypes[1:]]
    if "float32" in dtypes:
        typed += [Variant(("float", "float")), Variant(("float32", "float"))]
        typed += [Variant(("float64", "float64"), x64=True)]
    if "int32" in dtypes:
        typed += [Variant(("int", "int"), "rank 0"), Variant(("int32", "int32"), x64=True)]
    if call.dtypes in (ALL, REAL):
        typed += [Variant(("int8", "float16")), Variant(("bfloat16", "float"))]
    shaped = [base._replace(shape=shape) for shape in EDGE_SHAPES]
    distinct = {}
    for variant in [base, *typed, *shaped]:
        distinct.setdefault((operands_of(call.operands, variant), variant.x64), variant)
    typed, shaped = ([v for v in group if v in distinct.values()] for group in (typed, shaped))
    if call.concrete:
        return [Case(call, variant) for variant in [base, *rotating(typed, 1, call.name + call.text)]]
    if not call.leads:
        typed, shaped = rotating(typed, 3, call.name + call.text), rotating(shaped, 1, call.name + call.text)
    differentiated = [base, *(v for v in typed if v.dtypes[0] == "complex64" and call.leads)]
    return [Case(call, variant) for variant in [base, *typed, *shaped]] + [
        Case(call, variant, grad=True)
        for variant in differentiated
        if any(_is_inexact(operand.dtype) for operand in operands_of(call.operands, variant))
    ]


def _is_inexact(dtype):
    return "float" in str(dtype) or "complex" in str(dtype)


def resolve(module, name):
    """The object at a dotted path below `jax` or `zyxf`. A method becomes a function of its array."""
    owner, _, last = name.rpartition(".")
    if owner == "Array":
        return lambda array, *args, **options: _attribute(module.numpy.asarray(array), last, args, options)
    try:
        parent = importlib.import_module(f"{module.__name__}.{owner}".rstrip("."))
    except ModuleNotFoundError:
        parent = resolve(module, owner)
    return getattr(parent, last)


def _attribute(array, name, args, options):
    found = getattr(array, name)
    return found(*args, **options) if callable(found) else found


def namespace(module, name):
    modules = {"jax": module, "jnp": module.numpy, "lax": module.lax, "np": np}
    return {"f": resolve(module, name), "key": module.random.wrap_key_data, **modules}


def outcome(module, case, values):
    """The case's arrays, and the text of all else in its result."""
    names = namespace(module, case.call.name)

    def call(*values):
        arrays = []
        result = eval(case.call.code, names | dict(zip(case.call.operands, values)))
        return arrays, _outline(module, result, arrays)

    values = [
        _weak(module, value, operand) if operand.dtype in WEAK else value
        for value, operand in zip(values, case.operands)
    ]
    return _gradients(module, call, values) if case.grad else call(*values)


def _weak(module, value, operand):
    """A Python scalar at rank 0, and otherwise an array of weak type."""
    if operand.shape == ():
        return data(operand, "plain").item()
    like = 0.0 if operand.dtype == "float" else 0
    return module.vmap(lambda x: module.lax.full_like(like, x))(value.ravel()).reshape(operand.shape)


def _gradients(module, call, values):
    places = [place for place, value in enumerate(values) if _is_inexact(value.dtype)]

    def inexact_results(*chosen):
        given = dict(zip(places, chosen))
        arrays, _ = call(*(given.get(place, value) for place, value in enumerate(values)))
        return [array for array in arrays if _is_inexact(array.dtype)]

    results, pull_back = module.vjp(inexact_results, *(values[place] for place in places))
    if not results:
        raise TypeError("there is nothing to differentiate")
    return list(pull_back([module.numpy.asarray(_cotangent(result)) for result in results])), "gradients"


def _cotangent(result):
    waves = np.exp(1j * np.arange(1, result.size + 1)).reshape(result.shape)
    return (waves if result.dtype.kind == "c" else waves.real).astype(numpy_dtype(result.dtype.name))


def _outline(module, result, arrays):
    if isinstance(result, module.Array):
        is_key = module.dtypes.issubdtype(result.dtype, module.dtypes.prng_key)
        arrays.append(module.random.key_data(result) if is_key else result)
        return "key" if is_key else "array"
    if isinstance(result, tuple | list):
        kind = "list" if isinstance(result, list) else "tuple"
        parts = ", ".join(_outline(module, item, arrays) for item in result)
        return f"{kind}{getattr(result, '_fields', '')}({parts})"
    return repr(result)

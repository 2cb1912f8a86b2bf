"""A user's primitive, defined alike for zyxf and for JAX."""

import importlib

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf.extend.core import Primitive, ShapedArray
from zyxf.interpreters import ad, batching, mlir

X, Y = np.float32([1, 2, 3]), np.float32([4, -5, 6])


def multiply_add(module):
    core, ad, batching, mlir = (
        importlib.import_module(f"{module.__name__}.{name}")
        for name in ("extend.core", "interpreters.ad", "interpreters.batching", "interpreters.mlir")
    )
    p = core.Primitive("multiply_add")
    p.def_impl(lambda x, y, z, *, scale: module.numpy.asarray(scale * np.asarray(x) * np.asarray(y) + z))
    p.def_abstract_eval(
        lambda x, y, z, *, scale: x.update(shape=np.broadcast_shapes(x.shape, y.shape), weak_type=False)
    )
    mlir.register_lowering(p, mlir.lower_fun(lambda x, y, z, *, scale: scale * x * y + z, False))

    def jvp(primals, tangents, **params):
        (x, y, _), (dx, dy, dz) = primals, tangents
        total = ad.instantiate_zeros(dz)
        total = total if isinstance(dx, ad.Zero) else p.bind(dx, y, total, **params)
        total = total if isinstance(dy, ad.Zero) else p.bind(x, dy, total, **params)
        return p.bind(*primals, **params), total

    def transpose(cotangent, x, y, z, *, scale):
        if ad.is_undefined_primal(x):
            return scale * cotangent * y, None, cotangent if ad.is_undefined_primal(z) else None
        return None, scale * x * cotangent, cotangent if ad.is_undefined_primal(z) else None

    ad.primitive_jvps[p], ad.primitive_transposes[p] = jvp, transpose
    batching.defbroadcasting(p)
    return lambda x, y: p.bind(x, y, x, scale=3)


def in_a_scan(m, f):
    return lambda x, y: m.lax.scan(lambda c, _: (f(c, y) / 9, c), x, length=3)[1]


USES = {
    "at once": lambda m, f: f,
    "jit": lambda m, f: m.jit(f),
    "jvp": lambda m, f: lambda x, y: m.jvp(f, (x, y), (y, x)),
    "grad": lambda m, f: m.grad(lambda x, y: (f(x, y) ** 2).sum(), (0, 1)),
    "grad of jit": lambda m, f: m.grad(lambda x, y: (m.jit(f)(x, y) ** 2).sum(), 1),
    "hessian": lambda m, f: m.jit(m.hessian(lambda x, y: f(x, x * y).sum())),
    "vmap": lambda m, f: m.vmap(f),
    "vmap of one": lambda m, f: lambda x, y: m.vmap(m.jit(f), (None, 0))(x, m.numpy.stack([y, x])),
    "scan": in_a_scan,
    "jacobian of a scan": lambda m, f: m.jacrev(in_a_scan(m, f), 1),
    "checkpoint": lambda m, f: m.grad(m.checkpoint(lambda x, y: f(f(x, y), y).sum())),
    "cond": lambda m, f: m.vmap(m.grad(lambda x, y: m.lax.cond(y > 0, f, lambda x, y: x, x, y))),
}


@pytest.mark.parametrize("use", USES)
def test_transforms_give_jaxs_results(use):
    ours, theirs = (USES[use](module, multiply_add(module))(X, Y) for module in (zyxf, jax))
    np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-6)


def identity(name="marker", lowering=lambda x, **params: x):
    p = Primitive(name)
    p.def_impl(lambda x, **params: x)
    p.def_abstract_eval(lambda x, **params: x)
    if lowering is not None:
        mlir.register_lowering(p, mlir.lower_fun(lowering, multiple_results=False))
    return p


def test_transforms_use_the_rules_and_not_the_lowering():
    p = identity()
    ad.defjvp(p, lambda tangent, x: 7 * tangent)
    batching.primitive_batchers[p] = lambda xs, axes: (xs[0].sum(0), None)
    assert zyxf.grad(zyxf.jit(p.bind))(1.0) == 7
    assert zyxf.vmap(zyxf.jit(p.bind), out_axes=None)(X) == 6
    # The linear part still has the primitive when vmap reaches it.
    ad.deflinear(p, lambda cotangent: [p.bind(cotangent)])
    assert zyxf.vmap(zyxf.linearize(zyxf.jit(p.bind), np.float32(1))[1], out_axes=None)(X) == 6


@pytest.mark.parametrize(
    "use, message",
    [
        (zyxf.grad, r"no rule in ad.primitive_jvps"),
        (lambda f: lambda x: zyxf.vmap(f)(x[None]), "no rule in batching.primitive_batchers"),
        (zyxf.jit, "`marker` has no lowering"),
    ],
)
def test_a_missing_rule_is_named(use, message):
    with pytest.raises(NotImplementedError, match=message):
        use(identity(lowering=None).bind)(jnp.float32(1))


def test_a_lowering_for_xla_is_refused_only_if_it_is_needed():
    p = identity(lowering=None)
    mlir.register_lowering(p, lambda context, x: [x.owner.result])
    assert zyxf.eval_shape(p.bind, X).shape == (3,)
    with pytest.raises(NotImplementedError, match=r"needs MLIR.*owner"):
        zyxf.jit(p.bind)(X)


@pytest.mark.parametrize("on_host", [False, True])
def test_a_lowering_rule_that_needs_no_mlir(on_host):
    def rule(context, x):
        if not on_host:
            return mlir.lower_fun(lambda x: -x, multiple_results=False)(context, x)
        types = context.avals_in, context.avals_out
        return mlir.emit_python_callback(context, lambda x: (-x,), None, [x], *types, has_side_effect=False)[
            0
        ]

    p = identity()
    mlir.register_lowering(p, rule)
    assert zyxf.jit(p.bind)(X).tolist() == (-X).tolist()


def test_a_lowering_must_have_the_declared_type():
    with pytest.raises(TypeError, match=r"gives \[float32\[2\]\], but its type rule says \[float32\[3\]\]"):
        zyxf.jit(identity(lowering=lambda x: x[:2]).bind)(X)


def test_a_platforms_own_lowering_comes_first():
    p = identity()
    mlir.register_lowering(p, mlir.lower_fun(lambda x: [x + 1]), platform=zyxf.devices()[0].platform)
    mlir.register_lowering(p, mlir.lower_fun(lambda x: [x + 2]), platform="tpu")
    assert zyxf.jit(p.bind)(1) == 2


def test_parameters_may_be_unhashable_and_a_lowering_may_close_over_arrays():
    offset = jnp.asarray(Y)
    p = identity(lowering=lambda x, *, by: x * by[0] + offset)
    ad.defjvp(p, lambda tangent, x, *, by: tangent * by[0])
    for by in ([2], [3], (2.5,)):
        f = zyxf.jit(lambda x, by=by: p.bind(x, by=by))
        np.testing.assert_array_equal(f(X), X * by[0] + Y)
        np.testing.assert_array_equal(zyxf.jit(zyxf.grad(lambda x, f=f: f(x).sum()))(X), [by[0]] * 3)


def test_a_lowering_is_traced_once_for_equal_types_and_parameters():
    traced = []
    p = identity(lowering=lambda x, *, n: traced.append(n) or x)
    zyxf.make_jaxpr(lambda x: [p.bind(p.bind(x, n=1), n=1), p.bind(x, n=1.0), p.bind(x[1:], n=1)])(X)
    assert list(map(repr, traced)) == ["1", "1.0", "1"]


def test_several_results_and_an_axis_that_is_not_first():
    p = Primitive("split")
    p.multiple_results = True
    p.def_impl(lambda x: [x + 1, jnp.argmax(x, 0)])
    sizes = []

    def rule(axis, operands, axes):
        sizes.append(axis.size)
        return p.bind(batching.moveaxis(operands[0], axes[0], 1)), [1, 0]

    batching.fancy_primitive_batchers[p] = rule
    plus, largest = zyxf.vmap(p.bind)(np.stack([X, -Y]))
    assert (plus.tolist(), largest.tolist(), sizes) == ([[2, 3, 4], [-3, 6, -5]], [2, 1], [2])


def test_a_rule_that_takes_the_axis_runs_for_an_operand_that_is_mapped():
    p = identity()
    batching.axis_primitive_batchers[p] = lambda size, name, main, xs, axes: (size, batching.not_mapped)
    assert zyxf.vmap(p.bind, out_axes=None)(X) == 3


def test_helpers_for_rules():
    exp, double, add = Primitive("exp"), Primitive("double"), Primitive("add")
    exp.def_impl(jnp.exp), double.def_impl(lambda x: 2 * x), add.def_impl(jnp.add)
    ad.defjvp2(exp, lambda tangent, result, x: tangent * result)
    ad.deflinear2(double, lambda cotangent, x: [double.bind(cotangent)])
    double.def_abstract_eval(lambda x: ShapedArray(x.shape, x.dtype))
    ad.defjvp(add, lambda tangent, x, y: tangent, None)
    batching.defvectorized(exp)
    slopes = zyxf.grad(lambda x: double.bind(add.bind(zyxf.vmap(exp.bind)(x), x)).sum())(X)
    np.testing.assert_allclose(slopes, 2 * np.exp(X), rtol=1e-6)
    zero = ad.Zero(zyxf.typeof(X))
    assert ad.add_tangents(zero, Y) is Y and ad.zeros_like_aval(zero.aval).tolist() == [0, 0, 0]
    assert batching.bdim_at_front(X, None, 2).shape == (2, 3)
    assert zyxf.tree.leaves([zero, ad.UndefinedPrimal(zero.aval)]) == []


def test_a_tangent_of_the_wrong_shape_is_refused():
    p = identity()
    ad.primitive_jvps[p] = lambda primals, tangents: (primals[0], tangents[0][:1])
    with pytest.raises(TypeError, match=r"jvp rule of `marker` gave float32\[1\]"):
        zyxf.jvp(p.bind, (X,), (Y,))


def test_only_what_has_a_tangent_is_a_jvp_tracer():
    seen = []

    def f(x):
        values = x, x * 2, x > 0, zyxf.lax.stop_gradient(x) * 2, jnp.ones(3)
        seen.extend(isinstance(value, ad.JVPTracer) for value in values)
        return x

    zyxf.jvp(f, (X,), (Y,))
    assert seen == [True, True, False, False, False]

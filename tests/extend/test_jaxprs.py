"""Reading traced functions, partial evaluation, and the state of tracing."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import api_util, lax
from zyxf.extend import backend, core, linear_util
from zyxf.extend.core import primitives
from zyxf.interpreters import partial_eval

X = np.float32([1, 2, 3])


def interpreted(closed, *args, replace={}):  # noqa: B006
    """An interpreter as libraries write them."""
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))

    def read(atom):
        return atom.val if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        assert isinstance(equation, core.JaxprEqn)
        primitive = replace.get(equation.primitive, equation.primitive)
        results = primitive.bind(*map(read, equation.invars), **primitive.get_bind_params(equation.params))
        known.update(zip(equation.outvars, results if primitive.multiple_results else [results], strict=True))
    return list(map(read, jaxpr.outvars))


PROGRAMS = [
    lambda x: jnp.exp(2 * x) + jnp.asarray(X),
    lambda x: (x.astype(jnp.bfloat16) * 3).sum(),
    lambda x: zyxf.nn.relu(x - 2) @ jnp.outer(x, x),
    lambda x: lax.scan(lambda c, y: (c * y + x[0], c), 1.0, x)[1],
    lambda x: lax.while_loop(lambda c: c < 50, lambda c: c * x[2], x[0]),
    lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.cos, x),
    lambda x: jnp.sort(-x).at[x.argmax()].add(1),
    lambda x: jnp.full(3, 2.0) * jnp.ones(3),
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_binding_each_equation_computes_the_function(f):
    closed, expected = zyxf.make_jaxpr(f)(X), f(jnp.asarray(X))
    assert isinstance(closed, core.ClosedJaxpr) and isinstance(closed.jaxpr, core.Jaxpr)
    assert (closed.in_avals, closed.out_avals) == ([zyxf.typeof(X)], [zyxf.typeof(expected)])
    for run in (
        lambda x: interpreted(closed, x),
        lambda x: core.eval_jaxpr(closed.jaxpr, closed.consts, x),
        core.jaxpr_as_fun(closed),
    ):
        (result,) = run(X)
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(np.float32(result), np.float32(expected), rtol=1e-6)


def test_equations_have_jaxs_names_and_literals():
    closed = zyxf.jit(lambda x: jnp.exp(2 * x)).trace(X).jaxpr
    product, power = closed.eqns
    assert (product.primitive, power.primitive) == (primitives.mul_p, primitives.exp_p)
    assert product.invars[0].val == 2 and isinstance(product.invars[1], core.Var)
    assert power.invars == product.outvars
    (logs,) = interpreted(closed, X, replace={primitives.exp_p: primitives.log_p})
    np.testing.assert_allclose(logs, np.log(2 * X), rtol=1e-6)


def test_a_users_primitive_shows_with_its_parameters_and_an_unused_result_is_dropped():
    p = core.Primitive("pair")
    p.multiple_results = True
    p.def_abstract_eval(lambda x, *, tag: [x, x])
    (equation,) = zyxf.make_jaxpr(lambda x: p.bind(x, tag=["a"])[0])(X).eqns
    assert (equation.primitive, equation.params) == (p, {"tag": ["a"]})
    assert [isinstance(var, core.DropVar) for var in equation.outvars] == [False, True]


def test_a_custom_call_keeps_its_rule():
    f = zyxf.custom_jvp(lambda x: x)
    f.defjvps(lambda tangent, result, x: 5 * tangent)
    closed = zyxf.make_jaxpr(f)(1.0)
    assert closed.eqns[0].primitive is zyxf.custom_derivatives.custom_jvp_call_p
    assert zyxf.grad(lambda x: interpreted(closed, x)[0])(1.0) == 5


def test_misuse_is_refused():
    closed = zyxf.make_jaxpr(jnp.sin)(X)
    with pytest.raises(TypeError, match=r"float32\[3\].*float32\[2\]"):
        core.eval_jaxpr(closed.jaxpr, [], X[:2])
    with pytest.raises(NotImplementedError, match="read-only"):
        core.Jaxpr([], [], [], [])
    with pytest.raises(AttributeError, match="no primitive infeed_p"):
        primitives.infeed_p  # noqa: B018


def test_partial_evaluation_computes_what_it_can_even_in_a_loop():
    def f(known, unknown):
        count, total = lax.scan(lambda c, x: ((c[0] + 1, c[1] + x), None), (known["n"], 0.0), unknown)[0]
        return {"count": count, "total": total * count}

    leaves, structure = zyxf.tree.flatten(({"n": 1.0}, X))
    wrapped = linear_util.wrap_init(f, debug_info=api_util.debug_info("a test", f, leaves, {}))
    flat, result_structure = api_util.flatten_fun_nokwargs(wrapped, structure)
    value = partial_eval.PartialVal
    arguments = [value.known(jnp.float32(1)), value.unknown(api_util.shaped_abstractify(X))]
    jaxpr, results, consts = partial_eval.trace_to_jaxpr_nounits(flat, arguments)
    assert result_structure().unflatten([x.get_known() for x in results]) == {"count": 4, "total": None}
    assert core.eval_jaxpr(jaxpr, consts, X) == [24]


def test_layers_wrap_a_function_from_the_inside_out():
    @linear_util.transformation
    def doubled(x):
        yield 2 * (yield (x,), {})

    @linear_util.transformation_with_aux
    def shifted(by, x):
        result = yield (x + by,), {}
        yield result, "shifted"

    negated = linear_util.transformation2(lambda f, x: -f(x))
    noted = linear_util.transformation_with_aux2(lambda f, store, x: store.store(x) or f(x))
    inner, label = shifted(doubled(linear_util.wrap_init(abs)), 1)
    outer, argument = noted(negated(inner))
    assert isinstance(outer, linear_util.WrappedFun)
    assert (outer.call_wrapped(-5), label(), argument()) == (-8, "shifted", -5)

    leaves, structure = zyxf.tree.flatten(((1,), {"y": (2, 3)}))
    flat, _ = api_util.flatten_fun(linear_util.wrap_init(lambda x, y: (y, x)), structure)
    assert flat.call_wrapped(*leaves) == [2, 3, 1]
    assert api_util.flatten_axes("in_axes", structure, (None, 0)) == [None, 0, 0]
    with pytest.raises(ValueError, match="shorter"):
        api_util.safe_map(max, [1, 2], [3])


def test_the_trace_state_tells_transforms_apart():
    outside, states = core.get_opaque_trace_state(), []

    def f(x):
        states.append(core.get_opaque_trace_state("flax"))
        assert not core.trace_state_clean() and core.find_top_trace([x]) is x._trace
        with zyxf.ensure_compile_time_eval():
            assert core.get_opaque_trace_state() == states[-1]
        return x

    zyxf.jit(f)(X), zyxf.vmap(f)(X)
    assert core.trace_state_clean() and outside == core.OpaqueTraceState()
    assert outside != states[0] != states[1]


def test_types():
    aval = core.ShapedArray((2, 3), np.int8)
    assert isinstance(aval, core.AbstractValue) and zyxf.tree.leaves(aval) == [aval]
    assert core.mapped_aval(3, 1, aval) == core.ShapedArray((2,), np.int8)
    assert core.unmapped_aval(4, 1, aval).shape == (2, 4, 3)
    assert aval.to_tangent_aval().dtype == zyxf.float0
    assert list(map(core.valid_jaxtype, [1, X, "a", np.array("a"), [1]])) == [True, True, False, False, False]


def test_an_equation_has_its_line_and_scopes():
    def f(x):
        with zyxf.named_scope("outer"), zyxf.named_scope("inner"):
            y = jnp.sin(x)
        return lax.scan(lambda total, x: (total * x, None), 1.0, y)[0]

    closed = zyxf.make_jaxpr(f)(X)
    sine, *_, scan = closed.eqns
    assert (sine.source_info.name_stack, scan.source_info.name_stack) == ("outer/inner", "")
    assert sine.source_info.line == (__file__, f.__code__.co_firstlineno + 2)
    assert (closed.constvars, closed.invars, closed.outvars) == ([], sine.invars, scan.outvars)
    assert (scan.params["length"], scan.params["unroll"]) == (3, 1)
    np.testing.assert_allclose(interpreted(closed, X)[0], np.sin(X).prod(), rtol=1e-6)


def test_back_ends():
    device = zyxf.devices()[0]
    assert backend.get_backend().devices()[0] == device
    assert [found.platform for found in backend.backends().values()] == [device.platform]


@pytest.mark.parametrize("in_loop", [False, True])
def test_each_array_that_is_closed_over_is_a_const(in_loop):
    """A library builds one function around two states, and needs the same consts from both."""

    def const_shapes(step, first, second):
        def f(x):
            return x * 2 + step + first * second

        closed = zyxf.make_jaxpr((lambda x: zyxf.lax.fori_loop(0, 3, lambda _, x: f(x), x)) if in_loop else f)
        return [const.shape for const in closed(jnp.ones(3)).consts]

    def both(*state):
        assert const_shapes(*state) == [(), (3,), (3,)]
        assert const_shapes(jnp.array(0.0), jnp.zeros(3), jnp.zeros(3)) == [(), (3,), (3,)]

    zyxf.jit(both)(1.0, jnp.ones(3), jnp.ones(3))


def test_dce_keeps_what_the_used_outputs_need(host):
    weights = jnp.arange(3.0)
    closed = zyxf.make_jaxpr(lambda x, y, z: (jnp.sin(x) * weights, jnp.cos(y)))(1.0, 2.0, 3.0)
    dce = zyxf.interpreters.partial_eval.dce_jaxpr
    pruned, kept = dce(closed.jaxpr, [True, False], [False, False, True])
    assert kept == [True, False, True] and "cos" not in [eqn.primitive.name for eqn in pruned.eqns]
    (result,) = zyxf.extend.core.eval_jaxpr(pruned, closed.consts, 0.5, 3.0)
    np.testing.assert_allclose(result, np.sin(0.5) * np.arange(3), rtol=1e-6)
    assert dce(closed.jaxpr, True)[1] == [True, True, False]


def test_a_dynamic_trace_stages_all_that_a_function_does():
    table = zyxf.numpy.arange(3.0)
    fun = zyxf.extend.linear_util.wrap_init(lambda x: [x * zyxf.numpy.sin(table)])
    jaxpr, avals, consts = zyxf.interpreters.partial_eval.trace_to_jaxpr_dynamic(fun, [zyxf.typeof(table)])
    assert [equation.primitive.name for equation in jaxpr.eqns] == ["sin", "mul"]
    assert avals == [zyxf.typeof(table)]
    np.testing.assert_allclose(core.eval_jaxpr(jaxpr, consts, table)[0], table * np.sin(table), 1e-6)

"""What custom rules are told, and when they run."""

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import custom_derivatives, lax
from zyxf.graph.attention import ATTENTION
from zyxf.graph.nodes import all_nodes

X = np.float32([1, 2, 3])
CONTEXTS = {
    "plain": lambda m, f: f,
    "jit": lambda m, f: m.jit(f),
    "vmap": lambda m, f: m.vmap(f),
    "cond": lambda m, f: lambda x, y: m.lax.cond(x[0] > 0, f, f, x, y),
}


def watched_jvp(module, seen):
    zeros = module.custom_derivatives

    @zeros.custom_jvp
    def f(x, y):
        return x * y, 2 * y

    def rule(primals, tangents):
        seen.add(tuple(isinstance(tangent, zeros.SymbolicZero) for tangent in tangents))
        assert tangents[1].shape == primals[1].shape
        results = f(*primals)
        return results, (tangents[0] * primals[1], zeros.zero_from_primal(results[1], symbolic_zeros=True))

    f.defjvp(rule, symbolic_zeros=True)
    return f


def watched_vjp(module, seen):
    zeros = module.custom_derivatives

    @zeros.custom_vjp
    def f(x, y):
        return x * y, x + y

    def forward(x, y):
        assert isinstance(x, zeros.CustomVJPPrimal)
        seen.add((x.perturbed, y.perturbed))
        return f(*zeros.custom_vjp_primal_tree_values((x, y))), y.value

    def backward(y, cotangents):
        seen.add(("backward", *(isinstance(cotangent, zeros.SymbolicZero) for cotangent in cotangents)))
        return cotangents[0] * y, None

    f.defvjp(forward, backward, symbolic_zeros=True)
    return f


@pytest.mark.parametrize("context", CONTEXTS)
@pytest.mark.parametrize("watched", [watched_jvp, watched_vjp])
def test_rules_see_the_zeros_that_jax_shows(watched, context):
    def run(module):
        seen = set()
        f = CONTEXTS[context](module, watched(module, seen))
        return module.grad(lambda x: f(x, X + 1)[0].sum())(X).tolist(), seen

    assert run(zyxf) == run(jax)


def test_a_symbolic_zero_of_the_wrong_shape_is_refused():
    f = zyxf.custom_jvp(lambda x: x)
    f.defjvp(lambda xs, _: (xs[0], custom_derivatives.SymbolicZero(zyxf.typeof(X[:2]))))
    with pytest.raises(TypeError, match=r"must be float32\[3\]"):
        zyxf.jvp(f, (X,), (X,))


def with_rule(rule):
    f = zyxf.custom_jvp(lambda x: x)
    f.defjvp(lambda primals, tangents: (primals[0], rule(*tangents)))
    return f


def test_a_rules_error_reaches_the_callers_try():
    def f(x):
        try:
            return with_rule(lambda t: {}["absent"])(x)
        except KeyError:
            return 3 * x

    assert zyxf.grad(f)(1.0) == 3


@pytest.mark.parametrize("context", [lambda f: f, zyxf.jit])
def test_a_rule_has_the_options_of_its_call(context):
    def f(x):
        with zyxf.numpy_dtype_promotion("standard"):
            return with_rule(lambda t: t * jnp.int32(2))(x)

    with zyxf.numpy_dtype_promotion("strict"):
        assert zyxf.grad(context(f))(jnp.float32(1)) == 2


def test_a_rule_may_use_hidden_state_that_has_no_tangent():
    class Holder:
        __slots__ = ("value",)

    def f(x, hide):
        holder = Holder()
        holder.value = hide(x)
        return with_rule(lambda t: t * holder.value)(x)

    assert zyxf.grad(f)(3.0, lambda x: lax.stop_gradient(x) + 1) == 4
    with pytest.raises(zyxf.errors.UnexpectedTracerError):
        zyxf.grad(f)(3.0, lambda x: x + 1)


def test_a_custom_call_in_the_midst_of_attention_does_not_hide_it():
    def loss(q, k, v):
        scores = q @ k.T
        v = with_rule(lambda t: t)(v)
        return (zyxf.nn.softmax(scores) @ v).sum()

    graph = zyxf.jit(zyxf.grad(loss, (0, 1, 2))).trace(*np.ones((3, 64, 32), np.float32)).closed.graph
    assert any(node.primitive is ATTENTION for node in all_nodes(graph))


def test_vmap_leaves_an_unmapped_integer_result_alone():
    @zyxf.custom_jvp
    def f(x, n):
        return 2 * x, n + 1

    # This rule's integer is the same for all elements, though it is computed from each.
    f.defjvp(lambda xs, ts: ((2 * xs[0], xs[1] + (xs[0] == xs[0])), (3 * ts[0], ts[1])))
    mapped = zyxf.vmap(f, (0, None), (0, None))
    assert mapped(X, 4)[1] == 5
    _, pull_back, count = zyxf.vjp(lambda x: mapped(x, 4), X, has_aux=True)
    assert (pull_back(X)[0].tolist(), count.tolist()) == ([3, 6, 9], 5)


def test_a_backward_rule_may_give_an_array_for_a_container_of_one():
    f = zyxf.custom_vjp(lambda x: sum(x.values()))
    f.defvjp(lambda x: (f(x), None), lambda _, cotangent: (2 * cotangent,))
    assert zyxf.grad(f)({"a": 1.0}) == {"a": 2}
    with pytest.raises(TypeError, match="a cotangent or None for each"):
        zyxf.grad(f)({"a": 1.0, "b": 2.0})

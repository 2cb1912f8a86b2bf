"""Small functions that libraries call, and arguments that they pass on."""

import collections
import dataclasses

import jax
import jax.extend
import numpy as np
import pytest

import zyxf
from tests.support import assert_close
from zyxf import lax
from zyxf import numpy as jnp
from zyxf.extend import core, linear_util


def test_some_arguments_are_closed_over():
    fun = linear_util.wrap_init(lambda *args, **kwargs: (args, kwargs))
    partial, dynamic = zyxf.api_util.argnums_partial(fun, (2, 0), ([1], "b", [3]))
    assert dynamic == ([3], [1])
    assert partial.call_wrapped("c", "a", k=1) == (("a", "b", "c"), {"k": 1})
    with pytest.raises(ValueError, match="hashable"):
        zyxf.api_util.argnums_partial(fun, 0, (1, [2]))
    assert zyxf.api_util.argnums_partial(fun, 0, (1, [2]), False)[0].call_wrapped(5) == ((5, [2]), {})


def test_a_value_is_forced_only_if_it_is_known(host):
    assert core.concrete_or_error(None, (1, 2)) == (1, 2)
    assert zyxf.grad(lambda x: x * core.concrete_or_error(int, x))(3.5) == 3
    for transform in (zyxf.jit, zyxf.vmap):
        with pytest.raises(zyxf.errors.ConcretizationTypeError, match="The offset is needed"):
            transform(lambda x: core.concrete_or_error(None, x, "The offset is needed."))(jnp.ones(2))


@pytest.mark.parametrize("name", ["bool", "int32", "float16", "complex64"])
def test_the_dtype_of_a_derivative(name):
    expected = jax.extend.core.primal_dtype_to_tangent_dtype(np.dtype(name))
    assert core.primal_dtype_to_tangent_dtype(np.dtype(name)) == expected


def test_nested_jaxprs_are_found():
    jaxpr = zyxf.make_jaxpr(lambda x: lax.cond(x > 0, jnp.sin, jnp.cos, x))(1.0).jaxpr
    assert [inner.eqns[0].primitive.name for inner in core.subjaxprs(jaxpr)] == ["cos", "sin"]
    assert len(list(core.jaxprs_in_params(jaxpr.eqns[-1].params))) == 2
    assert jaxpr.effects == core.no_effects


def test_withdrawn_arguments_are_taken_only_at_their_defaults(host):
    uses = [
        lambda axes: zyxf.grad(jnp.negative, reduce_axes=axes)(1.0),
        lambda axes: zyxf.value_and_grad(jnp.negative, reduce_axes=axes)(1.0)[1],
        lambda axes: zyxf.vjp(jnp.negative, 1.0, reduce_axes=axes)[0],
        lambda axes: zyxf.linear_transpose(jnp.negative, 1.0, reduce_axes=axes)(1.0)[0],
        lambda axes: zyxf.checkpoint(jnp.negative, concrete=bool(axes))(1.0),
    ]
    for use in uses:
        assert use(()) == -1
        with pytest.raises(NotImplementedError, match=r"reduce_axes|concrete"):
            use(("i",))


def test_the_platforms_own_function_is_chosen(host):
    assert lax.platform_dependent(2, cpu=lambda x: x + 1, cuda=abs, default=abs) == 3
    assert lax.platform_dependent(2, cpu=abs, numpy=lambda x: -x) == -2
    with pytest.raises(ValueError, match="Give a default"):
        lax.platform_dependent(2, tpu=abs)


@pytest.mark.parametrize(
    ("shape", "low", "high"), [((), (1,), (1,)), ((), (), (1,)), ((), (1, 1), ()), ((3,), (), (1, 3))]
)
def test_bounds_of_uniform_may_have_spare_axes(shape, low, high, host):
    ours, theirs = (
        m.random.uniform(m.random.key(0), shape, float, np.ones(low), np.full(high, 3)) for m in (zyxf, jax)
    )
    assert ours.shape == theirs.shape
    assert_close(ours, theirs)


def test_a_vectorised_function_may_return_a_pytree_with_a_shape(host):
    @zyxf.tree_util.register_dataclass
    @dataclasses.dataclass
    class Wrapped:
        data: zyxf.Array
        shape = property(lambda self: self.data.shape)

    def doubled(signature):
        return jnp.vectorize(lambda x: Wrapped(jnp.stack([x, x])), signature=signature)(jnp.arange(3))

    assert doubled("()->(n)").data.tolist() == [[0, 0], [1, 1], [2, 2]]
    with pytest.raises(ValueError, match="more than the core axes"):
        doubled("()->()")


def test_an_associative_function_may_return_another_container(host):
    Pair = collections.namedtuple("Pair", "low high")
    pairs = Pair(jnp.array([2, 1, 3]), jnp.array([2, 1, 3]))
    totals = lax.associative_scan(
        lambda a, b: (jnp.minimum(a.low, b.low), jnp.maximum(a.high, b.high)), pairs
    )
    assert (totals.low.tolist(), totals.high.tolist()) == ([2, 1, 1], [2, 2, 3])
    with pytest.raises(ValueError, match="fn must return"):
        lax.associative_scan(lambda a, b: a.low, pairs)


def test_a_jitted_function_counts_its_traces_as_in_jax(host):
    def counts(m):
        function = m.jit(lambda x: x + 1)
        return [function._cache_size() for size in (1, 1, 2, 1) if function(m.numpy.ones(size)).size]

    assert counts(zyxf) == counts(jax) == [1, 1, 2, 2]

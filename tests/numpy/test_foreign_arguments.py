"""What libraries pass in place of arrays, shapes and functions."""

import jax
import numpy as np
import pytest

import zyxf
from zyxf import lax
from zyxf import numpy as jnp


class Variable:
    def __init__(self, value):
        self.value = value

    def __jax_array__(self):
        return self.value


# JAX takes such an object in its jitted functions only if it is a pytree too.
for framework in (jax, zyxf):
    framework.tree_util.register_pytree_node(
        Variable, lambda variable: ([variable.value], None), lambda _, leaves: Variable(*leaves)
    )


class Sizes:
    def __len__(self):
        return 2

    def __iter__(self):
        return iter((3, 2))


def assert_as_in_jax(text):
    def run(module):
        x = module.numpy.arange(6.0).reshape(2, 3)
        names = {"jax": module, "jnp": module.numpy, "lax": module.lax, "sizes": Sizes()}
        function = lambda x: eval(text, names | {"x": x, "v": Variable(x)})  # noqa: E731
        return function(x), module.jit(function)(x)

    for ours, theirs in zip(run(zyxf), run(jax)):
        np.testing.assert_allclose(ours, theirs, 1e-5, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "jnp.sin(v) + jnp.where(x > 2, v, 0) + jnp.mean(v, 0) + jnp.zeros_like(v) + jnp.clip(v, 1, 2)",
        "(x + v) * (v - x) + (x == v) + x.at[:].set(v)",
        "jnp.einsum('ij,jk', v, jnp.transpose(v)) + jnp.dot(v, x.T)",
        "jnp.array([v, v]) + jnp.stack([v, x]) + jnp.asarray(v, copy=False) + jnp.array([[v]])",
        "jnp.array([*jnp.shape(v), jnp.ndim(v), jnp.size(v), jnp.isscalar(v), jnp.iscomplexobj(v)])",
        "jax.nn.gelu(v) + jax.scipy.special.erf(v) + lax.convert_element_type(v, 'int32')",
        "jax.grad(lambda v: jnp.sum(jnp.square(v)))(v).value",
    ],
)
def test_an_object_with_jax_array_stands_for_its_array(text, host):
    assert_as_in_jax(text)


def test_a_sized_iterable_is_a_shape(host):
    assert_as_in_jax("jnp.reshape(x, sizes) + x.reshape(sizes) + jnp.tile(1.0, sizes)")
    assert jnp.zeros(Sizes()).shape == jnp.broadcast_to(1, Sizes()).shape == (3, 2)
    with pytest.raises(TypeError, match="Expected an integer"):
        jnp.zeros({3, 2})


@pytest.mark.parametrize("test", [">", "<"])
def test_cond_takes_an_operand_for_each_branch(test, host):
    assert_as_in_jax(f"lax.cond(x[0, 1] {test} 0, (x, 2), lambda p: p[0][0] * p[1], x[1], jnp.negative)")


def test_scan_takes_the_hint_to_split_its_transpose(host):
    assert_as_in_jax(
        "jax.grad(lambda x: lax.scan(lambda c, r: (c * r.sum(), ()), 1.0, x, _split_transpose=True)[0])(x)"
    )


def test_einsum_multiplies_with_the_function_that_it_is_given(host):
    calls = []

    def doubled(a, b, numbers, precision, preferred_element_type):
        calls.append((numbers, precision, preferred_element_type))
        return 2 * lax.dot_general(a, b, numbers)

    x = jnp.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(jnp.einsum("ij,kj", x, x, _dot_general=doubled), 2 * x @ x.T)
    assert calls == [((((1,), (1,)), ((), ())), None, jnp.float32)]

"""Attention against JAX, through the composite that stands for it under transforms."""

import functools

import jax
import numpy as np
import pytest

import zyxf
from tests.nn.attentions import ATTENTIONS, attention_arguments
from tests.support import assert_trees_close, check, sample


def derivatives(attention, m, q, k, v, cotangent):
    f = functools.partial(attention, m)

    def loss(q, k, v):
        return (f(q, k, v) * cotangent).astype(np.float32).sum()

    return {
        "grad": m.grad(loss, (0, 1, 2))(q, k, v),
        "of the values alone": m.grad(m.checkpoint(loss), 2)(q, k, v),
        "jvp": m.jvp(f, (q, k, v), (cotangent, v, k)),
        "hessian product": m.jvp(lambda q: m.grad(loss)(q, k, v), (q,), (cotangent,))[1],
        "grad of grad": m.grad(lambda k: (m.grad(loss)(q, k, v) * q).astype(np.float32).sum())(k),
        "vmap of grad": m.vmap(m.grad(loss), (0, None, None))(m.numpy.stack([q, -q]), k, v),
        "in a scan": m.grad(
            lambda q: m.lax.scan(lambda q, _: (f(q, k, v), None), q, length=2)[0].astype(np.float32).sum()
        )(q),
    }


@pytest.mark.parametrize("name", ATTENTIONS)
def test_the_composite_has_jaxs_derivatives(name):
    arguments = attention_arguments(9, 9, 4, np.float16)
    ours = zyxf.jit(functools.partial(derivatives, ATTENTIONS[name], zyxf), backend="numpy")
    assert "attention_gradients(" in ours.lower(*arguments).as_text()
    expected = jax.jit(functools.partial(derivatives, ATTENTIONS[name], jax))(
        *(x.astype(np.float32) for x in arguments)
    )
    # These are chains of many float16 roundings, against a float32 reference.
    assert_trees_close(
        zyxf.tree.map(lambda x: x.astype(np.float32), ours(*arguments)), expected, tolerance=3e-2
    )


NEAR_MISSES = {
    "softmax over the queries": lambda m, s, v, b: m.nn.softmax(s, -2) @ v,
    "batches that change places": lambda m, s, v, b: m.nn.softmax(s).swapaxes(0, 1) @ v,
    "a total with no gradient": lambda m, s, v, b: (
        (e := m.numpy.exp(s - s.max(-1, keepdims=True))) / m.lax.stop_gradient(e.sum(-1, keepdims=True)) @ v
    ),
    "totals along the wrong axis": lambda m, s, v, b: (
        (e := m.numpy.exp(s - s.max(-1, keepdims=True))) / e.sum(-1)[..., None, :] @ v
    ),
    "weights that are rounded": lambda m, s, v, b: (
        m.nn.softmax(s).astype(m.numpy.bfloat16).astype(v.dtype) @ v
    ),
    "a factor with a gradient": lambda m, s, v, b: (m.nn.softmax(s) * b) @ v,
    "weights that are filled in": lambda m, s, v, b: m.numpy.where(b > 0, m.nn.softmax(s), 0.5) @ v,
    "weights that divide": lambda m, s, v, b: (0.01 / m.nn.softmax(s)) @ v,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_only_looks_like_attention_keeps_its_meaning(name):
    def program(m, *arguments):
        return m.grad(
            lambda q, k, v, b: (NEAR_MISSES[name](m, q @ k.mT, v, b) ** 2).astype(np.float32).sum(), (0, 3)
        )(*arguments)

    arguments = [sample((2, 2, 5, 5), np.float16, seed) / 2 for seed in range(4)]
    ours = zyxf.jit(functools.partial(program, zyxf), backend="numpy")
    assert "attention_gradients(" not in ours.lower(*arguments).as_text()
    assert_trees_close(ours(*arguments), jax.jit(functools.partial(program, jax))(*arguments), tolerance=1e-2)


def test_dot_product_attention():
    def program(m, q, k, bias):
        attend = m.nn.dot_product_attention
        return (
            attend(q, k, k, bias, bias > 0.5, scale=0.3, return_residual=True),
            attend(q[0], k[0], k[0], local_window_size=1),
            attend(
                q,
                k,
                k,
                is_causal=True,
                query_seq_lengths=np.int32([2, 5]),
                key_value_seq_lengths=np.int32([7, 3]),
            ),
        )

    check(program, sample((2, 5, 4, 8)), sample((2, 7, 2, 8), seed=1), sample((1, 4, 5, 7), seed=2))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"mask": np.ones((3, 3), bool)}, r"\(3, 3\), does not broadcast to \(1, 2, 4, 4\)"),
        ({"implementation": "cudnn"}, "Leave it out"),
    ],
)
def test_dot_product_attention_explains_bad_arguments(options, message):
    x = sample((1, 4, 2, 8))
    with pytest.raises(ValueError, match=message):
        zyxf.nn.dot_product_attention(x, x, x, **options)

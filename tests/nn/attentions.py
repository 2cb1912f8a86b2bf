"""Ways to write attention. Each takes the framework, and [batch, tokens, heads, features] operands."""

import functools

import numpy as np

from tests.support import sample


def attention_arguments(queries, keys, width, dtype):
    lengths = queries, keys, keys, queries
    return [sample((2, length, 4, width), dtype, seed) for seed, length in enumerate(lengths)]


def by_hand(adjust, m, q, k, v):
    jnp = m.numpy
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k).astype(np.float32) / q.shape[-1] ** 0.5
    weights = m.nn.softmax(adjust(jnp, scores, jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1])))
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def with_blind_rows(fill, jnp, scores, row, column):
    hidden = (abs(row - column) > 40) | (row == 7) & (jnp.arange(2) == 1)[:, None, None, None]
    return jnp.where(hidden, fill, scores)


def grouped_heads(m, q, k, v):
    jnp, (batch, queries, _, width) = m.numpy, q.shape
    scores = jnp.einsum("btkgd,bskd->bkgts", q.reshape(batch, queries, 2, 2, width), k[:, :, :2])
    weights = m.nn.softmax(
        jnp.where(jnp.tri(queries, k.shape[1], 100, bool), scores.astype(np.float32) * 0.1, -1e9)
    )
    return jnp.einsum("bkgts,bskd->btkgd", weights.astype(v.dtype), v[:, :, :2]).reshape(q.shape)


def library(m, q, k, v):
    lengths = np.int32([k.shape[1] // 2, k.shape[1]])
    options = {"query_seq_lengths": lengths, "key_value_seq_lengths": lengths, "local_window_size": (70, 0)}
    return m.nn.dot_product_attention(q, k[:, :, :2], v[:, :, :2], is_causal=True, **options)


def with_dropout(m, q, k, v):
    """As Keras has it: the keys come first, and the weights are masked again."""
    jnp, is_token = (
        m.numpy,
        np.arange(k.shape[1]) < np.int32([k.shape[1] * 2 // 3, k.shape[1]])[:, None, None, None],
    )
    scores = m.lax.dot_general(k, q / q.shape[-1] ** 0.5, (((3,), (3,)), ((0, 2), (0, 2)))).mT
    weights = jnp.where(is_token, m.nn.softmax(jnp.where(is_token, scores.astype(np.float32), -1e9)), 0)
    is_kept = m.random.bernoulli(m.random.key(1), 0.75, weights.shape)
    weights = m.lax.select(is_kept, weights / 0.75, jnp.zeros_like(weights))
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def with_shared_dropout(m, q, k, v):
    """As Flax has it: one multiplier for all the heads."""
    jnp = m.numpy
    weights = m.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k).astype(np.float32) / 8).astype(v.dtype)
    is_kept = m.random.bernoulli(m.random.key(2), 0.5, (1, 1, *weights.shape[2:]))
    return jnp.einsum("bhqk,bkhd->bqhd", weights * (is_kept.astype(v.dtype) / 0.5), v)


def with_learned_bias(m, q, k, v):
    """The bias and the temperature come from the operands, so their gradients show in those."""
    bias = (q[0, :, :, 0].T[:, :, None] * k[1, :, :, 1].T[:, None]).astype(np.float32)
    return by_hand(lambda jnp, scores, row, column: scores * (1 + v[0, 0, 0, 0] / 64) + bias, m, q, k, v)


ATTENTIONS = {
    "plain": functools.partial(by_hand, lambda jnp, scores, row, column: scores),
    "causal": functools.partial(
        by_hand, lambda jnp, scores, row, column: jnp.where(row >= column, scores, -np.inf)
    ),
    "capped with a bias": functools.partial(
        by_hand, lambda jnp, scores, row, column: jnp.tanh(scores / 2) * 2 - abs(row - column) / 16
    ),
    "blind rows at -1e9": functools.partial(by_hand, functools.partial(with_blind_rows, -1e9)),
    "blind rows at -inf": functools.partial(by_hand, functools.partial(with_blind_rows, -np.inf)),
    "grouped heads": grouped_heads,
    "library": library,
    "dropout": with_dropout,
    "shared dropout": with_shared_dropout,
    "learned bias": with_learned_bias,
}

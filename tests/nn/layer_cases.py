"""Each layer beside its formula, written out in NumPy."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import zyxf.numpy as jnp
from zyxf import nn, random


class Case(NamedTuple):
    """`shape` is of one example. `formula` takes the layer, holding NumPy arrays, and a batch."""

    build: Callable
    shape: tuple[int, ...]
    formula: Callable
    call: Callable = lambda layer, x: layer(x)


def linear(m, x):
    return np.einsum("...i,oi->...o", x, m.weight) + (0 if m.bias is None else m.bias)


def convolution(stride, padding, dilation, groups=1):
    def formula(m, x):
        rank, (outputs, inputs, *taps) = len(stride), m.weight.shape
        x = np.pad(x, [(0, 0)] * (x.ndim - rank - 1) + [*padding, (0, 0)])
        spans = [n - d * (t - 1) for n, d, t in zip(x.shape[-rank - 1 : -1], dilation, taps)]
        y = 0
        for tap in itertools.product(*map(range, taps)):
            window = x[
                ..., *(slice(t * d, t * d + n, s) for t, d, n, s in zip(tap, dilation, spans, stride)), :
            ]
            kernel = m.weight[..., *tap].reshape(groups, -1, inputs)
            y += np.einsum("...gi,goi->...go", window.reshape(*window.shape[:-1], groups, inputs), kernel)
        return y.reshape(*y.shape[:-2], outputs) + (0 if m.bias is None else m.bias)

    return formula


def standard(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def group_norm(m, x):
    return (
        np.concatenate([standard(part, (-3, -2, -1)) for part in np.split(x, 2, -1)], -1) * m.weight + m.bias
    )


def attention(m, query, key, value, visible):
    heads, shared = m.num_heads, m.num_key_heads
    queries = np.split(linear(m.query_proj, query), heads, -1)
    keys, values = (
        np.split(linear(m.key_proj, key), shared, -1),
        np.split(linear(m.value_proj, value), shared, -1),
    )
    results = []
    for head, q in enumerate(queries):
        weights = np.exp(q @ keys[head * shared // heads].mT / q.shape[-1] ** 0.5) * visible
        results.append(weights / weights.sum(-1, keepdims=True) @ values[head * shared // heads])
    return linear(m.output_proj, np.concatenate(results, -1))


def logistic(x):
    return 1 / (1 + np.exp(-x))


def gru(m, both):
    x, h = both[..., :4], both[..., 4:]
    (xr, xz, xn), (hr, hz, hn) = (
        np.split(x @ m.weight_ih.T + m.bias, 3, -1),
        np.split(h @ m.weight_hh.T, 3, -1),
    )
    z = logistic(xz + hz)
    return (1 - z) * np.tanh(xn + logistic(xr + hr) * (hn + m.bias_n)) + z * h


def lstm(m, all_three):
    x, h, c = np.split(all_three, [4, 7], -1)
    i, f, g, o = np.split(x @ m.weight_ih.T + h @ m.weight_hh.T + m.bias, 4, -1)
    c = logistic(f) * c + logistic(i) * np.tanh(g)
    return np.concatenate([logistic(o) * np.tanh(c), c], -1)


def keyed(layer, *args, **options):
    return lambda: layer(*args, **options, key=random.key(0))


VISIBLE = np.array([[1, 0], [1, 1], [0, 1]], bool)
CASES = {
    "linear": Case(keyed(nn.Linear, 4, 3), (4,), linear),
    "conv 1": Case(keyed(nn.Conv, 1, 4, 6, 3, 2, 1, 2, 2), (9, 4), convolution([2], [(1, 1)], [2], 2)),
    "conv 2": Case(
        keyed(nn.Conv, 2, 2, 3, (2, 1), (1, 2), [(2, 0), 1], use_bias=False),
        (4, 5, 2),
        convolution([1, 2], [(2, 0), (1, 1)], [1, 1]),
    ),
    "conv 3": Case(
        keyed(nn.Conv, 3, 2, 2, (1, 2, 1), padding="SAME", dilation=3, groups=2),
        (2, 4, 3, 2),
        convolution([1, 1, 1], [(0, 0), (1, 2), (0, 0)], [3, 3, 3], 2),
    ),
    "layer norm": Case(
        lambda: nn.LayerNorm((3, 4), 0.1), (3, 4), lambda m, x: standard(x, (-2, -1), 0.1) * m.weight + m.bias
    ),
    "rms norm": Case(
        lambda: nn.RMSNorm(4),
        (4,),
        lambda m, x: m.weight * x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5),
    ),
    "group norm": Case(lambda: nn.GroupNorm(2, 6, num_spatial_dims=2), (2, 3, 6), group_norm),
    "batch norm": Case(
        lambda: nn.BatchNorm(4),
        (3, 4),
        lambda m, x: standard(x, tuple(range(x.ndim - 1))) * m.weight + m.bias,
        lambda m, x: m(x, m.init_statistics())[0],
    ),
    "self-attention": Case(
        keyed(nn.MultiHeadAttention, 4, 8, num_key_heads=2, use_bias=True),
        (3, 8),
        lambda m, x: attention(m, x, x, x, np.tri(3)),
        lambda m, x: m(x, is_causal=True),
    ),
    "cross-attention": Case(
        keyed(nn.MultiHeadAttention, 2, 5, 4, 3, 6, head_size=2),
        (3, 5),
        lambda m, x: attention(m, x, x[..., :2, :4], x[..., 1:, :3], VISIBLE),
        lambda m, x: m(x, x[..., :2, :4], x[..., 1:, :3], VISIBLE),
    ),
    "gru": Case(keyed(nn.GRUCell, 4, 3), (7,), gru, lambda m, x: m(x[..., :4], x[..., 4:])),
    "lstm": Case(
        keyed(nn.LSTMCell, 4, 3),
        (10,),
        lstm,
        lambda m, x: jnp.concatenate(m(x[..., :4], (x[..., 4:7], x[..., 7:])), -1),
    ),
}

"""Pooling against JAX's windows; `Sequential`; and PyTorch's state dicts, against its documented formulas."""

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, sample
from zyxf import nn, random

KEY = random.key(0)
IMAGES = sample((2, 5, 7, 3))
pytestmark = pytest.mark.usefixtures("host")


def windows(x, start, operation, padding):
    return jax.lax.reduce_window(x, start, operation, (1, 3, 2, 1), (1, 2, 2, 1), padding)


PADDED = [(0, 0), (1, 1), (1, 1), (0, 0)]
THIRDS = [(0, 3), (2, 5), (4, 7)]


@pytest.mark.parametrize(
    ("layer", "reference"),
    [
        (nn.MaxPool(2, (3, 2), 2, 1), lambda x: windows(x, -np.inf, jax.lax.max, PADDED)),
        (nn.AvgPool(2, (3, 2), 2, 1), lambda x: windows(x, 0.0, jax.lax.add, PADDED) / 6),
        (
            nn.AvgPool(2, (3, 2), 2, "SAME", count_include_pad=False),
            lambda x: windows(x, 0.0, jax.lax.add, "SAME") / windows(x * 0 + 1, 0.0, jax.lax.add, "SAME"),
        ),
        (nn.MaxPool(1, 2), lambda x: x[:, :, :6].reshape(2, 5, 3, 2, 3).max(3)),
        (
            nn.AdaptiveAvgPool(2, (1, 3)),
            lambda x: jax.numpy.stack([x[:, :, a:b].mean((1, 2)) for a, b in THIRDS], 1)[:, None],
        ),
        (nn.Flatten(2), lambda x: x.transpose(0, 3, 1, 2).reshape(2, -1)),
    ],
)
def test_pooling(layer, reference):
    expected, gradient = jax.jit(lambda x: (reference(x), jax.grad(lambda x: (reference(x) ** 2).sum())(x)))(
        IMAGES
    )
    for function in (layer, zyxf.vmap(layer), zyxf.jit(layer, dynamic_axes=({0: "n"},))):
        assert_close(function(IMAGES), np.asarray(expected))
    assert_close(zyxf.grad(lambda x: (layer(x) ** 2).sum())(IMAGES), np.asarray(gradient))
    assert layer(jnp.asarray(IMAGES, jnp.bfloat16)).dtype == jnp.bfloat16


def test_sequential_passes_keys_and_statistics():
    linear, norm = nn.Linear(3, 4, key=KEY), nn.BatchNorm(4)
    model = nn.Sequential([linear, nn.Sequential([norm, nn.relu]), nn.Sequential([jnp.tanh])])
    y, statistics = zyxf.jit(lambda model, s: model(IMAGES, s))(model, model.init_statistics())
    normal, expected = norm(linear(IMAGES), norm.init_statistics())
    assert_close(y, np.tanh(np.maximum(normal, 0)))
    assert_close(statistics[1][0].mean, np.asarray(expected.mean))
    assert model[0] is linear and len(model[1:]) == 2
    # With one key for both layers, half would be left.
    twice = nn.Sequential([nn.Dropout(0.5), nn.Sequential([nn.Dropout(0.5)])])
    assert 0.2 < (twice(jnp.ones(2000), key=KEY) != 0).mean() < 0.3
    assert nn.inference_mode(twice)(jnp.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: nn.MaxPool(2, 2, padding=2), "only padding"),
        (lambda: nn.AvgPool(2, 6)(IMAGES), "does not fit"),
        (lambda: nn.MaxPool(2, 2)(IMAGES[0, 0]), "size, size, channels"),
        (lambda: nn.Sequential(nn.Dropout()), "list of layers"),
        (lambda: nn.Sequential([nn.Dropout]), "Layer 0"),
        (lambda: nn.Sequential([nn.BatchNorm(3)])(IMAGES), "running statistics"),
        (lambda: nn.Sequential([nn.Dropout()])(IMAGES, KEY), "key="),
        (lambda: nn.load_state_dict(nn.Dropout(), "model.safetensors"), "io.load"),
    ],
)
def test_misuse_is_explained(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()


def state_of(**shapes):
    return {
        name.replace("__", "."): sample(shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())
    }


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(("kind", "gates"), [(nn.GRUCell, 3), (nn.LSTMCell, 4)])
def test_cells_load_their_two_biases(kind, gates):
    state = state_of(
        weight_ih=(2 * gates, 3), weight_hh=(2 * gates, 2), bias_ih=(2 * gates,), bias_hh=(2 * gates,)
    )
    cell, x, h = nn.load_state_dict(kind(3, 2, key=KEY), state), sample((3,)), sample((2,), seed=9)
    a, b = (np.split(state[f"weight_{s}"] @ v + state[f"bias_{s}"], gates) for s, v in (("ih", x), ("hh", h)))
    if kind is nn.GRUCell:
        update = sigmoid(a[1] + b[1])
        assert_close(cell(x, h), (1 - update) * np.tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]) + update * h)
    else:
        assert_close(
            cell(x, (h, h))[1], sigmoid(a[1] + b[1]) * h + sigmoid(a[0] + b[0]) * np.tanh(a[2] + b[2])
        )


def test_attention_loads_packed_and_separate_projections():
    shared = {"a__in_proj_bias": (12,), "a__out_proj__weight": (4, 4), "a__out_proj__bias": (4,)}
    state = state_of(a__in_proj_weight=(12, 4), **shared)
    layer = nn.load_state_dict({"a": nn.MultiHeadAttention(2, 4, use_bias=True, key=KEY)}, state)["a"]
    assert_close(layer.key_proj.weight, state["a.in_proj_weight"][4:8])
    assert_close(layer.value_proj.bias, state["a.in_proj_bias"][8:])
    assert_close(layer.output_proj.weight, state["a.out_proj.weight"])
    state = state_of(a__q_proj_weight=(4, 4), a__k_proj_weight=(4, 3), a__v_proj_weight=(4, 3), **shared)
    layer = nn.load_state_dict({"a": nn.MultiHeadAttention(2, 4, 3, use_bias=True, key=KEY)}, state)["a"]
    assert_close(layer.value_proj.weight, state["a.v_proj_weight"])


def network():
    return nn.Sequential(
        [nn.Linear(3, 2, dtype=jnp.float16, key=KEY), nn.BatchNorm(2), nn.Linear(2, 2, key=KEY)]
    )


def test_names_transposes_statistics_and_kept_leaves():
    vectors = {f"m__1__{name}": (2,) for name in ("weight", "bias", "running_mean", "running_var")}
    state = state_of(m__0__weight=(3, 2), m__0__bias=(2,), m__2__weight=(9, 2), unused=(1,), **vectors)
    state["m.1.num_batches_tracked"] = np.int64(7)
    before = network()
    model, statistics = nn.load_state_dict(
        before,
        state,
        statistics=before.init_statistics(),
        rename=lambda name: name[2:] if name.startswith("m.") else None,
        transposed="0.weight",
        keep="2.*",
    )
    np.testing.assert_array_equal(model[0].weight, state["m.0.weight"].T.astype(np.float16), strict=True)
    assert_close(statistics[1].variance, state["m.1.running_var"])
    assert model[2].weight is before[2].weight


def test_every_mismatch_is_listed():
    state = {"0.weight": np.ones((3, 2)), "0.bias": np.ones(2, int), "1.running_mean": np.ones(2)}
    with pytest.raises(ValueError, match="does not match") as error:
        nn.load_state_dict(zyxf.eval_shape(network), state, keep=["2.*", "3.*"])
    expected = [
        "'3.*' of `keep`",
        "`transposed`",
        "is int32",
        "1.weight is missing",
        "1.bias is",
        "`statistics`",
    ]
    assert all(part in line for part, line in zip(expected, str(error.value).splitlines()[1:], strict=True))

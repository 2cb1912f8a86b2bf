"""GPT-2 and Llama, as functions of their weights. With JAX's imports, this file runs on JAX.

The weights are a dict with the names that the transformers library uses. Each may be of any floating-point
dtype, or quantised: the arithmetic is float32.
"""

import functools
import math
from typing import NamedTuple

import zyxf.numpy as jnp
from zyxf import Array, lax, nn

Weights = dict[str, Array]
# For each layer the keys and the values, as [key heads, positions, head width].
Cache = list[tuple[Array, Array]]


class Config(NamedTuple):
    family: str  # "gpt2" or "llama"
    layers: int
    heads: int
    key_heads: int
    head_width: int
    longest_context: int
    epsilon: float
    rope_base: float = 10000.0
    # GGUF files rotate neighbouring features, where transformers rotates a head's two halves.
    rotates_neighbours: bool = False


def empty_cache(config: Config, context: int) -> Cache:
    shape = (config.key_heads, context, config.head_width)
    return [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(config.layers)]


def _linear(config: Config, weights: Weights, name: str, x: Array) -> Array:
    matrix = weights[f"{name}.weight"]
    y = x @ (matrix if config.family == "gpt2" else matrix.T)
    if f"{name}.down" in weights:
        # A low-rank adapter, in transformers' order of features, so that it suits either form of a model.
        up = weights[f"{name}.up"]
        if config.rotates_neighbours and name.endswith(("q_proj", "k_proj")):
            up = up.reshape(-1, 2, config.head_width // 2).swapaxes(1, 2).reshape(up.shape)
        y += x @ weights[f"{name}.down"] @ up
    return y + weights[f"{name}.bias"] if f"{name}.bias" in weights else y


def _normalised(config: Config, weights: Weights, name: str, x: Array) -> Array:
    if config.family == "gpt2":
        x = x - x.mean(-1, keepdims=True)
    x = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + config.epsilon) * weights[f"{name}.weight"]
    return x + weights[f"{name}.bias"] if config.family == "gpt2" else x


def _heads(config: Config, x: Array) -> Array:
    return x.reshape(x.shape[0], -1, config.head_width).transpose(1, 0, 2)


def _rotated(config: Config, x: Array, cos: Array, sin: Array) -> Array:
    pair_axis = -1 if config.rotates_neighbours else -2
    pairs = x.reshape(*x.shape[:-1], *((-1, 2) if config.rotates_neighbours else (2, -1)))
    cos, sin = jnp.expand_dims(cos, pair_axis), jnp.expand_dims(sin, pair_axis)
    signs = jnp.expand_dims(2.0 * jnp.arange(2) - 1, 0 if config.rotates_neighbours else 1)
    return (pairs * cos + jnp.flip(pairs, pair_axis) * signs * sin).reshape(x.shape)


def _attend(
    query: Array, key: Array, value: Array, cached: tuple[Array, Array] | None, positions: Array
) -> tuple[Array, tuple[Array, Array]]:
    if cached is not None:
        key, value = (
            lax.dynamic_update_slice_in_dim(*pair, positions[0], 1) for pair in zip(cached, (key, value))
        )
    _, count, width = query.shape
    grouped = query.reshape(key.shape[0], -1, count, width)
    scores = jnp.einsum("hgqd,hkd->hgqk", grouped, key) / math.sqrt(width)
    shares = nn.softmax(jnp.where(jnp.arange(key.shape[1]) <= positions[:, None], scores, -jnp.inf))
    return jnp.einsum("hgqk,hkd->qhgd", shares, value).reshape(count, -1), (key, value)


def _gpt2(config: Config, weights: Weights, tokens: Array, positions: Array, cache: list) -> Array:
    linear = functools.partial(_linear, config, weights)
    x = weights["wte.weight"][tokens].astype(jnp.float32) + weights["wpe.weight"][positions]
    for number in range(config.layers):
        layer = f"h.{number}"
        joined = linear(f"{layer}.attn.c_attn", _normalised(config, weights, f"{layer}.ln_1", x))
        query, key, value = (_heads(config, part) for part in jnp.split(joined, 3, -1))
        mixed, cache[number] = _attend(query, key, value, cache[number], positions)
        x += linear(f"{layer}.attn.c_proj", mixed)
        hidden = linear(f"{layer}.mlp.c_fc", _normalised(config, weights, f"{layer}.ln_2", x))
        x += linear(f"{layer}.mlp.c_proj", nn.gelu(hidden))
    return _normalised(config, weights, "ln_f", x)


def _llama(config: Config, weights: Weights, tokens: Array, positions: Array, cache: list) -> Array:
    linear = functools.partial(_linear, config, weights)
    x = weights["embed_tokens.weight"][tokens].astype(jnp.float32)
    rates = 1 / config.rope_base ** (jnp.arange(0, config.head_width, 2) / config.head_width)
    angles = positions[:, None] * (rates / weights.get("rope_freqs.weight", 1))
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    for number in range(config.layers):
        layer = f"layers.{number}"
        h = _normalised(config, weights, f"{layer}.input_layernorm", x)
        query, key, value = (_heads(config, linear(f"{layer}.self_attn.{part}_proj", h)) for part in "qkv")
        query, key = _rotated(config, query, cos, sin), _rotated(config, key, cos, sin)
        mixed, cache[number] = _attend(query, key, value, cache[number], positions)
        x += linear(f"{layer}.self_attn.o_proj", mixed)
        h = _normalised(config, weights, f"{layer}.post_attention_layernorm", x)
        hidden = nn.silu(linear(f"{layer}.mlp.gate_proj", h)) * linear(f"{layer}.mlp.up_proj", h)
        x += linear(f"{layer}.mlp.down_proj", hidden)
    return _normalised(config, weights, "norm", x)


def features(
    config: Config, weights: Weights, tokens: Array, cache: Cache | None = None, start: Array | int = 0
) -> tuple[Array, Cache]:
    """The last layer's output for tokens at the positions from `start`, and the cache with them in it."""
    layers = _gpt2 if config.family == "gpt2" else _llama
    positions, updated = start + jnp.arange(tokens.shape[0]), list(cache or [None] * config.layers)
    return layers(config, weights, tokens, positions, updated), updated


def logits(config: Config, weights: Weights, x: Array) -> Array:
    embedding = "wte.weight" if config.family == "gpt2" else "embed_tokens.weight"
    return x @ weights.get("lm_head.weight", weights[embedding]).T

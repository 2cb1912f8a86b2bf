"""Training and running models. A step keeps float32 parameters, and on a GPU computes in bfloat16."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.inputs import Labels, Normal, Setting, SkewedLabels
from benchmarks.models import (
    adamw_state,
    adamw_step,
    cross_entropy,
    dense,
    dense_params,
    layer_norm,
    norm_params,
)
from benchmarks.workloads import Family, Program

MODELS = Family()


def _step(fw: Any, loss: Callable[..., Any], params: Any, *batch: Any) -> Program:
    return Program(adamw_step(fw, loss), (adamw_state(params), *batch), reduced_precision=True, is_step=True)


def _weights(*shape: int, dtype: Any = "float32") -> Normal:
    return Normal(*shape, dtype=dtype, scale=shape[-2] ** -0.5)


def _attention(fw: Any, setting: Setting, q: Any, k: Any, v: Any, **options: Any) -> Any:
    """JAX takes its fused kernels only when asked, and they refuse an odd length."""
    is_fused = setting.gpu and fw.__name__ == "jax" and k.shape[1] % 2 == 0
    return fw.nn.dot_product_attention(q, k, v, implementation="cudnn" if is_fused else None, **options)


def _rms_norm(fw: Any, x: Any, gain: Any) -> Any:
    wide = x.astype("float32")
    return (wide * fw.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-5) * gain).astype(x.dtype)


def _rotary(fw: Any, x: Any, positions: Any) -> Any:
    """`x` is [batch, length, heads, depth]."""
    jnp, half = fw.numpy, x.shape[-1] // 2
    angles = positions[:, None, None] * jnp.exp(jnp.arange(half) * (-math.log(10_000) / half))
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(x, 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(x.dtype)


def _llama_layer_params(heads: int, groups: int, depth: int, hidden: int, dtype: Any) -> dict[str, Normal]:
    width, weights = heads * depth, partial(_weights, dtype=dtype)
    return {
        **dict.fromkeys(["attention_norm", "mlp_norm"], Normal(width, dtype=dtype, scale=0.02, mean=1)),
        **dict.fromkeys(["q", "out"], weights(width, width)),
        **dict.fromkeys(["k", "v"], weights(width, groups * depth)),
        **dict.fromkeys(["gate", "up"], weights(width, hidden)),
        "down": weights(hidden, width),
    }


def _llama_qkv(fw: Any, layer: Any, x: Any, positions: Any, depth: int) -> tuple[Any, Any, Any]:
    normed = _rms_norm(fw, x, layer["attention_norm"])
    q, k, v = ((normed @ layer[name].astype(x.dtype)).reshape(*x.shape[:2], -1, depth) for name in "qkv")
    return _rotary(fw, q, positions), _rotary(fw, k, positions), v


def _llama_after_attention(fw: Any, layer: Any, x: Any, attended: Any) -> Any:
    out, gate, up, down = (layer[name].astype(x.dtype) for name in ("out", "gate", "up", "down"))
    x = x + attended.reshape(x.shape) @ out
    normed = _rms_norm(fw, x, layer["mlp_norm"])
    return x + (fw.nn.silu(normed @ gate) * (normed @ up)) @ down


@MODELS.add
def llama_step(fw: Any, setting: Setting) -> Program:
    layers, heads, groups, depth = (4, 16, 4, 128) if setting.gpu else (2, 4, 2, 64)
    hidden, words, batch, length = setting.sizes(gpu=(5632, 32_000, 4, 2048), cpu=(704, 2000, 2, 256))

    def loss(params: Any, tokens: Any, targets: Any) -> Any:
        x = params["words"][tokens].astype(setting.half)
        for layer in params["layers"]:
            q, k, v = _llama_qkv(fw, layer, x, fw.numpy.arange(length), depth)
            x = _llama_after_attention(fw, layer, x, _attention(fw, setting, q, k, v, is_causal=True))
        return cross_entropy(fw, _rms_norm(fw, x, params["norm"]) @ params["head"].astype(x.dtype), targets)

    params = {
        "words": Normal(words, heads * depth),
        "layers": [_llama_layer_params(heads, groups, depth, hidden, "float32")] * layers,
        "norm": Normal(heads * depth, scale=0.02, mean=1),
        "head": _weights(heads * depth, words),
    }
    tokens = Labels(batch, length, classes=words)
    return _step(fw, loss, params, tokens, tokens)


@MODELS.add
def bert_dropout_step(fw: Any, setting: Setting) -> Program:
    jnp, depth, rate = fw.numpy, 64, 0.1
    layers, heads = (4, 12) if setting.gpu else (2, 2)
    batch, length = setting.sizes(gpu=(32, 384), cpu=(8, 128))
    width = heads * depth

    def attend(layer: Any, x: Any, is_token: Any, key: Any) -> Any:
        q, k, v = (
            part.reshape(batch, length, heads, depth) for part in jnp.split(dense(x, *layer["qkv"]), 3, -1)
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k).astype("float32") / math.sqrt(depth)
        weights = fw.nn.softmax(jnp.where(is_token[:, None, None], scores, -1e9))
        weights = jnp.where(fw.random.bernoulli(key, 1 - rate, weights.shape), weights / (1 - rate), 0)
        return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(x.dtype), v).reshape(x.shape)

    def loss(params: Any, x: Any, padding: Any, labels: Any, seed: Any) -> Any:
        is_token = jnp.arange(length) < length - padding[:, None]
        for layer, key in zip(params["layers"], fw.random.split(fw.random.key(seed), layers)):
            x = x + dense(attend(layer, x, is_token, key), *layer["projection"])
            x = layer_norm(fw, x, *layer["attention_norm"])
            x = x + dense(fw.nn.gelu(dense(x, *layer["expand"])), *layer["contract"])
            x = layer_norm(fw, x, *layer["mlp_norm"])
        return cross_entropy(fw, dense(x, *params["head"]), labels)

    layer = {
        "qkv": dense_params(width, 3 * width),
        "projection": dense_params(width, width),
        "expand": dense_params(width, 4 * width),
        "contract": dense_params(4 * width, width),
        **dict.fromkeys(["attention_norm", "mlp_norm"], norm_params(width)),
    }
    params = {"layers": [layer] * layers, "head": dense_params(width, 16)}
    x, padding = Normal(batch, length, width, dtype=setting.half), Labels(batch, classes=length // 2 + 1)
    return _step(fw, loss, params, x, padding, Labels(batch, length, classes=16), Labels(classes=1000))


@MODELS.add
def attention_128_grad(fw: Any, setting: Setting) -> Program:
    def output_and_gradients(q: Any, k: Any, v: Any, cotangent: Any) -> Any:
        output, pullback = fw.vjp(partial(_attention, fw, setting, is_causal=True), q, k, v)
        return output, pullback(cotangent)

    x = Normal(*setting.sizes(gpu=(2, 8192, 16), cpu=(1, 1024, 4)), 128, dtype=setting.half)
    return Program(output_and_gradients, (x, x, x, x), reduced_precision=True)


def _convolve(fw: Any, x: Any, kernel: Any, stride: int = 1, groups: int = 1) -> Any:
    layout = ("NHWC", "HWIO", "NHWC")
    return fw.lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        (stride, stride),
        "SAME",
        dimension_numbers=layout,
        feature_group_count=groups,
    )


def _kernel(side: int, inputs: int, outputs: int) -> Normal:
    return Normal(side, side, inputs, outputs, scale=(2 / (side * side * inputs)) ** 0.5)


@MODELS.add
def resnet_step(fw: Any, setting: Setting) -> Program:
    batch, side, base, classes = setting.sizes(gpu=(128, 224, 64, 1000), cpu=(4, 96, 16, 100))
    relu, widths, strides = fw.nn.relu, (base, base, 2 * base, 2 * base), (1, 1, 2, 1)

    def unit(x: Any, params: Any, stride: int = 1) -> Any:
        """A convolution and a batch norm."""
        kernel, (gain, bias) = params
        y = _convolve(fw, x, kernel, stride).astype("float32")
        return ((y - y.mean((0, 1, 2))) * fw.lax.rsqrt(y.var((0, 1, 2)) + 1e-5) * gain + bias).astype(x.dtype)

    def loss(params: Any, images: Any, labels: Any) -> Any:
        x = relu(unit(images, params["stem"], 2))
        x = fw.lax.reduce_window(x, -math.inf, fw.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for block, stride in zip(params["blocks"], strides):
            y = relu(unit(relu(unit(x, block["narrow"])), block["middle"], stride))
            x = relu(unit(y, block["widen"]) + (unit(x, block["skip"], stride) if "skip" in block else x))
        return cross_entropy(fw, dense(x.mean((1, 2)), *params["head"]), labels)

    def unit_params(side: int, inputs: int, outputs: int) -> Any:
        return _kernel(side, inputs, outputs), norm_params(outputs)

    blocks = [
        {
            "narrow": unit_params(1, inputs, width),
            "middle": unit_params(3, width, width),
            "widen": unit_params(1, width, 4 * width),
            **({} if inputs == 4 * width else {"skip": unit_params(1, inputs, 4 * width)}),
        }
        for inputs, width in zip((base, *(4 * width for width in widths)), widths)
    ]
    params = {
        "stem": unit_params(7, 3, base),
        "blocks": blocks,
        "head": dense_params(4 * widths[-1], classes),
    }
    images = Normal(batch, side, side, 3, dtype=setting.half)
    return _step(fw, loss, params, images, Labels(batch, classes=classes))


@MODELS.add
def convnext_step(fw: Any, setting: Setting) -> Program:
    batch, side, width = setting.sizes(gpu=(64, 56, 96), cpu=(2, 28, 96))

    def loss(params: Any, x: Any, labels: Any) -> Any:
        for block in params["blocks"]:
            y = layer_norm(fw, _convolve(fw, x, block["depthwise"], groups=width), *block["norm"])
            x = x + dense(fw.nn.gelu(dense(y, *block["expand"])), *block["contract"])
        return cross_entropy(fw, dense(x.mean((1, 2)), *params["head"]), labels)

    block = {
        "depthwise": _kernel(7, 1, width),
        "norm": norm_params(width),
        "expand": dense_params(width, 4 * width),
        "contract": dense_params(4 * width, width),
    }
    params = {"blocks": [block] * 2, "head": dense_params(width, 10)}
    return _step(
        fw, loss, params, Normal(batch, side, side, width, dtype=setting.half), Labels(batch, classes=10)
    )


@MODELS.add
def experts_step(fw: Any, setting: Setting) -> Program:
    jnp, experts, chosen = fw.numpy, 16, 2
    tokens, width, hidden = setting.sizes(gpu=(16384, 1024, 2048), cpu=(2048, 128, 256))
    capacity = math.ceil(1.25 * chosen * tokens / experts)

    def loss(params: Any, x: Any, targets: Any) -> Any:
        # Routers run in full precision, since rounding would change their choices.
        scores = jnp.matmul(x.astype("float32"), params["router"], precision="highest")
        gates, expert = fw.lax.top_k(fw.nn.softmax(scores), chosen)
        expert = expert.ravel()
        is_sent = fw.nn.one_hot(expert, experts, dtype="int32")
        slot = (jnp.cumsum(is_sent, 0) * is_sent).sum(-1) - 1
        queues = jnp.zeros((experts, capacity, width), x.dtype)
        queues = queues.at[expert, slot].add(jnp.repeat(x, chosen, 0), mode="drop")
        answers = fw.nn.gelu(queues @ params["expand"].astype(x.dtype)) @ params["contract"].astype(x.dtype)
        returned = answers.at[expert, slot].get(mode="fill", fill_value=0).reshape(tokens, chosen, width)
        return (((returned * gates[..., None]).sum(1) - targets) ** 2).sum(-1).mean()

    params = {
        "router": _weights(width, experts),
        "expand": _weights(experts, width, hidden),
        "contract": _weights(experts, hidden, width),
    }
    x = Normal(tokens, width, dtype=setting.half)
    return _step(fw, loss, params, x, x)


@MODELS.add
def state_space_grad(fw: Any, setting: Setting) -> Program:
    jnp = fw.numpy
    batch, length, width, states = setting.sizes(gpu=(4, 2048, 512, 16), cpu=(2, 512, 64, 16))

    def compose(earlier: Any, later: Any) -> Any:
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    def loss(x: Any, raw_steps: Any, log_rates: Any, writes: Any, reads: Any) -> Any:
        steps = fw.nn.softplus(raw_steps)[..., None]
        decays, drives = jnp.exp(-steps * jnp.exp(log_rates)), steps * x[..., None] * writes[:, :, None]
        hidden = fw.lax.associative_scan(compose, (decays, drives), axis=1)[1]
        return ((hidden * reads[:, :, None]).sum(-1) ** 2).mean()

    x, raw_steps = Normal(batch, length, width), Normal(batch, length, width, mean=-2)
    selection = Normal(batch, length, states)
    return Program(
        fw.grad(loss, range(5)), (x, raw_steps, Normal(width, states, scale=0.5), selection, selection)
    )


@MODELS.add
def embedding_bags_grad(fw: Any, setting: Setting) -> Program:
    bags, size, rows, width = setting.sizes(gpu=(32768, 26, 2_000_000, 64), cpu=(4096, 26, 100_000, 64))

    def loss(table: Any, ids: Any, weights: Any) -> Any:
        return (table[ids].sum(1) * weights).sum()

    return Program(
        fw.grad(loss), (Normal(rows, width), SkewedLabels(bags, size, classes=rows), Normal(bags, width))
    )


@MODELS.add
def decode_batch(fw: Any, setting: Setting) -> Program:
    """Each token's output is the next one's input, since rounding would change a choice among words."""
    jnp, layers = fw.numpy, 2
    heads, groups, depth = (32, 8, 128) if setting.gpu else (8, 2, 64)
    tokens, streams, hidden, room = setting.sizes(gpu=(32, 16, 14336, 4096), cpu=(8, 16, 1792, 512))

    def decode(params: Any, caches: Any, x: Any) -> Any:
        def step(carry: Any, position: Any) -> Any:
            (x, caches), updated = carry, []
            lengths = {
                "query_seq_lengths": jnp.ones(streams, "int32"),
                "key_value_seq_lengths": jnp.full(streams, position + 1),
            }
            for layer, (keys, values) in zip(params, caches):
                q, k, v = _llama_qkv(fw, layer, x, position[None], depth)
                keys = fw.lax.dynamic_update_slice_in_dim(keys, k, position, 1)
                values = fw.lax.dynamic_update_slice_in_dim(values, v, position, 1)
                x = _llama_after_attention(fw, layer, x, _attention(fw, setting, q, keys, values, **lengths))
                updated.append((keys, values))
            # The first token's input is mixed in again, so that rounding errors fade and do not compound.
            return (first + _rms_norm(fw, x, 0.5), updated), x

        first = x
        return fw.lax.scan(step, (x, caches), jnp.arange(room - tokens, room))[1]

    params = [_llama_layer_params(heads, groups, depth, hidden, setting.half)] * layers
    cache = Normal(streams, room, groups, depth, dtype=setting.half)
    x = Normal(streams, 1, heads * depth, dtype=setting.half)
    return Program(decode, (params, [(cache, cache)] * layers, x), reduced_precision=True)

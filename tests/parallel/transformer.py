"""A small transformer's training step, and the usual ways to divide it."""

import numpy as np

import zyxf
import zyxf.numpy as jnp
from zyxf import P, nn

LAYERS, WIDTH, HEADS, HEAD, HIDDEN, WORDS, BATCH, TOKENS = 2, 24, 24, 2, 72, 96, 24, 5
_BLOCK = {
    "gain": (WIDTH,),
    "qkv": (WIDTH, 3, HEADS, HEAD),
    "out": (HEADS, HEAD, WIDTH),
    "up": (WIDTH, HIDDEN),
    "bias": (HIDDEN,),
    "down": (HIDDEN, WIDTH),
}


def specs(fsdp=None, model=None):
    """Of the parameters: each is split over `fsdp` by its width, and over `model` as in Megatron."""
    block = {
        "gain": P(fsdp),
        "qkv": P(fsdp, None, model),
        "out": P(model, None, fsdp),
        "up": P(fsdp, model),
        "bias": P(model or fsdp),
        "down": P(model, fsdp),
    }
    return {"embed": P(model, fsdp), "blocks": [block] * LAYERS, "head": P(fsdp, model)}


def initial():
    rng = np.random.default_rng(0)

    def draw(shape):
        return (0.2 * rng.standard_normal(shape)).astype(np.float32)

    blocks = [{name: draw(shape) for name, shape in _BLOCK.items()} for _ in range(LAYERS)]
    params = {"embed": draw((WORDS, WIDTH)), "blocks": blocks, "head": draw((WIDTH, WORDS))}
    return params, rng.integers(0, WORDS, (BATCH, TOKENS + 1)).astype(np.int32)


def block(x, p):
    normed = p["gain"] * x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)
    q, k, v = jnp.einsum("btd,dchf->cbthf", normed, p["qkv"])
    x = x + jnp.einsum("bthf,hfd->btd", nn.dot_product_attention(q, k, v, is_causal=True), p["out"])
    return x + nn.gelu(x @ p["up"] + p["bias"]) @ p["down"]


def loss(params, tokens):
    x = params["embed"][tokens[:, :-1]]
    for p in params["blocks"]:
        x = block(x, p)
    logs = nn.log_softmax(x @ params["head"])
    return -jnp.take_along_axis(logs, tokens[:, 1:, None], -1).mean()


def step(params, momentum, tokens):
    value, gradients = zyxf.value_and_grad(loss)(params, tokens)
    norm = jnp.sqrt(sum((g * g).sum() for g in zyxf.tree.leaves(gradients)))
    momentum = zyxf.tree.map(lambda m, g: 0.9 * m + g / jnp.maximum(norm, 1), momentum, gradients)
    return zyxf.tree.map(lambda p, m: p - 0.1 * m, params, momentum), momentum, value


def placed(mesh, data=None, fsdp=None, model=None):
    """The arguments of `step`."""
    params, tokens = initial()
    with zyxf.set_mesh(mesh):
        params = zyxf.device_put(params, specs(fsdp, model))
        return params, zyxf.tree.map(jnp.zeros_like, params), zyxf.device_put(tokens, P(data))


def on_one_device():
    params, tokens = initial()
    return zyxf.jit(step)(params, zyxf.tree.map(jnp.zeros_like, params), tokens)

"""The layers and models that workloads share. `fw` is the framework's module: `zyxf` or `jax`."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from benchmarks.inputs import Filled, Normal
from zyxf import tree

LEARNING_RATE = 0.1
TIME_STEP = 0.01


def sgd_step(fw: Any, loss: Callable[..., Any]) -> Callable[..., Any]:
    """The function `(params, *batch) -> (loss, new params)`."""

    def step(params: Any, *batch: Any) -> Any:
        value, gradients = fw.value_and_grad(loss)(params, *batch)
        return value, fw.tree.map(lambda p, g: p - LEARNING_RATE * g, params, gradients)

    return step


def adamw_state(params: Any) -> tuple[Any, ...]:
    """With no momentum, so that the next one shows the gradient, and with a variance that is not noise."""
    mean, variance = (
        tree.map(lambda p, value=value: Filled(*p.shape, value=value), params) for value in (0, 1e-4)
    )
    return params, mean, variance, Filled(value=100, dtype="int32")


def adamw_step(fw: Any, loss: Callable[..., Any]) -> Callable[..., Any]:
    """The function `(state, *batch) -> (loss, new state)`."""

    def step(state: Any, *batch: Any) -> Any:
        params, mean, variance, count = state
        value, gradients = fw.value_and_grad(loss)(params, *batch)
        count = count + 1
        mean = fw.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
        variance = fw.tree.map(lambda v, g: 0.95 * v + 0.05 * g * g, variance, gradients)

        def updated(p: Any, m: Any, v: Any) -> Any:
            direction = m / (1 - 0.9**count) / (fw.numpy.sqrt(v / (1 - 0.95**count)) + 1e-8)
            return p - LEARNING_RATE * (direction + 0.1 * p)

        return value, (fw.tree.map(updated, params, mean, variance), mean, variance, count)

    return step


def cross_entropy(fw: Any, logits: Any, labels: Any) -> Any:
    log_probabilities = fw.nn.log_softmax(logits.astype("float32"))
    return -fw.numpy.take_along_axis(log_probabilities, labels[..., None], axis=-1).mean()


def dense_params(inputs: int, outputs: int) -> tuple[Normal, Normal]:
    return Normal(inputs, outputs, scale=inputs**-0.5), Normal(outputs, scale=0.02)


def dense(x: Any, weights: Any, bias: Any) -> Any:
    return x @ weights.astype(x.dtype) + bias.astype(x.dtype)


def norm_params(width: int) -> tuple[Normal, Normal]:
    return Normal(width, scale=0.02, mean=1), Normal(width, scale=0.02)


def layer_norm(fw: Any, x: Any, gain: Any, bias: Any) -> Any:
    wide = x.astype("float32")
    centred = wide - wide.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return (centred / fw.numpy.sqrt(variance + 1e-5) * gain + bias).astype(x.dtype)


def causal_attention(fw: Any, q: Any, k: Any, v: Any) -> Any:
    """Each operand is [batch, heads, length, depth]."""
    jnp = fw.numpy
    length, depth = q.shape[-2:]
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k).astype("float32") / math.sqrt(depth)
    visible = jnp.arange(length)[:, None] >= jnp.arange(length)
    weights = fw.nn.softmax(jnp.where(visible, scores, -jnp.inf))
    return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(v.dtype), v)


def mlp_loss(fw: Any, params: Any, x: Any, labels: Any) -> Any:
    hidden, output = params
    return cross_entropy(fw, dense(fw.nn.relu(dense(x, *hidden)), *output), labels)


def pendulum_after(fw: Any, steps: int, state: Any, damping: Any) -> Any:
    """A damped pendulum's angle and velocity after `steps` steps of the classical Runge-Kutta method."""

    def slope(state: Any) -> Any:
        angle, velocity = state
        return fw.numpy.stack([velocity, -fw.numpy.sin(angle) - damping * velocity])

    def step(state: Any, _: None) -> Any:
        k1 = slope(state)
        k2 = slope(state + TIME_STEP / 2 * k1)
        k3 = slope(state + TIME_STEP / 2 * k2)
        k4 = slope(state + TIME_STEP * k3)
        return state + TIME_STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

    return fw.lax.scan(step, state, length=steps)[0]


def newton_root(fw: Any, function: Callable[[Any], Any], guess: Any) -> Any:
    """Newton's method, until a step moves the root by less than a part in 100,000."""

    def is_moving(state: Any) -> Any:
        x, change = state
        return abs(change) > 1e-5 * (1 + abs(x))

    def improve(state: Any) -> Any:
        value, slope = fw.value_and_grad(function)(state[0])
        return state[0] - value / slope, value / slope

    return fw.lax.while_loop(is_moving, improve, (guess, fw.numpy.full_like(guess, math.inf)))[0]


def lstm_loss(fw: Any, params: Any, inputs: Any, targets: Any) -> Any:
    """The squared error of an LSTM's outputs. `inputs` and `targets` are [time, batch, width]."""
    jnp, sigmoid = fw.numpy, fw.nn.sigmoid
    input_layer, recurrent_weights = params

    def cell(state: Any, x: Any) -> Any:
        hidden, memory = state
        admit, keep, candidate, emit = jnp.split(dense(x, *input_layer) + hidden @ recurrent_weights, 4, -1)
        memory = sigmoid(keep) * memory + sigmoid(admit) * jnp.tanh(candidate)
        hidden = sigmoid(emit) * jnp.tanh(memory)
        return (hidden, memory), hidden

    blank = jnp.zeros_like(targets[0])
    outputs = fw.lax.scan(cell, (blank, blank), inputs)[1]
    return ((outputs - targets) ** 2).sum(-1).mean()


def convnet_params(channels: int, width: int, classes: int) -> tuple[Any, ...]:
    widths = (channels, width, width, 2 * width, 2 * width)
    kernels = [Normal(3, 3, fan_in, out, scale=(2 / (9 * fan_in)) ** 0.5) for fan_in, out in pairwise(widths)]
    return kernels, dense_params(widths[-1], classes)


def convnet_loss(fw: Any, params: Any, images: Any, labels: Any) -> Any:
    kernels, output = params
    convolve = partial(
        fw.lax.conv_general_dilated, padding="SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    x = images
    for kernel, stride in zip(kernels, (1, 1, 2, 1)):
        x = fw.nn.relu(convolve(x, kernel.astype(x.dtype), (stride, stride)))
    return cross_entropy(fw, dense(x.mean((1, 2)), *output), labels)


def gpt_params(layers: int, width: int, length: int, words: int) -> dict[str, Any]:
    norm = norm_params(width)
    block = {
        "attention_norm": norm,
        "qkv": dense_params(width, 3 * width),
        "projection": dense_params(width, width),
        "mlp_norm": norm,
        "expand": dense_params(width, 4 * width),
        "contract": dense_params(4 * width, width),
    }
    return {
        "words": Normal(words, width, scale=0.02),
        "positions": Normal(length, width, scale=0.02),
        "blocks": [block] * layers,
        "final_norm": norm,
    }


def gpt_loss(fw: Any, heads: int, dtype: Any, params: Any, tokens: Any, targets: Any) -> Any:
    """GPT-2, with its output layer tied to its word embeddings."""
    x = (params["words"][tokens] + params["positions"]).astype(dtype)
    for block in params["blocks"]:
        qkv = dense(layer_norm(fw, x, *block["attention_norm"]), *block["qkv"])
        q, k, v = (
            part.reshape(*tokens.shape, heads, -1).swapaxes(1, 2) for part in fw.numpy.split(qkv, 3, -1)
        )
        attended = causal_attention(fw, q, k, v).swapaxes(1, 2).reshape(x.shape)
        x = x + dense(attended, *block["projection"])
        hidden = fw.nn.gelu(dense(layer_norm(fw, x, *block["mlp_norm"]), *block["expand"]))
        x = x + dense(hidden, *block["contract"])
    logits = layer_norm(fw, x, *params["final_norm"]) @ params["words"].astype(dtype).T
    return cross_entropy(fw, logits, targets)

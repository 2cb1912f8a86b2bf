"""The workloads as a PyTorch user writes them. Each takes the inputs of its namesake in `workloads`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.frameworks import Variants
from benchmarks.inputs import Setting
from benchmarks.models import LEARNING_RATE
from benchmarks.workloads import gpt_layers_and_heads
from zyxf import tree

TorchWorkload = Callable[[Setting], Variants]
TORCH_WORKLOADS: dict[str, TorchWorkload] = {}
_CUDNN_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]
_compile = partial(torch.compile, dynamic=False)


def workload(function: TorchWorkload) -> TorchWorkload:
    TORCH_WORKLOADS[function.__name__] = function
    return function


def _eager_and_compiled(function: Callable[..., Any]) -> Variants:
    return {"eager": function, "compiled": _compile(function)}


def _gelu(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def _dense(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(x, weights.to(x.dtype).T, bias.to(x.dtype))


def _layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x.float(), gain.shape, gain, bias).to(x.dtype)


@workload
def gelu_chain(setting: Setting) -> Variants:
    return _eager_and_compiled(lambda x, y: _gelu(x * y + 1))


@workload
def softmax(setting: Setting) -> Variants:
    return _eager_and_compiled(lambda x: x.softmax(-1))


@workload
def layernorm_grad(setting: Setting) -> Variants:
    # With `torch.func` the compiler sees both passes, and can drop the forward output as `jit` does.
    def gradients(x: Tensor, gain: Tensor, bias: Tensor, cotangent: Tensor) -> Any:
        return torch.func.vjp(_layer_norm, x, gain, bias)[1](cotangent)

    return _eager_and_compiled(gradients)


@workload
def transpose_add(setting: Setting) -> Variants:
    return _eager_and_compiled(lambda x, y: x.T + y)


@workload
def column_sum(setting: Setting) -> Variants:
    return _eager_and_compiled(lambda x: x.sum(0))


@workload
def matmul_f32(setting: Setting) -> Variants:
    return _eager_and_compiled(lambda a, b: a @ b)


@workload
def dense_gelu(setting: Setting) -> Variants:
    return _eager_and_compiled(lambda x, w, b: _gelu(_dense(x, w, b)))


@workload
def attention_grad(setting: Setting) -> Variants:
    """Each pass is one library call, so the choice is of library and there is nothing to compile."""

    def output_and_gradients(q: Tensor, k: Tensor, v: Tensor, cotangent: Tensor) -> Any:
        operands = [operand.detach().requires_grad_() for operand in (q, k, v)]
        output = functional.scaled_dot_product_attention(*operands, is_causal=True)
        return output.detach(), torch.autograd.grad(output, operands, cotangent)

    def with_cudnn(*arguments: Tensor) -> Any:
        with sdpa_kernel(_CUDNN_FIRST, set_priority=True):
            return output_and_gradients(*arguments)

    return {"eager": output_and_gradients, "cuDNN first": with_cudnn}


def _gpt_block(x: Tensor, block: dict[str, Any], heads: int) -> Tensor:
    qkv = _dense(_layer_norm(x, *block["attention_norm"]), *block["qkv"])
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in qkv.chunk(3, -1))
    attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + _dense(attended.transpose(1, 2).flatten(2), *block["projection"])
    hidden = _gelu(_dense(_layer_norm(x, *block["mlp_norm"]), *block["expand"]))
    return x + _dense(hidden, *block["contract"])


def _gpt_head(x: Tensor, norm: tuple[Tensor, Tensor], words: Tensor, targets: Tensor) -> Tensor:
    logits = functional.linear(_layer_norm(x, *norm), words.to(x.dtype))
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


@workload
def gpt_step(setting: Setting) -> Variants:
    heads = gpt_layers_and_heads(setting)[1]
    dtype = torch.bfloat16 if setting.gpu else torch.float32

    def loss_of(params: Any, tokens: Tensor, targets: Tensor) -> Tensor:
        x = (functional.embedding(tokens, params["words"]) + params["positions"]).to(dtype)
        for block in params["blocks"]:
            x = _gpt_block(x, block, heads)
        return _gpt_head(x, params["final_norm"], params["words"], targets)

    def step(forward: Any, params: Any, tokens: Tensor, targets: Tensor) -> Any:
        old, structure = tree.flatten(params)
        leaves = [leaf.detach().requires_grad_() for leaf in old]
        loss = forward(tree.unflatten(structure, leaves), tokens, targets)
        # What `torch.optim.SGD` calls, but out of place, since the inputs are used again.
        new = torch._foreach_add(old, torch.autograd.grad(loss, leaves), alpha=-LEARNING_RATE)
        return loss.detach(), tree.unflatten(structure, new)

    return {name: partial(step, forward) for name, forward in _eager_and_compiled(loss_of).items()}


@workload
def dispatch(setting: Setting) -> Variants:
    return _eager_and_compiled(lambda x, y: x + y)

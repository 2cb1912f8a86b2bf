"""`python -m benchmarks.decoding` times a language model's step at batch 1, beside the same source on JAX.

The weights are random, in the shapes of GPT-2, SmolLM2-135M and Llama-3.2-1B. Each step waits for its token,
as one that streams text must.
"""

import argparse
import importlib
import statistics
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import zyxf
from zyxf.core.packed import PackedArray
from zyxf.graph.quantised import FORMATS

_SOURCE = Path(__file__).parents[1] / "examples" / "language_models.py"
_CONTEXT = 1024
_CONFIGS: dict[str, tuple[Any, ...]] = {
    "gpt2": ("gpt2", 12, 12, 12, 64, 1024, 1e-5),
    "smollm2": ("llama", 30, 9, 3, 64, 8192, 1e-5, 1e5),
    "llama-1b": ("llama", 16, 32, 8, 64, 131072, 1e-5, 5e5),
}
# The width of each Llama's hidden layers, and its words.
_SIZES = {"smollm2": (1536, 49152), "llama-1b": (8192, 128256)}
# The plain and the quantised storage of each model.
_STORAGE = {"gpt2": ("float32", "Q4_0"), "smollm2": ("float32", "Q4_0"), "llama-1b": ("bfloat16", "Q4_K")}


def _shapes(model: str) -> dict[str, tuple[int, ...]]:
    if model == "gpt2":
        linear = {
            "attn.c_attn": (768, 2304),
            "attn.c_proj": (768, 768),
            "mlp.c_fc": (768, 3072),
            "mlp.c_proj": (3072, 768),
        }
        parts = {
            f"h.{n}.{name}": shape
            for n in range(12)
            for name, shape in (linear | {"ln_1": (768,), "ln_2": (768,)}).items()
        }
        parts["ln_f"] = (768,)
        biases = {f"{name}.bias": shape[-1:] for name, shape in parts.items()}
        parts |= {"wte": (50257, 768), "wpe": (1024, 768)}
        return {f"{name}.weight": shape for name, shape in parts.items()} | biases
    (layers, heads, key_heads, depth), (hidden, words) = _CONFIGS[model][1:5], _SIZES[model]
    width, keys = heads * depth, key_heads * depth
    layer = {
        f"self_attn.{part}_proj": (rows, width) for part, rows in zip("qkvo", (width, keys, keys, width))
    }
    layer |= {
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    parts = {f"layers.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    return {
        f"{name}.weight": shape
        for name, shape in (parts | {"embed_tokens": (words, width), "norm": (width,)}).items()
    }


def _weights(model: str, storage: str) -> dict[str, Any]:
    random = np.random.default_rng(0)

    def draw(shape: tuple[int, ...]) -> Any:
        if storage not in FORMATS or len(shape) == 1:
            numbers = (random.random(shape, np.float32) - 0.5) / 16 + (len(shape) == 1)
            return numbers.astype(ml_dtypes.bfloat16) if storage == "bfloat16" else numbers
        format = FORMATS[storage]
        blocks = random.integers(0, 256, (np.prod(shape) // format.block, format.block_bytes), np.uint8)
        scales = np.float16([2**-13, 2**-10] if format.has_floor else [2**-8]).view(np.uint8)
        blocks[:, format.scale_start : format.scale_start + scales.size] = scales
        return PackedArray(format, shape, blocks)

    return {name: draw(shape) for name, shape in _shapes(model).items()}


def decoder(framework: Any, model: str, weights: dict[str, Any]) -> Callable[[], int]:
    """Gives the next token at each call."""
    source: Any = types.ModuleType("language_models")
    exec(_SOURCE.read_text().replace("zyxf", framework.__name__), vars(source))
    config = source.Config(*_CONFIGS[model])

    def step(weights: Any, cache: Any, token: Any, position: Any) -> Any:
        x, cache = source.features(config, weights, token[None], cache, position)
        return cache, source.logits(config, weights, x[0]).argmax(), (position + 1) % _CONTEXT

    jitted, weights = framework.jit(step, donate_argnums=1), framework.device_put(weights)
    state = [source.empty_cache(config, _CONTEXT), *framework.device_put([np.int32(1), np.int32(0)])]

    def next_token() -> int:
        state[:] = jitted(weights, *state)
        return int(state[1])

    return next_token


def _milliseconds(next_token: Callable[[], int], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        next_token()
    return (time.perf_counter() - start) / count * 1000


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoding", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=_CONFIGS, default=["gpt2", "smollm2"])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    jax, count = importlib.import_module("jax"), 100 if zyxf.default_backend() == "gpu" else 8
    print(f"zyxf is on {zyxf.devices()[0]!r}, and JAX {jax.__version__} on {jax.devices()[0]}.")
    print(f"{'':22}{'ms a token':>12}{'x JAX':>8}{'weights, MiB':>14}{'GB/s':>8}")
    for model in options.models:
        plain, packed = _STORAGE[model]
        runs = {name: (zyxf, _weights(model, name)) for name in (plain, packed)}
        runs = {"JAX": (jax, runs[plain][1]), **runs}
        decoders = {name: decoder(framework, model, weights) for name, (framework, weights) in runs.items()}
        tokens = {name: [next_token() for _ in range(8)] for name, next_token in decoders.items()}
        if tokens["JAX"] != tokens[plain]:
            raise SystemExit(f"zyxf and JAX chose different tokens: {tokens}.")
        rounds = [
            {name: _milliseconds(f, count) for name, f in decoders.items()} for _ in range(options.rounds)
        ]
        for name, (_, weights) in runs.items():
            median = statistics.median(times[name] for times in rounds)
            ratio = statistics.median(times["JAX"] / times[name] for times in rounds)
            nbytes = sum(x.nbytes for x in weights.values())
            sizes = f"{nbytes / 2**20:14.0f}{nbytes / median / 1e6:8.0f}"
            print(f"{model:12}{name:10}{median:12.3f}{ratio:8.2f}{sizes}", flush=True)


if __name__ == "__main__":
    _main()

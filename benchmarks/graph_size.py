"""`python -m benchmarks.graph_size` times tracing and lowering on a graph, and on one ten times its size."""

import argparse
import gc
import time
from collections.abc import Callable
from typing import Any

import zyxf
import zyxf.numpy as jnp
from zyxf.lower.pipeline import lower
from zyxf.lower.target import Target
from zyxf.runtime.process.gc_pause import rare_collections

# Lowering needs no driver, so either can be timed on any machine.
TARGETS = {
    "cpu": Target("opencl", False, 2, 256, 512 * 1024, 1024, 8 * 2**30, vector_width=8),
    "gpu": Target("cuda", True, 132, 1024, 48 * 1024, 4096, 80 * 2**30, has_ptx=True, warp_size=32),
}
_VECTOR, _MATRIX = (zyxf.ShapeDtypeStruct(shape, jnp.float32) for shape in [(256,), (32, 32)])

# A function of about that many ops, and its arguments.
Case = tuple[Callable[..., Any], tuple[Any, ...]]


def chain(ops: int) -> Case:
    def function(x: Any) -> Any:
        for _ in range(ops // 2):
            x = jnp.sin(x) + x
        return x

    return function, (_VECTOR,)


def fan_out(ops: int) -> Case:
    return (lambda x: [jnp.sin(x * (n + 2.0)) for n in range(ops // 4)]), (_VECTOR,)


def arguments(ops: int) -> Case:
    return (lambda xs: sum(x * x for x in xs)), ([_VECTOR] * (ops // 2),)


def layers(ops: int) -> Case:
    def loss(weights: list[Any], x: Any) -> Any:
        for w in weights:
            x = jnp.tanh(x @ w)
        return x.sum()

    return zyxf.grad(loss), ([_MATRIX] * (ops // 10), _MATRIX)


def updates(ops: int) -> Case:
    def function(x: Any) -> Any:
        for n in range(ops // 8):
            x = x.at[n % 32].add(x[(n + 1) % 32])
        return x

    return function, (_MATRIX,)


CASES = {case.__name__: case for case in (chain, fan_out, arguments, layers, updates)}


def measure(case: Case, target: Target) -> tuple[int, float, float]:
    """The graph's nodes, and the CPU seconds that tracing and lowering took."""
    function, args = case
    gc.collect()
    start = time.process_time()
    graph = zyxf.jit(function).trace(*args).closed.graph
    traced = time.process_time()
    with rare_collections():
        lower(graph, target)
    return len(graph.nodes), traced - start, time.process_time() - traced


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=100_000, help="about how many the larger graph has")
    parser.add_argument("--target", choices=TARGETS, default="gpu")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    target = TARGETS[options.target]
    print(f"{'CPU seconds':12}" + f"{'nodes':>8}{'trace':>8}{'lower':>8}" * 2 + f"{'ratio':>8}")
    for name in options.cases:
        # This pays for the imports and the templates.
        measure(CASES[name](200), target)
        small, large = (measure(CASES[name](ops), target) for ops in (options.ops // 10, options.ops))
        columns = "".join(
            f"{nodes:8}{trace:8.2f}{lowering:8.2f}" for nodes, trace, lowering in (small, large)
        )
        print(f"{name:12}{columns}{sum(large[1:]) / sum(small[1:]):8.1f}", flush=True)


if __name__ == "__main__":
    _main()

"""`python -m benchmarks.small_ops` times single ops on small arrays, where Python is most of the cost."""

import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import zyxf

_CALLS, _ROUNDS = 200, 15


def _ops(framework: Any) -> dict[str, Callable[[], Any]]:
    jnp = framework.numpy
    x, y = (jnp.asarray(np.random.default_rng(seed).random((8, 8), np.float32)) for seed in range(2))
    mask, indices, add = x > y, jnp.asarray([3, 1]), framework.jit(lambda x, y: x + y)
    a, b = jnp.ones(8), jnp.arange(8.0)
    return {
        "jit(x + y)": lambda: add(a, b),
        "x + y": lambda: x + y,
        "x * 2": lambda: x * 2,
        "x ** 2": lambda: x**2,
        "x > 0": lambda: x > 0,
        "sin(x)": lambda: jnp.sin(x),
        "maximum(x, 0)": lambda: jnp.maximum(x, 0),
        "where(mask, x, y)": lambda: jnp.where(mask, x, y),
        "x.astype(int32)": lambda: x.astype(jnp.int32),
        "x.sum()": lambda: x.sum(),
        "x.max(0)": lambda: x.max(0),
        "x.mean()": lambda: x.mean(),
        "x @ y": lambda: x @ y,
        "x[1]": lambda: x[1],
        "x[1:3]": lambda: x[1:3],
        "x[indices]": lambda: x[indices],
        "x.at[1].set(0)": lambda: x.at[1].set(0),
        "x.reshape(-1)": lambda: x.reshape(-1),
        "x.T": lambda: x.T,
        "concatenate([x, y])": lambda: jnp.concatenate([x, y]),
        "zeros(8)": lambda: jnp.zeros(8),
    }


def _microseconds(op: Callable[[], Any]) -> float:
    """The best round. Each waits once, for its last result."""

    def one_round() -> None:
        for _ in range(_CALLS):
            result = op()
        result.block_until_ready()

    return min(timeit.repeat(one_round, number=1, repeat=_ROUNDS)) / _CALLS * 1e6


def _main() -> None:
    print(f"Microseconds a call. zyxf is on {zyxf.devices()[0]!r}, and JAX on {jax.devices()[0]}.")
    print(f"{'':22}{'zyxf':>8}{'JAX':>8}")
    theirs = _ops(jax)
    for name, op in _ops(zyxf).items():
        print(f"{name:22}{_microseconds(op):8.1f}{_microseconds(theirs[name]):8.1f}", flush=True)


if __name__ == "__main__":
    _main()

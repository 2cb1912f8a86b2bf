"""`python -m benchmarks.sparse [entries]` times sparse matrices by a vector and by 64 columns."""

import itertools
import operator
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.inputs import Normal, SkewedLabels

_ENTRIES = 10_000_000
_MOST_CALLS, _SECONDS = 20, 0.5


def power_law(entries: int) -> scipy.sparse.csr_array:
    """Ten edges a node on average. The degrees follow Zipf's law, and the hubs are spread at random."""
    generator, nodes = np.random.default_rng(0), entries // 10
    degrees = np.bincount(SkewedLabels(entries, classes=nodes).draw(generator), minlength=nodes)
    starts = np.concatenate([[0], np.cumsum(generator.permutation(degrees))]).astype(np.int32)
    columns = generator.integers(0, nodes, entries, np.int32)
    return scipy.sparse.csr_array((Normal(entries).draw(generator), columns, starts), (nodes, nodes))


def laplacian(entries: int) -> scipy.sparse.csr_array:
    """The seven-point stencil on a cube."""
    side = round((entries / 7) ** (1 / 3))
    line = scipy.sparse.diags_array([-1, 2, -1], offsets=[-1, 0, 1], shape=(side, side), dtype=np.float32)
    return scipy.sparse.kronsum(scipy.sparse.kronsum(line, line), line, "csr")


def stored(framework: str, matrix: scipy.sparse.csr_array, form: str) -> Any:
    sparse, entries = import_module(f"{framework}.experimental.sparse"), matrix.tocoo()
    if form == "BCSR":
        return sparse.BCSR.from_scipy_sparse(matrix)
    order = np.random.default_rng(0).permutation(matrix.nnz) if form == "shuffled BCOO" else slice(None)
    return sparse.BCOO((entries.data[order], np.stack(entries.coords, 1)[order]), shape=matrix.shape)


def milliseconds(call: Callable[..., Any], *operands: Any) -> float:
    times: list[float] = []
    while len(times) < _MOST_CALLS and sum(times) < _SECONDS:
        start = time.perf_counter()
        call(*operands).block_until_ready()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def rows(entries: int) -> Iterator[str]:
    for make, form in itertools.product((power_law, laplacian), ("BCSR", "BCOO", "shuffled BCOO")):
        matrix = make(entries)
        for columns in ((), (64,)):
            dense, times = Normal(matrix.shape[1], *columns).draw(np.random.default_rng(1)), []
            expected = matrix.astype(np.float64) @ dense
            for name in ("zyxf", "jax"):
                framework = import_module(name)
                product, operands = (
                    framework.jit(operator.matmul),
                    (stored(name, matrix, form), framework.device_put(dense)),
                )
                error = np.linalg.norm(np.asarray(product(*operands)) - expected) / np.linalg.norm(expected)
                if not error < 1e-4:
                    raise SystemExit(f"{name}'s product is wrong by {error:.1e}.")
                times.append(milliseconds(product, *operands))
            label = f"{make.__name__}, {form}, {'64 columns' if columns else 'a vector'}"
            yield f"{label:40}{times[0]:10.3f}{times[1]:10.3f}{times[1] / times[0]:8.2f}"


if __name__ == "__main__":
    print(f"{'Milliseconds a call':40}{'zyxf':>10}{'JAX':>10}{'x JAX':>8}")
    for row in rows(int(sys.argv[1]) if len(sys.argv) > 1 else _ENTRIES):
        print(row, flush=True)

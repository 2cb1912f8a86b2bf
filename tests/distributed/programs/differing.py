"""Ranks that do different things. Each gets an error, and can then go on."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import distributed, lax

distributed.initialize()
RANK = zyxf.process_index()
IS_LAST = zyxf.process_count() - 1 == RANK
X = np.ones(4, np.float32)


def refused(call, *patterns):
    with pytest.raises(zyxf.errors.CollectiveError) as caught:
        call()
    for pattern in patterns:
        caught.match(pattern)
    assert lax.psum(RANK, "ranks") == 3


@zyxf.jit
def step(x):
    return lax.psum(x, "ranks")


refused(
    lambda: step(X[: 4 - IS_LAST]),
    r"ranks 0, 1: psum of float32\[4\], in jit\(step\)",
    r"rank 2: psum of float32\[3\], in jit\(step\)",
)
refused(lambda: step(X.astype(np.int32 if IS_LAST else np.float32)), r"rank 2: psum of int32\[4\]")
refused(lambda: (lax.pmax if IS_LAST else lax.pmin)(X, "ranks"), "0, 1: pmin of", "2: pmax of")
refused(
    lambda: zyxf.jit(lambda x: step(x) if IS_LAST else step(step(x)))(X),
    "first to differ is number 2",
    "rank 2: nothing, in .*, which has 1 in all",
)
refused(
    lambda: distributed.broadcast({"w": X[: 4 - IS_LAST]}),
    r"2: broadcast from rank 0 of tree\['w'\], float32\[3\]",
)

# What is left of these on each rank looks alike.
refused(
    lambda: zyxf.jit(lambda x: step([x, x * 100])[IS_LAST])(X), "result is unused", "2: .*not written where"
)
branches = (lambda: lax.psum(X, "ranks"), lambda: lax.psum(X * 100, "ranks"))
refused(lambda: zyxf.jit(lambda p: lax.cond(p, *branches))(IS_LAST), "same branches")
refused(lambda: zyxf.jit(lambda p: lax.cond(p, step, lambda x: step(x * 100), X))(IS_LAST), "same branches")

maybe = zyxf.jit(lambda p, x: lax.cond(p, step, lambda x: x, x))
if zyxf.devices()[0].backend != "numpy":
    refused(lambda: zyxf.jit(lambda p: (maybe(p, X), maybe(~p, X * 100)))(IS_LAST), "same branches")

# The same program, in which the data takes one rank round a loop less often.
loop = zyxf.jit(lambda x, steps: lax.fori_loop(0, steps, lambda _, x: step(x), x))
refused(
    lambda: [loop(X, 2 - IS_LAST) for _ in range(2)],
    "same branches",
    "0, 1: .*collective 2 of",
    "2: .*collective 1 of",
)
assert loop(X, 2).tolist() == [9] * 4


def root_mean(x):
    roots = jnp.sqrt(x)
    return lax.pmean(roots, "ranks")


with zyxf.debug_nans(), pytest.raises(FloatingPointError, match="sqrt" if IS_LAST else "from another rank"):
    zyxf.jit(root_mean)(-X if IS_LAST else X)


def interrupted(x):
    """Its collective is under way when the callback raises."""
    return step(x), zyxf.pure_callback(lambda x: 1 // 0, x, jnp.cumsum(x))


with pytest.raises(ZeroDivisionError):
    zyxf.jit(interrupted)(X)
assert step(X * RANK).tolist() == [3] * 4
print(f"rank {RANK} has recovered", flush=True)

"""Each rank checks its results against one process's, which it computes too, under vmap on NumPy."""

import functools
import sys

import numpy as np

import zyxf
import zyxf.numpy as jnp
from tests.devices import gpu_shaped
from zyxf import distributed, lax, optim

distributed.initialize(axis_name="r")
RANK, RANKS = zyxf.process_index(), zyxf.process_count()
if "gpu-shaped" in sys.argv and RANK > 0:
    zyxf.config.update("device", str(gpu_shaped()))
if "in-pieces" in sys.argv:
    from zyxf.runtime.mpi import communication

    communication.PIECE_BYTES = 48
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def assert_close(actual, expected):
    for ours, theirs in zip(zyxf.tree.leaves(actual), zyxf.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (ours, theirs)
        tolerance = {"bfloat16": 1e-2, "float64": 1e-11}.get(ours.dtype.name, 1e-5)
        np.testing.assert_allclose(ours.astype(complex), theirs.astype(complex), tolerance, tolerance)


def assert_same_bits_everywhere(tree):
    own = np.concatenate([np.asarray(leaf).reshape(-1).view(np.uint8) for leaf in zyxf.tree.leaves(tree)])
    assert (distributed.broadcast(own) == own).all()


def check(function, *stacks, ways=(zyxf.jit, lambda function: function)):
    """A stack has an argument for each rank. Later calls replay the first, on other arrays."""
    for way in ways:
        called = way(function)
        for shift in range(3):
            rolled = [np.roll(stack, shift, -1) for stack in stacks]
            with zyxf.config.override("device", "numpy"):
                lanes = zyxf.vmap(function, axis_name="r")(*rolled)
            results = called(*(stack[RANK] for stack in rolled))
            assert_close(results, zyxf.tree.map(lambda x: np.asarray(x)[RANK], lanes))
    return results


def reductions(x, odd):
    kinds = [
        x,
        x.astype(jnp.bfloat16),
        (x * 40).astype(jnp.int8),
        (x * x * 1e8).astype(jnp.uint32),
        x > 0,
        x + 2j * x,
    ]
    sums = (
        lax.psum([*kinds, x[0, 0], x[:0], jnp.ones(())], "r"),
        lax.pmean(x, "r"),
        lax.psum(x, "r").reshape(-1),
    )
    gathered = lax.all_gather([*kinds, x[:0]], "r"), lax.all_gather(x, "r", axis=1, tiled=True)
    keys = lax.all_gather(zyxf.random.key(lax.axis_index("r")), "r")
    extremes = lax.pmax([odd, *kinds], "r"), lax.pmin([odd, *kinds], "r")
    return sums, gathered, zyxf.random.key_data(keys), extremes


def scatters(x):
    pieces = [x, x[:, :1].astype(jnp.bfloat16), x * 2, *(x[:, 0] + n for n in range(20))]
    tiled = lax.psum_scatter(x.T.repeat(2, 1), "r", scatter_dimension=1, tiled=True)
    return lax.psum_scatter(pieces, "r"), tiled, lax.axis_index("r"), x * lax.axis_size("r")


def transformed(x):
    def centred(x):
        return jnp.sin(x) - lax.pmean(x * x, "r")

    def loss(x):
        steps = lax.scan(lambda carry, row: (centred(carry) + row, lax.psum(carry, "r")), x[0], x)
        chosen = lax.cond(lax.psum(x.sum(), "r") < 1e6, centred, lambda x: x, x)
        spread = lax.psum_scatter(lax.all_gather(x, "r") ** 2 * x, "r")
        others = zyxf.checkpoint(centred)(x), zyxf.vmap(centred)(x), chosen, spread
        return sum(jnp.cos(part).mean() for part in (*steps, *others))

    grown = lax.while_loop(lambda c: lax.pmax(c.max(), "r") < 9, lambda c: c + lax.psum(1.0, "r"), x)
    return zyxf.value_and_grad(loss)(x), zyxf.jvp(centred, (x,), (x,)), grown


def check_training():
    def loss(weights, x, y):
        return ((functools.reduce(lambda x, w: jnp.tanh(x @ w), weights, x) - y) ** 2).mean()

    optimizer = optim.sgd(0.5, momentum=0.9)

    def step(weights, state, batch, combine):
        value, gradients = combine(zyxf.value_and_grad(loss)(weights, *batch))
        updates, state = optimizer.update(gradients, state)
        return optim.apply_updates(weights, updates), state, value

    def train(weights, batches, combine):
        jitted, state = (
            zyxf.jit(functools.partial(step, combine=combine), donate_argnums=(0, 1)),
            optimizer.init(weights),
        )
        for batch in batches:
            weights, state, value = jitted(weights, state, batch)
        return weights, value

    # There is enough for several buckets.
    start, batches = (
        [normal(512, 512) / 23 for _ in range(3)],
        [(normal(12, 512), normal(12, 512)) for _ in range(4)],
    )
    with zyxf.config.override("device", "numpy"):
        expected = train(zyxf.device_put(start), batches, lambda own: own)
    shared = distributed.broadcast([jnp.asarray(w) * (RANK == 0) for w in start])
    actual = train(shared, map(distributed.shard, batches), lambda own: lax.pmean(own, "r"))
    assert_close(actual, expected)
    assert np.abs(actual[0][0] - start[0]).max() > 1e-3
    assert_same_bits_everywhere(actual)


def check_local_differences():
    """One rank's print does not change which arrays travel together."""

    def step(x):
        first = lax.pmean(x, "r")
        if RANK == 0:
            zyxf.debug.callback(lambda _: None, first)
        return first + lax.pmean(zyxf.experimental.io_callback(lambda: np.float32(RANK), x), "r")

    assert zyxf.jit(step)(np.float32(RANK)) == RANKS - 1


def check_helpers():
    def tree(rank):
        return {
            "step": 7 + rank,
            "rate": 0.1 * rank,
            "host": np.arange(6.0).reshape(2, 3).T + rank,
            "key": zyxf.random.key(rank),
        }

    got, wanted = distributed.broadcast(tree(RANK), root=RANKS - 1), tree(RANKS - 1)
    assert all(type(got[name]) is type(wanted[name]) and np.all(got[name] == wanted[name]) for name in wanted)
    rows = np.arange(4 * RANKS).reshape(2, -1)
    for shard in (
        functools.partial(distributed.shard, axis=1),
        zyxf.jit(functools.partial(distributed.shard, axis=-1)),
    ):
        assert shard(rows).tolist() == rows[:, 2 * RANK : 2 * RANK + 2].tolist()
    # Python numbers may differ between ranks, and may be equal on one rank only.
    assert (lax.psum(RANK, "r"), lax.pmax(RANK + 0.5, "r")) == (sum(range(RANKS)), RANKS - 0.5)
    assert (lax.psum(2**31, "r"), lax.pmax(0.1, "r")) == (RANKS * 2**31, 0.1)
    assert zyxf.jit(lambda: jnp.stack(lax.psum([int(RANK == 0), int(RANK == 1)], "r")))().tolist() == [1, 1]
    totals = zyxf.jit(lambda: (lax.psum([0.0, float(RANK)], "r"), jnp.zeros(lax.psum(1, "r"))))()
    assert_close(totals, [np.float32(0), np.float32(sum(range(RANKS))), np.zeros(RANKS, np.float32)])
    sized = zyxf.jit(lambda x: lax.psum(x, "r"), dynamic_axes=[{0: "n"}])
    assert [sized(np.ones(n, np.int32)).tolist() for n in (3, 40)] == [[RANKS] * 3, [RANKS] * 40]
    assert zyxf.devices()[RANK].process_index == RANK and zyxf.local_devices() == [zyxf.devices()[RANK]]
    distributed.barrier()


odd = normal(RANKS, 4)
odd[0, 0], odd[-1, 1], odd[:, 2] = np.nan, np.nan, [-0.0, *[0.0] * (RANKS - 1)]
assert_same_bits_everywhere(
    check(reductions, normal(RANKS, 3, 5), odd, ways=[lambda function: function, zyxf.jit])
)
check(scatters, normal(RANKS, RANKS, 7))
# In float32 these steps would amplify rounding.
with zyxf.enable_x64():
    check(transformed, normal(RANKS, 3, 4).astype(np.float64), ways=[zyxf.jit])
if "in-pieces" not in sys.argv:
    check_training()
check_local_differences()
check_helpers()
print(f"rank {RANK} of {RANKS} agrees", flush=True)

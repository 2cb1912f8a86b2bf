import jax
import numpy as np
import pytest

import zyxf
from tests.support import assert_trees_close, check
from zyxf import random
from zyxf.random import threefry


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_gives_the_known_answers_of_random123(key, counter, expected):
    words = threefry.hash_counters(
        random.wrap_key_data(np.uint32(key)), *zyxf.numpy.array(np.uint32(counter))
    )
    assert tuple(map(int, words)) == expected


@pytest.mark.parametrize("x64", [False, True])
def test_seeds(x64):
    seeds = [0, 42, -1, 2**32 + 5, True, np.int8(-1), np.int32(-7), np.uint32(2**32 - 1), np.int64(2**40 + 3)]
    with jax.enable_x64(x64), zyxf.enable_x64(x64):
        assert_trees_close(list(map(random.PRNGKey, seeds)), list(map(jax.random.PRNGKey, seeds)))


def test_typed_and_raw_keys_split_and_fold():
    def program(fw, seed, steps):
        r = fw.random
        typed, raw = r.key(seed), r.PRNGKey(seed)
        grid = r.split(typed, (2, 3))
        return {
            "grid": r.key_data(grid.T[1:]),
            "raw split": r.split(raw, 3),
            "raw fold": r.fold_in(raw, 2**32 - 1),
            "mapped data": r.key_data(fw.vmap(r.fold_in, (None, 0))(r.clone(typed), steps)),
            "mapped seeds": fw.vmap(lambda seed: r.split(r.PRNGKey(seed)))(steps),
            "round trip": r.wrap_key_data(r.key_data(grid)) == grid,
            "empty": r.split(raw, 0),
        }

    check(program, np.int32(3), np.int32([0, 1, -5]))


def test_keys_cross_the_boundary_of_jit():
    keys = zyxf.jit(random.split)(random.key(1))
    assert zyxf.dtypes.issubdtype(keys.dtype, zyxf.dtypes.prng_key)
    assert_trees_close(random.key_data(keys), jax.random.split(jax.random.PRNGKey(1)))


X = np.ones(3, np.float32)
MISTAKES = {
    "float seed": (lambda r, key: r.key(1.0), TypeError, "one integer"),
    "several seeds": (lambda r, key: r.key(np.arange(2)), TypeError, "vmap"),
    "generator": (lambda r, key: r.key(0, impl="other"), ValueError, "threefry2x32"),
    "seed as key": (lambda r, key: r.normal(0), TypeError, r"random.key\(seed\)"),
    "several keys": (lambda r, key: r.normal(r.split(key)), ValueError, "single key"),
    "several raw keys": (lambda r, key: r.split(r.split(r.PRNGKey(0))), ValueError, "single key"),
    "key data": (lambda r, key: r.wrap_key_data(X), TypeError, "uint32"),
    "array data": (lambda r, key: r.fold_in(key, X), TypeError, "scalar"),
    "negative data": (lambda r, key: r.fold_in(key, -1), OverflowError, "uint32"),
    "float shape": (lambda r, key: r.normal(key, (2.0,)), TypeError, "integers"),
    "integer normal": (lambda r, key: r.normal(key, (), int), ValueError, "floating-point"),
    "float randint": (lambda r, key: r.randint(key, (), 0, 3, float), TypeError, "integer"),
    "signed bits": (lambda r, key: r.bits(key, (), int), ValueError, "unsigned"),
    "integer p": (lambda r, key: r.bernoulli(key, 1), TypeError, "floating-point"),
    "p shape": (lambda r, key: r.bernoulli(key, X, (2,)), ValueError, r"p \(3,\)"),
    "bound shape": (lambda r, key: r.uniform(key, minval=X), ValueError, r"minval \(3,\)"),
    "mode": (lambda r, key: r.gumbel(key, mode="other"), ValueError, "mode"),
    "float count": (lambda r, key: r.permutation(key, 2.0), TypeError, "integer"),
    "nothing to choose": (lambda r, key: r.choice(key, 0), ValueError, "1 of 0"),
    "too many": (lambda r, key: r.choice(key, 2, (3,), replace=False), ValueError, "3 of 2"),
    "weights": (lambda r, key: r.choice(key, 2, p=X), ValueError, "one weight"),
    "list": (lambda r, key: r.choice(key, [1, 2]), TypeError, "numpy.array"),
    "categories": (lambda r, key: r.categorical(key, X, shape=(4,), replace=False), ValueError, "4 of 3"),
}


@pytest.mark.parametrize(("program", "error", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes_raise_what_jax_raises(program, error, message):
    with pytest.raises(error):
        program(jax.random, jax.random.key(0))
    with pytest.raises(error, match=message):
        program(random, random.key(0))

import ml_dtypes
import numpy as np
import pytest

import zyxf
from tests.support import check, sample

KEY = np.uint32([12345, 678])
SHAPE = (3, 11)


@pytest.mark.slow
def test_continuous():
    def program(fw, key, bounds):
        r = fw.random
        names = ["uniform", "normal", "exponential", "laplace", "logistic", "cauchy", "gumbel", "lognormal"]
        return {
            **{name: getattr(r, name)(key, shape=SHAPE) for name in names},
            **{mode: r.gumbel(key, SHAPE, mode=mode) for mode in ("high", "highest")},
            "scalar": r.normal(r.wrap_key_data(key)),
            "bounded": r.uniform(key, SHAPE, minval=bounds, maxval=4),
            "truncated": r.truncated_normal(key, bounds, bounds + 1),
            "one-sided": r.truncated_normal(key, 0, np.inf, SHAPE),
            "mapped": fw.vmap(lambda key: r.normal(key, (5,)))(r.split(key, 3)),
            "pathwise": fw.grad(lambda low: r.truncated_normal(key, low, 3, SHAPE).sum())(bounds),
        }

    check(program, KEY, 0.5 * sample(11))


@pytest.mark.slow
def test_discrete():
    def program(fw, key, p, limits):
        r = fw.random
        return {
            **{dtype: r.bits(key, SHAPE, dtype) for dtype in ("uint8", "uint16", "uint32")},
            "bernoulli": r.bernoulli(key, p),
            "fine bernoulli": r.bernoulli(key, 0.3, SHAPE, mode="high"),
            "rademacher": r.rademacher(key, SHAPE),
            "some ranges empty": r.randint(key, SHAPE, -2, limits),
            "wide span": r.randint(key, SHAPE, -(2**31), 2**31 - 1),
            "beyond int32": r.randint(key, SHAPE, -(2**31), np.uint32(2**31)),
            "all of uint8": r.randint(key, SHAPE, 0, 256, "uint8"),
            "clipped to int8": r.randint(key, SHAPE, -500, 500, "int8"),
            "unsigned": r.randint(key, SHAPE, -5, 100_000, "uint32"),
        }

    check(program, KEY, abs(sample(SHAPE)), sample(11, np.int32))


@pytest.mark.slow
def test_selection():
    def program(fw, key, x, p):
        r = fw.random
        return {
            "categorical": r.categorical(key, x),
            "several draws": r.categorical(key, x, axis=0, shape=(2, 11)),
            "distinct draws": r.categorical(key, x, shape=(4, 3), replace=False),
            "two sorts": r.permutation(key, 2000),
            "columns": r.permutation(key, x, axis=1),
            "independent": r.permutation(key, x, axis=0, independent=True),
            "choice": r.choice(key, x, (2, 2), axis=1),
            "distinct": r.choice(key, 11, (2, 3), replace=False),
            "weighted": r.choice(key, 11, SHAPE, p=p),
            "weighted distinct": r.choice(key, x[0], (4,), replace=False, p=p),
            "mapped": fw.vmap(r.permutation)(r.split(key, 3), x),
            "nothing": r.choice(key, 0, (0,)),
        }

    check(program, KEY, sample(SHAPE), np.maximum(sample(11) + 0.5, 0))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_float_dtypes(dtype):
    def program(fw, key, logits):
        r = fw.random
        normals = r.normal(key, SHAPE, dtype), r.truncated_normal(key, -2, 2, SHAPE, dtype)
        return {
            "uniform": r.uniform(key, SHAPE, dtype),
            # zyxf draws more bits after JAX's, so the two are at nearly the same quantile.
            "quantiles": [fw.lax.erf(x / 2**0.5) for x in normals],
            # JAX's 16-bit noise is too coarse in its tail.
            "noise": (r.gumbel(key, SHAPE, dtype), r.categorical(key, logits)) if dtype is np.float64 else (),
        }

    check(program, KEY, sample((200, 7), dtype), x64=dtype is np.float64)


def test_defaults_widen_with_x64():
    def program(fw, key):
        r = fw.random
        return {
            "bits": r.bits(key, SHAPE),
            "bernoulli": r.bernoulli(key, 0.5, SHAPE),
            "randint": r.randint(key, SHAPE, -(2**40), 2**62),
            "all of uint32": r.randint(key, SHAPE, 0, 2**32, "uint32"),
            "permutation": r.permutation(key, 9),
            "choice": r.choice(key, 9, SHAPE),
        }

    check(program, KEY, x64=True)


def test_truncated_normal_stays_strictly_inside():
    values = np.asarray(zyxf.random.truncated_normal(KEY, 4, 4.001, (500,)))
    assert np.float32(4) < values.min() <= values.max() < np.float32(4.001)


def test_unsupported_options_raise():
    with pytest.raises(TypeError, match="takes a Sharding"):
        zyxf.random.normal(KEY, out_sharding="x")

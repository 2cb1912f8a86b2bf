import ml_dtypes
import numpy as np
import pytest

from tests.support import check, sample

REDUCTIONS = ["sum", "prod", "max", "min", "mean", "var", "std", "all", "any", "ptp", "count_nonzero"]
SPECIAL = np.array([1, np.nan, -0.0, 0.0, np.inf, -3, 1, -np.inf, np.nan], np.float32)


def test_axes_and_keepdims():
    def program(m, x):
        functions = {name: getattr(m.numpy, name) for name in REDUCTIONS}
        return {name: (f(x), f(x, (0, -1), keepdims=True), f(x[0, 0, 0])) for name, f in functions.items()}

    check(program, sample((2, 3, 7)))


@pytest.mark.parametrize(
    ("dtype", "x64"),
    [(np.bool_, False), (np.int8, False), (np.uint8, True), (np.int64, True), (ml_dtypes.bfloat16, False)],
)
def test_result_dtypes(dtype, x64):
    names = ["sum", "prod", "max", "mean", "var", "any", "cumsum", "cumprod", "argmin", "sort", "argsort"]
    check(lambda m, x: {name: getattr(x, name)(1) for name in names}, sample((3, 5), dtype), x64=x64)


def test_options():
    def program(m, x, n):
        mask, weak = x > 0, m.numpy.full(3, 2.0)
        return {
            "where": [
                getattr(x, name)(1, where=mask) for name in ("sum", "prod", "mean", "var", "all", "any")
            ],
            "broadcast where": x.mean(1, where=mask[0], keepdims=True),
            "initial": (m.numpy.sum(x, initial=2), x.max(0, where=mask, initial=-1), n.min(initial=-20.5)),
            "dtype": (n.sum(dtype="int8"), n.sum(dtype=bool), n.mean(dtype=int), n.cumsum(0, "float32")),
            "promote_integers": n.sum(promote_integers=False),
            "ddof": (x.var(0, ddof=1), x.std(0, correction=0.5), x.var(0, ddof=3), x.var(ddof=abs(n[0, 0]))),
            "mean": m.numpy.var(x, 1, mean=x[:, :1]),
            "no axes": x.sum(()),
            "weak": (weak.sum(), weak.max(), weak.mean(), weak.cumsum()),
        }

    check(program, sample((3, 5)), sample((3, 5), np.int8))


def test_empty_arrays():
    def program(m, x):
        names = ["sum", "prod", "mean", "var", "all", "any", "cumsum", "sort"]
        return {name: getattr(x, name)(0) for name in names}, x.max(1), x.min(0, initial=4), x.argmax(1)

    check(program, np.zeros((0, 3), np.float32))


def test_16_bit_moments_accumulate_in_float32():
    x = (300 + 8 * sample((3001,))).astype(np.float16)
    check(lambda m, x: (x.mean(), x.var(), x.std(), x.astype("bfloat16").mean()), x)


def test_gradients_with_ties_and_zeros():
    def program(m, x):
        functions = {
            "max": lambda x: x.max(),
            "min with initial": lambda x: x.min(initial=0),
            "prod": lambda x: x.prod(),
            "std": lambda x: x.std(ddof=1),
            "masked mean": lambda x: x.mean(where=x > 0),
            "cumprod": lambda x: x.cumprod().sum(),
            "sort": lambda x: m.numpy.sort(x, descending=True)[0],
        }
        return {name: m.grad(f)(x) for name, f in functions.items()}

    check(program, np.array([3, 1, 0, 3, 2], np.float32))


def test_ordering_with_nan():
    def program(m, x, matrix):
        jnp, table = m.numpy, m.numpy.sort(x)
        return {
            "extremes": (x.max(), x.argmax(), x.argmin(), x[2:8].argmin()),
            "keepdims": (matrix.argmax(keepdims=True), matrix.argmin(-1, keepdims=True)),
            "sort": (table, jnp.sort(x, descending=True), jnp.sort(matrix, None)),
            "argsort": (x.argsort(), x.argsort(descending=True), jnp.argsort(matrix, 0, dtype="uint8")),
            "searchsorted": (jnp.searchsorted(table, x), jnp.searchsorted(table, x, "right")),
            "sorter": jnp.searchsorted(x, matrix, sorter=x.argsort(), method="compare_all"),
            "empty table": jnp.searchsorted(x[:0], 1),
            "nonzero": (jnp.nonzero(matrix > 0, size=16, fill_value=(7, 8)), jnp.where(x, size=3)),
        }

    check(program, SPECIAL, sample((3, 5), np.int32))

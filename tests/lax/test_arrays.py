import ml_dtypes
import numpy as np
import pytest

import zyxf
from tests.support import check, sample
from zyxf import lax
from zyxf.lax.sorting import stable_order

TIES = np.float32([[1, np.nan, 0, -0.0, 1, -np.inf, 0, -np.nan], [3, 3, -1, np.inf, 3, -1, 2, 0]])


def test_creation_and_movement():
    def program(m, x):
        lax = m.lax
        return [
            lax.full((2,), 1.5),
            lax.full(2, x[0, 0, 0], np.int8),
            lax.full_like(2.0, 3, shape=(2,)),
            lax.iota(np.float16, 3),
            lax.broadcasted_iota(np.uint8, (2, 3), 1),
            lax.broadcast(x, (2,)),
            lax.broadcast_to_rank(x, 5),
            lax.broadcast_in_dim(x[:1], (4, 5, 2, 3), (1, 3, 0)),
            lax.reshape(x, (4, 6), (2, 0, 1)),
            lax.collapse(x, 1),
            lax.transpose(x, (1, 2, 0)),
            lax.rev(x, (2, 0)),
            lax.squeeze(lax.expand_dims(x, (0, -1, 2)), (-1, 2)),
            lax.concatenate([x, x[:, :1], x[:, :0]], 1),
            *lax.split(x, (1, 3), 2),
            lax.slice(x, (0, 1, 0), (2, 3, 4), (1, 1, 3)),
            lax.slice_in_dim(x, -3, None, 2, axis=2),
            lax.index_in_dim(x, -1, 1, keepdims=False),
            lax.pad(x, 9.0, [(1, 0, 0), (0, 2, 1), (-1, -2, 2)]),
            lax.pad(x, 9.0, [(-3, 2, 0), (0, 0, 0), (2, -5, 0)]),
            lax.pad(x[:0], 9.0, [(1, 1, 3), (0, 0, 0), (0, 0, 0)]),
        ]

    check(program, sample((2, 3, 4)))
    assert lax.broadcast_shapes((2, 1), (3,), ()) == (2, 3)


def test_reductions():
    def program(m, x, n, ties):
        lax = m.lax
        return {
            "floats": [getattr(lax, f"reduce_{op}")(x, (0, 2)) for op in ("sum", "prod", "max", "min")],
            "bits": [getattr(lax, f"reduce_{op}")(n, (1,)) for op in ("and", "or", "xor")],
            "empty": lax.reduce_max(x[:0], (0,)),
            "running": [f(x, 1) for f in (lax.cumsum, lax.cumprod)],
            "reversed": [f(n, 1, reverse=True) for f in (lax.cummax, lax.cummin)],
            "positions": [f(ties, 1, np.int32) for f in (lax.argmax, lax.argmin)],
            "narrow positions": lax.argmax(n > 0, 0, np.uint8),
        }

    check(program, sample((2, 3, 4)), sample((3, 5), np.int32), TIES)


def test_contractions():
    def program(m, a, b, n):
        dot, general = m.lax.dot, m.lax.dot_general
        half = n.astype(ml_dtypes.bfloat16)
        return [
            general(a, b, (((2,), (0,)), ((0,), (2,))), "highest"),
            general(a, b, (((2, 0), (0, 2)), ((), ())), m.lax.Precision.HIGHEST),
            general(a, b, (((), ()), ((0,), (2,)))),
            general(a[..., :0], b[:0], (((2,), (0,)), ((), ()))),
            m.lax.batch_matmul(a, a.transpose(0, 2, 1), ("high", "float32")),
            dot(a[0], b[:, 0, 0], precision="highest"),
            dot(n, n),
            dot(n, n, preferred_element_type=np.int32),
            dot(n, n, preferred_element_type=np.float32),
            dot(n > 0, n > 0),
            dot(n, half),
            dot(half, half, preferred_element_type=np.float32),
            general(n, n, (((), ()), ((), ())), preferred_element_type=np.int32),
        ]

    check(program, sample((2, 3, 4)), sample((4, 5, 2)), sample((3, 3), np.int8) * 2)


def test_precision_defaults_to_the_config():
    def graph(precision):
        return str(zyxf.make_jaxpr(lambda x: lax.dot(x, x, precision=precision))(sample((2, 2))))

    with zyxf.default_matmul_precision(None):
        assert "precision=default" in graph(None)
    with zyxf.default_matmul_precision("tensorfloat32"):
        assert "precision=high)" in graph(None)
        assert "precision=highest" in graph(("default", lax.Precision.HIGHEST))


def test_sorts():
    def program(m, ties, n):
        lax = m.lax
        places = lax.broadcasted_iota(np.int32, ties.shape, 1)
        return {
            "zeros tie and NaN is last": lax.sort_key_val(ties, places),
            "first axis": lax.sort(n, 0),
            "two keys": lax.sort((n > 0, ties, places), num_keys=2),
            "half": lax.sort(ties.astype(np.float16)),
            "total order": lax.top_k(ties, 8)[1],
            "top": lax.top_k(n, 1, axis=0),
            "gradient": m.grad(lambda x: (lax.sort(x) * places).sum())(ties),
        }

    check(program, TIES, sample(TIES.shape, np.int16))


def test_descending_order_is_stable():
    order = stable_order(zyxf.device_put(TIES), -1, descending=True)
    assert order.tolist() == [[1, 7, 0, 4, 2, 3, 6, 5], [3, 0, 1, 4, 6, 7, 2, 5]]


X = np.ones((2, 3), np.float32)
BAD_CALLS = [
    (lambda: lax.add(X, 1), TypeError, r"\[add\].*float32\[2,3\], ~int32\[\].*astype"),
    (lambda: lax.mul(X, X[0]), TypeError, r"\[mul\].*one rank.*\(2, 3\) and \(3,\)"),
    (lambda: lax.sin(1), TypeError, r"\[sin\].*floating-point.*int32"),
    (lambda: lax.exp([1.0]), TypeError, r"\[exp\].*list.*zyxf.numpy.array"),
    (lambda: lax.exp(X, accuracy=1), TypeError, "accuracy must be an AccuracyMode or"),
    (lambda: lax.integer_pow(2, -1), TypeError, "no negative powers"),
    (lambda: zyxf.grad(lax.nextafter)(1.0, 2.0), NotImplementedError, "no derivative"),
    (lambda: lax.select(X > 0, 1.0, 2.0), TypeError, r"\[select\].*one shape"),
    (lambda: lax.select_n(True, X, X, X), TypeError, "bool cannot choose among 3"),
    (lambda: lax.bitcast_convert_type(X.astype(np.int8), np.int32), ValueError, "must have size 4"),
    (lambda: lax.full((2,), X), TypeError, "must be a scalar"),
    (lambda: lax.full((2.0,), 1), TypeError, "must be integers"),
    (lambda: lax.iota(bool, 2), TypeError, "integer or a float"),
    (lambda: lax.broadcast_shapes((2,), (3,)), ValueError, r"\(2,\) and \(3,\)"),
    (lambda: lax.broadcast_in_dim(X, (3, 3), (0, 1)), TypeError, r"\(2, 3\).*\(3, 3\)"),
    (lambda: lax.reshape(X, (5,)), TypeError, r"\(2, 3\).*\(5,\)"),
    (lambda: lax.squeeze(X, (0,)), ValueError, "must have size 1"),
    (lambda: lax.expand_dims(X, (3,)), ValueError, "from -3 to 2"),
    (lambda: lax.reduce_sum(X, (2,)), ValueError, r"axis 2 .*\(2, 3\).*from -2 to 1"),
    (lambda: lax.reduce_sum(X, (0, 0)), ValueError, "repeats an axis"),
    (lambda: lax.concatenate([X, X.T], 0), TypeError, r"float32\[2,3\], float32\[3,2\]"),
    (lambda: lax.slice(X, (0, 0), (2, 4)), TypeError, r"\[2, 4\].*\(2, 3\)"),
    (lambda: lax.index_in_dim(X, 2), IndexError, "out of bounds"),
    (lambda: lax.pad(X, 0.0, [(-3, 0, 0), (0, 0, 0)]), ValueError, "crops more"),
    (lambda: lax.argmax(X[:0], 0, np.int32), ValueError, "empty"),
    (lambda: lax.dot(X, X), TypeError, r"contracting.*\(2, 3\).*Transpose"),
    (lambda: lax.dot(X, X.T, precision="best"), ValueError, "highest.*'best'"),
    (lambda: lax.sort((X, X), num_keys=3), ValueError, "from 1 to 2"),
    (lambda: lax.top_k(X, 4), ValueError, r"\(2, 3\), but got 4"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("widths", [[(1, 2, 1), (0, 1, 0)], [(0, 0, 3), (-1, 2, 2)], [(-4, 1, 1), (2, 0, 0)]])
def test_the_gradient_of_a_padding_value_sums_the_padding(widths):
    x = np.zeros((3, 4), np.float32)
    is_padding = np.asarray(lax.pad(x, 1.0, widths))
    weights = np.arange(is_padding.size, dtype=np.float32).reshape(is_padding.shape)
    gradient = zyxf.grad(lambda fill: (lax.pad(x, fill, widths) * weights).sum())(1.0)
    assert gradient == (is_padding * weights).sum()


def test_a_scalar_has_no_axis_to_pad():
    assert zyxf.jit(lambda x: lax.pad(x, 7.0, []))(2.0) == 2

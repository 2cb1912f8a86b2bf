import functools

import jax
import ml_dtypes
import numpy as np
import pytest

import zyxf
from tests.support import check, sample

ACTIVATIONS = [
    "celu",
    "elu",
    "gelu",
    "hard_sigmoid",
    "hard_silu",
    "hard_tanh",
    "identity",
    "leaky_relu",
    "log_sigmoid",
    "mish",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "soft_sign",
    "softplus",
    "sparse_plus",
    "squareplus",
    "tanh",
]
# Every kink, both sides of each, and values at which exp overflows.
POINTS = np.float32([-100, -6, -3, -2.5, -1, -0.3, 0, 1e-4, 0.7, 1, 3, 4.5, 6, 7, 100])


def test_activations_and_their_slopes():
    def program(fw, x):
        functions = {name: getattr(fw.nn, name) for name in ACTIVATIONS} | {
            "exact gelu": functools.partial(fw.nn.gelu, approximate=False),
            "steep leaky_relu": functools.partial(fw.nn.leaky_relu, negative_slope=0.2),
            "scaled elu": functools.partial(fw.nn.elu, alpha=2.0),
            "scaled celu": functools.partial(fw.nn.celu, alpha=2.0),
        }
        return {name: fw.vmap(fw.value_and_grad(function))(x) for name, function in functions.items()}

    check(program, POINTS)


def test_special_values_and_second_derivatives():
    def program(fw, special, x):
        nn = fw.nn
        return {
            **{name: getattr(nn, name)(special) for name in ("relu", "relu6", "sigmoid", "softplus", "elu")},
            "relu slope": fw.vmap(fw.grad(nn.relu))(special),
            "curvature": fw.vmap(fw.grad(fw.grad(lambda x: nn.softplus(x) * nn.relu(x) + nn.gelu(x))))(x),
        }

    check(program, np.float32([np.nan, np.inf, -np.inf]), POINTS)


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast:RuntimeWarning")
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.int32, float])
def test_result_types(dtype):
    def observe(fw):
        x = fw.ShapeDtypeStruct((4,), np.float32 if dtype is float else dtype, weak_type=dtype is float)
        names = {*ACTIVATIONS, "softmax", "log_softmax", "logsumexp", "standardize"}
        names -= {"sigmoid", "silu"} if dtype is np.int32 else set()
        results = {name: fw.eval_shape(getattr(fw.nn, name), x) for name in names}
        return {name: (result.dtype, result.weak_type) for name, result in results.items()}

    assert observe(zyxf) == observe(jax)


def test_softmax_and_standardize():
    def program(fw, x, mask):
        nn = fw.nn
        functions = {
            "softmax": nn.softmax,
            "log_softmax": functools.partial(nn.log_softmax, axis=0),
            "all axes": functools.partial(nn.softmax, axis=(0, 1)),
            "masked": functools.partial(nn.softmax, where=mask),
            "masked log": functools.partial(nn.log_softmax, where=mask),
            "standardize": nn.standardize,
            "stable": functools.partial(nn.standardize, axis=0, where=mask, algorithm="stable", epsilon=0.1),
        }
        results = {}
        for name, function in functions.items():
            value, pullback = fw.vjp(function, x)
            results[name] = value, pullback(x)
        return results | {
            "large": nn.softmax(1000 * x),
            "no finite score": nn.softmax(fw.numpy.where(mask, x, -np.inf)),
            "empty": nn.softmax(x[:, :0]),
            "given statistics": nn.standardize(x, mean=1.0, variance=x * x),
            "glu": nn.glu(x),
        }

    mask = np.array([[1, 0, 1, 1, 0, 1], [0] * 6, [1] * 6], bool)
    check(program, sample((3, 6)), mask)


def test_one_hot():
    def program(fw, labels):
        return {
            "out of range": fw.nn.one_hot(labels, 4),
            "axis": fw.nn.one_hot(labels, 3, dtype=bool, axis=1),
            "list": fw.nn.one_hot([2, 0], 3, dtype="int32", axis=0),
        }

    check(program, np.int32([[0, 3, -1], [4, 2, 1]]))


def test_one_hot_does_not_wrap_narrow_labels():
    assert np.flatnonzero(zyxf.nn.one_hot(np.uint8(1), 300)).tolist() == [1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda nn: nn.relu([1.0]), TypeError, r"\[relu\].*numpy.array"),
        (lambda nn: nn.sigmoid(1), TypeError, "astype"),
        (lambda nn: nn.glu(POINTS), ValueError, "even size"),
        (lambda nn: nn.softmax(POINTS, axis=1), ValueError, r"\[softmax\] axis 1"),
        (lambda nn: nn.one_hot(1, 3, axis=2), ValueError, "axis 2"),
        (lambda nn: nn.standardize(POINTS, algorithm="other"), ValueError, "'stable'"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(zyxf.nn)

"""From one key, each layer has JAX's shapes, parameters, outputs and gradients."""

import jax
import jax.example_libraries.stax
import pytest

import zyxf
from tests.support import assert_trees_close, check, sample
from zyxf.example_libraries import stax

IMAGES = (2, 5, 4, 3)
LAYERS = {
    "dense": lambda s: s.Dense(2),
    "conv": lambda s: s.Conv(2, (3, 2), (2, 1), "SAME"),
    "general conv": lambda s: s.GeneralConv(("NCHW", "OIHW", "NHWC"), 2, (3, 2)),
    "transposed": lambda s: s.ConvTranspose(2, (3, 2), (2, 1)),
    "general transposed": lambda s: s.GeneralConvTranspose(("NCHW", "OIHW", "NCHW"), 2, (2, 2), None, "SAME"),
    "transposed in 1 axis": lambda s: s.Conv1DTranspose(2, (3,), (2,)),
    "norm": lambda s: s.BatchNorm(),
    "norm without a shift": lambda s: s.BatchNorm((0, 2), 0.1, center=False),
    "norm without a scale": lambda s: s.BatchNorm(1, scale=False),
    "max": lambda s: s.MaxPool((2, 2), (2, 1)),
    "sum": lambda s: s.SumPool((2, 3), padding="SAME", spec="NCHW"),
    "average": lambda s: s.AvgPool((3, 2), (2, 2), "SAME"),
    "dropout": lambda s: s.serial(s.Dropout(0.7), s.Dropout(0.5, "test"), s.Flatten),
    "residual": lambda s: s.serial(s.FanOut(2), s.parallel(s.Dense(3), s.Identity), s.FanInSum),
    "dependent": lambda s: s.shape_dependent(lambda shape: s.Dense(shape[1])),
    "with options": lambda s: s.elementwise(lambda x, by: x * by, by=3),
    "activations": lambda s: s.serial(
        s.FanOut(11),
        s.parallel(
            *(s.Tanh, s.Exp, s.Sigmoid, s.Softplus, s.Relu, s.LeakyRelu),
            *(s.Elu, s.Selu, s.Gelu, s.Softmax, s.LogSoftmax),
        ),
        s.FanInConcat(),
    ),
}


def run(m, name, x):
    init, apply = LAYERS[name](m.example_libraries.stax)
    shape, params = init(m.random.key(1), x.shape)
    y, back = m.vjp(lambda params, x: apply(params, x, rng=m.random.key(2)), params, x)
    assert shape == y.shape
    return params, y, back(m.numpy.cos(y))


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_layers_are_those_of_jax(name, host):
    x = sample(IMAGES[1:] if name.endswith("1 axis") else IMAGES)
    assert_trees_close(run(zyxf, name, host(x)), jax.jit(lambda x: run(jax, name, x))(x))


def test_a_compiled_network_takes_any_batch_size():
    def program(m, x):
        s = m.example_libraries.stax
        init, apply = s.serial(s.Conv(4, (2, 2)), s.Relu, s.MaxPool((2, 2)), s.Flatten, s.Dense(2))
        shape, params = init(m.random.key(0), (-1, *IMAGES[1:]))
        assert m is jax or shape == (-1, 2)
        return apply(params, x)

    check(program, sample(IMAGES))


def test_dropout_needs_a_key():
    with pytest.raises(ValueError, match="rng=key"):
        stax.Dropout(0.5)[1]((), sample(3))

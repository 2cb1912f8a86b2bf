import numpy as np

import zyxf
from tests.support import assert_close, check, sample


def test_axes():
    def program(m, x, v):
        vmap = m.vmap

        def combine(tree, scale):
            return {"sum": tree["a"] + tree["b"][0], "shared": scale, "constant": 1.0}

        axes = ({"a": 1, "b": None}, None)
        return [
            vmap(lambda row: row * v, 1, -1)(x),
            vmap(lambda a, b: a * b, [-1, 0], 1)(x, v),
            vmap(combine, axes, {"sum": 2, "shared": None, "constant": 0})({"a": x, "b": [v]}, v),
            vmap(lambda a, *, b: a.sum() + b, 2)(x, b=v),
            vmap(lambda: v, axis_size=2)(),
            vmap(vmap(lambda a, b: a - b, (None, 0)), (0, None))(v, x[0, 0]),
            vmap(vmap(m.numpy.cumsum, 1, 1), 2)(x),
            vmap(lambda a: vmap(lambda b: a * b)(v))(v),
            vmap(m.numpy.sum)(x[:0]),
        ]

    check(program, sample((2, 3, 4)), sample(4, seed=1))


def test_per_example_gradients():
    def program(m, w, x):
        def loss(w, x):
            return m.numpy.tanh(m.numpy.dot(w, x, precision="highest")).sum()

        return m.vmap(m.grad(loss), (None, 0))(w, x), m.grad(lambda w: m.vmap(loss, (None, 0))(w, x).sum())(w)

    check(program, sample((2, 3)), sample((4, 3), seed=1))


def test_python_if_on_values_that_are_not_mapped():
    def scale(x, factor):
        return x * factor if factor > 0 and zyxf.numpy.sum(factor) < 3 else x

    x = sample(3)
    assert_close(zyxf.vmap(scale, (0, None))(x, zyxf.numpy.float32(2)), 2 * x)
    assert_close(zyxf.grad(lambda factor: zyxf.vmap(scale, (0, None))(x, factor).sum())(2.0), x.sum())


def test_an_unmapped_argument_may_be_any_object():
    mapped = zyxf.vmap(lambda x, name: (getattr(np, name)(2.0) * x, name), (0, None), (0, None))
    values, name = mapped(np.float32([1, 2]), "square")
    assert (values.tolist(), name) == ([4, 8], "square")


def test_sum_match_sums_a_result_that_is_not_stacked(host):
    pair = zyxf.vmap(lambda x: (x, 1.0), out_axes=None, sum_match=True)(np.arange(4.0))
    assert pair == (6, 1)

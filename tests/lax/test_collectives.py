import numpy as np
import pytest

import zyxf
from tests.support import assert_close, check, check_unjitted, sample
from zyxf import lax

X = sample((3, 2, 4))


def test_collectives_over_one_and_two_axes():
    def program(m, x):
        def collectives(x, shared, name):
            return {
                "sum": m.lax.psum({"x": x, "shared": shared, "bool": x > 0, "one": 1}, name),
                "mean": m.lax.pmean((x, shared), name),
                "extremes": (m.lax.pmax((x, x > 0), name), m.lax.pmin(x, name)),
                "index": m.lax.axis_index(name) + m.lax.axis_size(name),
            }

        def lane(x, shared):
            ways = [(0, False), (1, False), (0, True)]
            gathered = [m.lax.all_gather(x, name, axis=a, tiled=t) for name in "ij" for a, t in ways]
            return gathered, [collectives(x, shared, name) for name in ("i", "j", ("i", "j"))]

        return m.vmap(m.vmap(lane, (0, None), axis_name="j"), (0, None), axis_name="i")(x, x[0, 0])

    check_unjitted(program, X)


def test_psum_scatter_is_a_slice_of_psum_under_every_transform(host):
    def by_slicing(x, name, *, scatter_dimension, tiled):
        run = x.shape[scatter_dimension] // lax.axis_size(name)
        own = lax.dynamic_slice_in_dim(lax.psum(x, name), lax.axis_index(name) * run, run, scatter_dimension)
        return own if tiled else own.squeeze(scatter_dimension)

    def results(scatter, x):
        def scattered(x):
            ways = [
                ("i", 0, False),
                ("i", 2, True),
                ("j", 1, True),
                (("i", "j"), 2, False),
                (("j", "i"), 2, False),
            ]
            return [scatter(x, name, scatter_dimension=d, tiled=t) for name, d, t in ways]

        def loss(x):
            return sum((part**2).mean() for part in scattered(x) + zyxf.vmap(scattered)(x + x[:, :1, None]))

        def mapped(f):
            return zyxf.vmap(zyxf.vmap(f, axis_name="j"), axis_name="i")

        return (
            *mapped(scattered)(x),
            mapped(zyxf.grad(loss))(x),
            zyxf.grad(lambda x: mapped(loss)(x).sum())(x),
        )

    x = host(sample((3, 2, 3, 4, 6)))
    for actual, expected in zip(results(lax.psum_scatter, x), results(by_slicing, x), strict=True):
        assert_close(actual, expected)


@pytest.mark.slow
def test_collectives_through_transforms_and_loops():
    def program(m, x):
        def total(x):
            return m.lax.psum(m.numpy.sin(x), "i") * x

        functions = {
            "jit": m.jit(total),
            "checkpoint": m.checkpoint(total),
            "vmap": m.vmap(total),
            "gather": lambda x: (m.lax.all_gather(x * x, "i") * m.numpy.arange(3.0)[:, None, None]).sum(0),
            "scan": lambda x: m.lax.scan(lambda c, row: (total(c) + row, c), x[0], x)[1] + x,
            "cond": lambda x: m.lax.cond(m.lax.psum(x.sum(), "i") < 99, total, lambda x: x, x),
        }

        def loss(x):
            return m.numpy.stack([f(x) for f in functions.values()]).mean()

        def loop(x):
            return m.lax.while_loop(lambda c: m.lax.pmax(c.max(), "i") < 9, lambda c: c + 2, x)

        def mapped(f):
            return m.vmap(f, axis_name="i")

        outside = m.grad(lambda x: mapped(loss)(x).sum())(x)
        return mapped(m.value_and_grad(loss))(x), outside, mapped(loop)(x)

    check(program, X)


def test_a_jitted_function_follows_the_axis_that_it_is_called_under():
    size, total = zyxf.jit(lambda x: x * lax.psum(1, "i")), zyxf.jit(lambda x: lax.psum(x, "i"))
    for count in (2, 3):
        ones = np.ones(count, np.float32)
        sizes, totals = zyxf.vmap(lambda x: (size(x), total(x)), out_axes=(0, None), axis_name="i")(ones)
        assert_close(sizes, ones * count)
        assert totals == count
    with pytest.raises(NameError, match="unbound axis name: i"):
        size(np.float32(1))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: lax.psum(x, "j"), NameError, "unbound axis name: j"),
        (lambda x: lax.psum(x, ("i", "i")), ValueError, "named twice"),
        (lambda x: lax.psum(x, "i", axis_index_groups=[[0]]), NotImplementedError, "axis_index_groups"),
        (lambda x: lax.all_gather(x, "i", tiled=True), ValueError, "out of range"),
        (lambda x: lax.psum_scatter(x, "i"), ValueError, "scatter_dimension 0 is out of range"),
        (lambda x: lax.psum_scatter(x[None], "i", tiled=True), ValueError, "must be a multiple of 3"),
        (zyxf.grad(lambda x: lax.pmax(x, "i")), NotImplementedError, "has no derivative"),
    ],
)
def test_bad_collectives(function, error, message):
    with pytest.raises(error, match=message):
        zyxf.vmap(function, axis_name="i")(X[:, 0, 0])

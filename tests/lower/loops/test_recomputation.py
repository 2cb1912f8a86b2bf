"""A loop and its recomputation must round alike, or an adaptive solver's gradient follows other steps."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import H100
from tests.lower.harness import check_kernels, graph_of
from tests.support import sample
from zyxf import lax
from zyxf.graph.array_ops import MATMUL
from zyxf.graph.nodes import all_nodes
from zyxf.lower.loops.recomputation import with_repeated_products_exact


def until_small(x, w):
    return lax.while_loop(lambda x: abs(x).max() > 0.01, lambda x: jnp.tanh(x @ w), x)


def while_large(x, w):
    return lax.fori_loop(0, 9, lambda _, x: lax.cond(abs(x).max() > 0.01, lambda: x @ w, lambda: x), x)


def counted(x, w):
    return lax.fori_loop(0, 9, lambda _, x: jnp.tanh(x @ w), x)


def twice(loop):
    return lambda x, w: (loop(x, w), loop(2 * x, w))


@pytest.mark.parametrize(
    ("function", "width", "is_exact"),
    [
        (twice(until_small), 64, True),
        (twice(while_large), 64, True),
        (until_small, 64, False),
        (twice(counted), 64, False),
        (twice(until_small), 4096, False),
    ],
)
def test_which_products_are_exact(function, width, is_exact):
    square = zyxf.ShapeDtypeStruct((width, width), np.float32)
    graph = with_repeated_products_exact(graph_of(function, square, square), H100)
    precisions = {MATMUL.params(node)["precision"] for node in all_nodes(graph) if node.primitive is MATMUL}
    assert precisions and (precisions == {"highest"}) == is_exact


@pytest.mark.slow
def test_both_loops_keep_float32s_digits():
    check_kernels(twice(until_small), sample((32, 64)), sample((64, 64), seed=1) / 64, tolerance=1e-5)

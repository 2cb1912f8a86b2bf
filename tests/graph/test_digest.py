import dataclasses

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.lower.harness import graph_of
from zyxf import lax
from zyxf.graph import dims, dtypes
from zyxf.graph.digest import Describer, Indescribable, graph_digest
from zyxf.graph.primitives import Literal
from zyxf.graph.types import ArrayType

X = np.ones((4, 4), np.float32)


def scanned(step, **options):
    return lambda x, y: lax.scan(lambda carry, row: (step(carry, row), None), x[0], y, **options)[0]


FUNCTIONS = [
    lambda x, y: x - y,
    lambda x, y: y - x,
    lambda x, y: x - x,
    lambda x, y: x + y,
    lambda x, y: x + 0.0,
    lambda x, y: x + -0.0,
    lambda x, y: x + np.nextafter(np.float32(0), np.float32(1)),
    lambda x, y: (x, y),
    lambda x, y: (y, x),
    lambda x, y: x.sum(0),
    lambda x, y: x.sum(1),
    lambda x, y: x.max(1),
    lambda x, y: x.astype(np.float16),
    lambda x, y: x.astype(jnp.bfloat16),
    lambda x, y: jnp.matmul(x, y, precision="default"),
    lambda x, y: jnp.matmul(x, y, precision="highest"),
    scanned(lambda carry, row: carry * 2 + row),
    scanned(lambda carry, row: carry * 3 + row),
    scanned(lambda carry, row: carry * 3 + row, reverse=True),
    lambda x, y: zyxf.checkpoint(jnp.sin)(x),
    lambda x, y: zyxf.checkpoint(jnp.cos)(x),
    lambda x, y: zyxf.nn.relu(x),
]


def test_digests_are_equal_just_for_the_same_function():
    first, second = ([graph_digest(zyxf.jit(f).trace(X, X).closed.graph) for f in FUNCTIONS] for _ in "12")
    assert first == second
    assert len(set(first)) == len(FUNCTIONS)


def test_items_that_compare_or_print_alike_are_told_apart():
    nans = [Literal(np.uint32(bits).tobytes(), dtypes.FLOAT32) for bits in (0x7FC00000, 0x7FC00001)]
    items = [
        *(1, True, 1.0, "1", b"1", (1,), (True,), (1.0,), np.int32(1), np.uint32(1), 0.0, -0.0, None, "None"),
        *(((1, 2), 3), (1, (2, 3)), ("a", "b"), ("a', 'b",), *nans),
        *(dims.named("n", 16), dims.named("n", 4096), dims.Quotient(1, 2), dims.Maximum(1, 2)),
        *(dtypes.KEY, dtypes.FLOAT0, *dtypes.NUMERIC, "float32"),
        *(ArrayType((), dtypes.FLOAT32, weak) for weak in (False, True)),
    ]
    assert len({Describer().describe(item) for item in items}) == len(items)


@dataclasses.dataclass(frozen=True)
class Foreign:
    number: int


@pytest.mark.parametrize("item", [print, lambda: 0, object(), Foreign(1), {1}, X, np.dtype("V2"), (1, [2])])
def test_an_unknown_kind_of_parameter_is_refused(item):
    with pytest.raises(Indescribable):
        Describer().describe(item)


def test_a_graph_that_calls_python_has_no_digest():
    with pytest.raises(Indescribable):
        graph_digest(graph_of(lambda x: zyxf.pure_callback(np.sin, x, x), X))

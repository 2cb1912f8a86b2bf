import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import check, sample
from zyxf.core.tracing import trace_body
from zyxf.graph import dtypes
from zyxf.graph.types import ArrayType

PRODUCTS = [
    ("matmul", (5,), (5,)),
    ("matmul", (2, 3, 5), (5,)),
    ("matmul", (3,), (2, 3, 5)),
    ("matmul", (2, 3, 5), (5, 7)),
    ("matmul", (7, 3), (2, 3, 5)),
    ("matmul", (2, 1, 3, 5), (4, 5, 2)),
    ("matmul", (1, 3, 1), (1, 1, 2)),
    ("matmul", (3, 0), (0, 2)),
    ("matmul", (0, 3, 5), (1, 5, 2)),
    ("dot", (), (3,)),
    ("dot", (2, 3, 5), (4, 5, 2)),
    ("inner", (2, 3, 5), (4, 5)),
    ("vdot", (3, 5), (5, 3)),
    ("vecdot", (2, 1, 5), (3, 5)),
    ("outer", (2, 2), (3,)),
    ("tensordot", (2, 3, 5), (3, 5, 7)),
]
EINSUMS = [
    ("ba", (3, 5)),
    ("ii", (3, 3)),
    ("iji->ij", (3, 2, 3)),
    ("iii->i", (2, 2, 2)),
    ("...i->i", (2, 3, 5)),
    (",i->i", (), (3,)),
    ("i , j -> j", (3,), (5,)),
    ("ij,ij->j", (3, 5), (1, 5)),
    ("a...,...->...", (2, 3, 5), (5,)),
    ("...ij,kj", (2, 3, 5), (7, 5)),
    ("bqhd,bkhd->bhqk", (2, 3, 2, 5), (2, 7, 2, 5)),
    ("ij,ij,ij->j", (3, 5), (1, 5), (3, 5)),
    ("ij,kj,kl,l->i", (3, 5), (2, 5), (2, 7), (7,)),
]


def operands(table):
    return [[sample(shape, seed=seed) for seed, shape in enumerate(shapes)] for _, *shapes in table]


@pytest.fixture(autouse=True)
def full_precision():
    with zyxf.default_matmul_precision("highest"):
        yield


def test_products():
    def program(m, arrays):
        return {str(case): getattr(m.numpy, case[0])(*pair) for case, pair in zip(PRODUCTS, arrays)}

    check(program, operands(PRODUCTS))


def test_einsum():
    def program(m, arrays):
        return {case[0]: m.numpy.einsum(case[0], *terms) for case, terms in zip(EINSUMS, arrays)}

    check(program, operands(EINSUMS))


def test_options_and_dtypes():
    def program(m, x, n):
        jnp, half, weak = m.numpy, x.astype("bfloat16"), m.numpy.full(3, 2.0)
        return {
            "tensordot": [jnp.tensordot(x, x, axes) for axes in (0, (1, 1), ([1, 0], [-1, 0]))],
            "paths": [jnp.einsum("ij,kj,kl", x, x, x, optimize=path) for path in (False, [(1, 2), (0, 1)])],
            "label lists": (jnp.einsum(x, [0, 1], x[0], [1]), jnp.einsum(x, [..., 1], [1, ...])),
            "mixed": (
                n @ x.T,
                n @ n.T,
                (n > 0) @ (n > 0).T,
                jnp.einsum("ij->", n),
                jnp.einsum("ij->j", n > 0),
            ),
            "weak": (weak @ weak, jnp.einsum("i->", weak), jnp.dot(2, half)),
            "int32": jnp.matmul(n * 14, n.T * 14, preferred_element_type="int32"),
            "float32": jnp.einsum("ij,kj", half, half, preferred_element_type="float32", precision="highest"),
            "gradient": m.grad(lambda x: jnp.einsum("ij,kj,kk->", x, x, x[:, :3]))(x),
        }

    check(program, sample((3, 5)), sample((3, 5), np.int8))


@pytest.mark.parametrize(
    ("function", "shapes", "results"),
    [
        (jnp.matmul, [(8, 3, 5), (5, 7)], [(24, 7)]),
        (jnp.matmul, [(8, 3, 5), (1, 5, 7)], [(24, 7)]),
        (lambda *xs: jnp.einsum("ij,jk,kl", *xs), [(64, 64), (64, 64), (64, 2)], [(64, 2), (64, 2)]),
    ],
    ids=["a shared matrix", "a broadcast batch", "the cheaper order"],
)
def test_matmuls_do_no_needless_work(function, shapes, results):
    types = [ArrayType(shape, dtypes.FLOAT32) for shape in shapes]
    nodes = trace_body(lambda *xs: [function(*xs)], types, "product").graph.nodes
    assert [node.results[0].type.shape for node in nodes if node.primitive.name == "matmul"] == results

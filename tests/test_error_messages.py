"""A newcomer's mistakes: each message gives the advice that mends it, and none that would not."""

import math
import re

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import grad, jit, lax, nn, optim, random, tree, vmap

pytestmark = pytest.mark.usefixtures("host")
X, TABLE = np.arange(3, dtype=np.float32), np.arange(5.0)
BRANCHING = "lax.cond|static_argnums|in_axes"


def message_of(mistake):
    with pytest.raises((TypeError, ValueError, IndexError)) as caught:
        mistake()
    # A quoted line of this file would match the pattern that is written on it.
    return str(caught.value).partition("\n")[0]


# The mistake, what its message says, and what it must not say.
MISTAKES = [
    (lambda: jit(lambda x: np.exp(x))(X), r"jnp\.exp\(x\)", BRANCHING + "|table"),
    (lambda: vmap(lambda x: np.exp(x))(X), r"jnp\.exp\(x\)", BRANCHING),
    (lambda: jit(lambda x: np.linalg.norm(x))(X), r"test_error_messages\.py.*zyxf\.numpy", BRANCHING),
    (lambda: jit(lambda i: TABLE[i])(1), r"jnp\.asarray\(table\)", BRANCHING),
    (lambda: jit(lambda x: TABLE[:3][x > 0])(X), r"jnp\.where\(mask, table, 0\)", BRANCHING + "|asarray"),
    (lambda: jit(lambda x: x.item())(1.0), "Return the array", BRANCHING),
    (lambda: jit(lambda x: x.tolist())(X), "Return the array", BRANCHING),
    (lambda: jit(lambda x: f"{x:.3f}")(1.0), r"debug\.print", BRANCHING),
    (lambda: jit(lambda x: math.exp(x))(1.0), "in place of math", BRANCHING),
    (lambda: jit(lambda x: x[x > 0])(X), r"jnp\.where\(mask", BRANCHING),
    (lambda: jit(lambda x: max(x, 0))(1.0), r"jnp\.maximum", "Return"),
    (lambda: jit(lambda n: range(n))(1), "fori_loop.*static_argnums", "lax.cond"),
    (lambda: jit(lambda n: jnp.zeros(n))(1), "static_argnums", "lax.cond|fori_loop"),
    (lambda: jit(lambda n: jnp.arange(n))(1), "static_argnums", r"item\(\)|Return"),
    (lambda: jit(lambda x: jnp.nonzero(x))(X), "Give `size`", r"int\(\)|astype|lax.cond"),
    (lambda: lax.fori_loop(0, 2, lambda i, c: [1, 2][i], 0), r"jnp\.asarray\(items\)", "static_argnums"),
    (lambda: lax.scan(lambda c, x: (c if x else x, x), 0.0, X), r"lax\.cond", "static_argnums"),
    (lambda: f"{jnp.ones(3):.3f}", r"one number.*\(3,\)", "ndarray"),
    (lambda: jnp.concatenate(X, X), r"concatenate\(\[a, b\]\)", r"any\(\)"),
    (lambda: jnp.stack(X, X), r"stack\(\[a, b\]\)", r"int\(\)"),
    (lambda: jnp.zeros(2, 3), r"zeros\(\(2, 3\)\)", "interpret"),
    (lambda: jnp.zeros((2, None)), "Expected an integer", r"int\(\)"),
    (lambda: jnp.zeros(4 / 2), "//", "tuple"),
    (lambda: jnp.ones(3).view(3, 1), "reshape", "class"),
    (lambda: jnp.ones(3).at.__setitem__(0, 1), r"x\.at\[index\]\.set", "IndexHelper"),
    (lambda: random.randint(random.key(0), 0, 9, (3,)), "shape comes before", "Convert"),
    (lambda: grad(jnp.sin(1.0)), r"Pass `f`", "ConcreteArray"),
    (lambda: grad(lambda x: None)(1.0), "lack a `return`", "Reduce"),
    (lambda: grad(lambda x: (x, x))(1.0), "has_aux", "Reduce"),
    (lambda: grad(lambda x: (x > 0).sum())(X), "no derivative", "Reduce"),
    (lambda: grad(lambda x: x)(x=1.0), "by keyword", "Reduce"),
    (lambda: zyxf.io.save({"x": X}, "x.npz"), "path first", "PathLike"),
    (lambda: optim.adam({"x": X}), r"optimizer\.init\(params\)", "operand"),
    (lambda: tree.map(X, abs), "function first", "callable"),
    (lambda: tree.map(max, {"a": [1, 2]}, {"a": (1, 2)}), r"at \['a'\].*list of 2.*tuple of 2", "is_leaf"),
    (lambda: tree.map(max, [1, [2]], [[1], 2]), r"at \[1\].*list of 1 in the first and a leaf", "is_leaf"),
    (lambda: tree.map(max, [1, None], [1, 2]), r"at \[1\].*None.*is_leaf", "keys"),
    (
        lambda: tree.map(max, {"a": [1, {"b": 2, "z": 0}]}, {"a": [1, {"c": 2, "z": 0}]}),
        r"at \['a'\]\[1\], the keys \['b'\] are only in the first and the keys \['c'\]",
        "'z'",
    ),
    (lambda: vmap(abs, ({"a": 0},))({"b": X}), r"in_axes.*at \[0\], the keys \['a'\]", "PyTreeDef"),
]


@pytest.mark.parametrize(("mistake", "right", "wrong"), MISTAKES)
def test_advice(mistake, right, wrong):
    message = message_of(mistake)
    assert re.search(right, message) and not re.search(wrong, message), message


def test_the_line_that_needs_contents_is_quoted():
    with pytest.raises(zyxf.errors.TracerArrayConversionError, match=r"\n    return np\.tanh\(x\)$"):

        @jit
        def squash(x):
            return np.tanh(x)

        squash(X)


def test_a_value_can_be_formatted_under_grad(capsys):
    assert grad(lambda x: print(f"{x:.2f}") or x * x)(1.5) == 3
    assert capsys.readouterr().out == "1.50\n"


def test_a_wrong_weight_is_blamed_and_not_the_input():
    key = random.key(0)
    linear, bare = nn.Linear(3, 2, key=key), nn.Linear(3, 2, False, key=key)
    single, cell = nn.Linear(3, 1, key=key), nn.GRUCell(3, 2, key=key)
    conv, attention = nn.Conv(1, 3, 4, 1, key=key), nn.MultiHeadAttention(1, 3, head_size=2, key=key)
    turned = bare.replace(weight=bare.weight.T)
    for mistake, expected in [
        (lambda: linear.replace(weight=linear.weight.T)(X), r"weight must .* has \(3, 2\).*transposed"),
        (lambda: linear.replace(weight=linear.weight.T)(X[:2]), "weight must .*transposed"),
        (lambda: linear.replace(weight=X)(X), r"weight must have shape \(outputs, inputs\), but has \(3,\)"),
        (lambda: turned(X), "weight is transposed"),
        (lambda: single.replace(weight=single.weight.T)(X), "weight is transposed"),
        (lambda: attention.replace(key_proj=turned)(X[None]), "weight is transposed"),
        (lambda: conv.replace(weight=conv.weight.T)(X[None]), r"weight must have shape \(out_channels"),
        (lambda: cell.replace(weight_ih=cell.weight_ih.T)(X, X[:2]), r"weight_ih must .* \(3, 6\)"),
        (lambda: nn.LayerNorm(3).replace(weight=X[:2])(X), r"weight or bias has shape \(2,\)"),
        (lambda: linear(X[:2]), r"\] The input must have shape \(\.\.\., 3\)"),
    ]:
        assert re.search(expected, message_of(mistake))
    assert linear.replace(weight=jnp.ones((4, 3)), bias=jnp.ones(4))(X).tolist() == [4] * 4


@pytest.mark.parametrize(
    "optimizer",
    [
        optim.sgd(0.1),
        optim.adamw(0.1),
        optim.rmsprop(0.1),
        optim.scale_by_adam(),
        optim.clip(1.0),
        optim.trace(0.9),
        optim.scale_by_schedule(abs),
        optim.masked(optim.adam(0.1), True),
        optim.selective_transform(optim.adam(0.1), freeze_mask=False),
    ],
)
def test_swapped_arguments_of_an_optimiser(optimizer):
    params = {"w": X, "b": X}
    state = optimizer.init(params)
    assert "gradients and the state are swapped" in message_of(lambda: optimizer.update(state, params))
    assert "parameters and the state are swapped" in message_of(
        lambda: optimizer.update(params, params, state)
    )
    pair = optimizer.update(params, state, params)
    assert "Unpack the pair" in message_of(lambda: optim.apply_updates(params, pair))

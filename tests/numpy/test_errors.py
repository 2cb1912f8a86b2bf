import re

import jax
import pytest

import zyxf
from tests.support import JAX_IS_REFERENCE

# Each call gets the framework and an array of shape (2, 3). The text is part of zyxf's message.
MISUSES = [
    (lambda m, x: m.numpy.sum([1, 2]), "[sum] Expected an array or a number, but got list"),
    (lambda m, x: x + x.T, "(2, 3) and (3, 2) do not broadcast"),
    (lambda m, x: x + x[:, 0], "[add] Shapes (2, 3) and (2,)"),
    (lambda m, x: x == [1], "cannot be combined with a list"),
    (lambda m, x: (x > 0) - (x > 0), "bool"),
    (lambda m, x: x & x, "float32"),
    (lambda m, x: x.astype(int) + 2**31, "does not fit in int32"),
    (lambda m, x: x.astype(int) ** -1, "negative"),
    (lambda m, x: x.__setitem__(0, 1), "x.at[index].set(y)"),
    (lambda m, x: list(x[0, 0]), "rank 0"),
    (lambda m, x: x.sum(2), "axis 2 is out of bounds for shape (2, 3)"),
    (lambda m, x: x.sum((0, 0)), "repeats an axis"),
    (lambda m, x: x.sum(out=x), "`out` is not supported"),
    (lambda m, x: x.sum(where=x), "`where` must be bool"),
    (lambda m, x: m.numpy.sum(x, initial=x), "`initial` must be a scalar"),
    (lambda m, x: x.max(where=x > 0), "Give `initial` too"),
    (lambda m, x: x[:0].max(), "have no elements"),
    (lambda m, x: x[:0].argmax(), "has no elements"),
    (lambda m, x: x.var(ddof=1, correction=1), "Give only one"),
    (lambda m, x: x.sort(kind="stable"), "not supported"),
    (lambda m, x: m.numpy.searchsorted(x[0], 1, "up"), "side must be"),
    (lambda m, x: m.jit(m.numpy.nonzero)(x), "Give `size`"),
    (lambda m, x: m.numpy.where(x, x.T, 0), "[where] Shapes"),
    (lambda m, x: m.numpy.array([1, None]), "None is not a number"),
    (lambda m, x: m.numpy.array("one"), "Expected numbers"),
    (lambda m, x: m.numpy.array([-1], "uint8"), "out of bounds for uint8"),
    (lambda m, x: m.numpy.zeros(-1), "cannot be negative"),
    (lambda m, x: m.numpy.zeros(2.0), "[zeros] Expected an integer"),
    (lambda m, x: m.jit(m.numpy.arange)(3), "static_argnums"),
    (lambda m, x: m.numpy.arange(0, 3, 0), "step cannot be 0"),
    (lambda m, x: m.numpy.meshgrid(x), "Expected vectors"),
    (lambda m, x: x.reshape(4, -1), "cannot become shape (4, -1)"),
    (lambda m, x: x.reshape(-1, -1), "at most once"),
    (lambda m, x: x.squeeze(0), "Only axes of size 1"),
    (lambda m, x: x.swapaxes(0, 2), "[swapaxes] axis 2"),
    (lambda m, x: x.transpose(0, 0), "each axis once"),
    (lambda m, x: m.numpy.expand_dims(x, 3), "from -3 to 2"),
    (lambda m, x: m.numpy.concatenate([]), "at least one array"),
    (lambda m, x: m.numpy.concatenate([x, x.T]), "equal apart from axis 0"),
    (lambda m, x: m.numpy.stack([x, x.T]), "(2, 3) and (3, 2)"),
    (lambda m, x: m.numpy.split(x, 2, 1), "Use array_split"),
    (lambda m, x: m.numpy.split(x, [5]), "at most 2"),
    (lambda m, x: m.jit(m.numpy.repeat)(x, 2), "Give total_repeat_length"),
    (lambda m, x: m.numpy.pad(x, -1), "cannot be negative"),
    (lambda m, x: m.numpy.pad(x, (1, 2, 3)), "a pair for each of 2 axes"),
    (lambda m, x: m.numpy.pad(x, {1: 2}), "[pad] Expected an integer"),
    (lambda m, x: m.numpy.pad(x, 1, "mirror"), "mode must be one of"),
    (lambda m, x: m.numpy.pad(x, 1, "edge", constant_values=1), "does not take"),
    (lambda m, x: x @ x, "[matmul] Axes [1] of shape (2, 3) and [0] of shape (2, 3)"),
    (lambda m, x: x @ 2, "[matmul] Expected rank 1 or more"),
    (lambda m, x: m.numpy.einsum("ij,jk", x, x), "Label 'j' has sizes 3 and 2"),
    (lambda m, x: m.numpy.einsum("i", x), "must label each axis"),
    (lambda m, x: m.numpy.einsum("ij->k", x), "output label 'k'"),
    (lambda m, x: m.numpy.einsum("ij,jk", x), "subscripts for 2 operands"),
]


@pytest.mark.parametrize(("misuse", "message"), MISUSES, ids=[message for _, message in MISUSES])
def test_misuse_raises_what_jax_raises(misuse, message):
    with pytest.raises(Exception, match=re.escape(message)) as ours:
        misuse(zyxf, zyxf.numpy.ones((2, 3)))
    if message == "at most 2" and not JAX_IS_REFERENCE:
        return  # A later JAX lets an array be split beyond its end.
    with pytest.raises(getattr(jax.errors, ours.typename, ours.type)):
        misuse(jax, jax.numpy.ones((2, 3)))

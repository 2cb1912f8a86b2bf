"""Collectives that move values between the members of an axis."""

import numpy as np
import pytest

import zyxf

jax = pytest.importorskip("jax")
X = np.arange(3 * 6 * 3, dtype=np.float32).reshape(3, 6, 3)


@pytest.mark.parametrize(
    "call",
    [
        "lax.ppermute(x, 'i', [(0, 1), (1, 2), (2, 0)])",
        "lax.pshuffle(x, 'i', [2, 0, 1])",
        "lax.pswapaxes(x, 'i', 1)",
        "lax.all_to_all(x, 'i', 1, 0)",
        "lax.all_to_all(x, 'i', 0, 1, tiled=True)",
        "lax.all_to_all(x, 'i', 0, 0, tiled=True)",
    ],
)
def test_value_and_gradient(call, host):
    def run(lib):
        moved, pull_back = lib.vjp(lib.vmap(lambda x: eval(call, {"lax": lib.lax, "x": x}), axis_name="i"), X)
        return moved, *pull_back(np.arange(X.size, dtype=X.dtype).reshape(moved.shape))

    for ours, theirs in zip(run(zyxf), run(jax), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


def test_a_member_that_gets_nothing_gets_zeros(host):
    def shift(perm):
        return zyxf.vmap(lambda x: zyxf.lax.ppermute(x, "i", perm), axis_name="i")(np.array([5, 6, 7]))

    assert shift([(0, 1), (1, 2)]).tolist() == [0, 5, 6]
    for perm in ([(0, 1), (2, 1)], [(0, 3)]):
        with pytest.raises(ValueError, match="unique and below 3"):
            shift(perm)

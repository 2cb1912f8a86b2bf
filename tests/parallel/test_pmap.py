"""`pmap` over one device."""

import numpy as np
import pytest

import zyxf

jax = pytest.importorskip("jax")
X = np.arange(6, dtype=np.float32).reshape(1, 2, 3)


@pytest.mark.parametrize(
    "expression",
    [
        "pmap(lambda x: lax.pmean(x, 'i') + lax.axis_index('i') + lax.psum(1, 'i'), 'i')(X)",
        "pmap(lambda x, y: x @ y, in_axes=(0, None), out_axes=1)(X, X[0].T)",
        "pmap(lambda n, x: x[: len(n)], static_broadcasted_argnums=0)('a', X)",
        "pmap(lambda x, *, y: lax.all_gather(x + y, 'i'), axis_name='i', devices=lib.devices()[:1])(X, y=X)",
        "pmap(lambda x: lax.psum(x, 'i'), 'i', out_axes=None)(X)",
        "lib.grad(lambda x: pmap(lambda x: lax.psum(x * x, 'i'), 'i')(x).sum())(X)",
    ],
)
def test_as_jax(expression, host):
    ours, theirs = (eval(expression, {"lib": m, "pmap": m.pmap, "lax": m.lax, "X": X}) for m in (zyxf, jax))
    np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


def test_more_positions_than_devices(host):
    with pytest.raises(ValueError, match="axis of size 100, but has"):
        zyxf.pmap(abs)(np.ones(100))


def test_stacking_for_pmap():
    host = zyxf.devices("numpy")[0]
    tree = zyxf.device_put_replicated({"w": X[0], "n": 3}, [host])
    assert tree["n"].tolist() == [3] and tree["w"].tolist() == X.tolist() and tree["w"].devices() == {host}
    assert zyxf.device_put_sharded([X[0]], [host]).tolist() == X.tolist()
    with pytest.raises(ValueError, match="one pytree for each"):
        zyxf.device_put_sharded([X, X], [host])

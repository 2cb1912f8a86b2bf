"""An un-jitted op gives the same on its hundredth call as on its first."""

import warnings

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import sample
from zyxf.core import shortcuts

CALLS = shortcuts.CALLS_BEFORE_TRACING + 2
OPS = {
    "operators": lambda x, i: [x + x[0], 2 - x, x * 1.5, x / 3, x > 0, x**2, x % 2, x // 2, -x, abs(x)],
    "like numbers": lambda x, i: [i * 1, i * 1.0, i * True, x * 0.0, x * -0.0, x * float("nan")],
    "functions": lambda x, i: [jnp.sin(x), jnp.where(x > 0, x, 0), x.clip(0, 1), x.round(), x.astype("int8")],
    "reductions": lambda x, i: [
        x.sum(),
        x.max(0),
        x.mean(axis=1),
        x.sum(axis=0),
        x.std(),
        x.cumsum(1),
        x.any(),
    ],
    "searching": lambda x, i: [x.argmax(1), x.sort(), x.argsort()],
    "products": lambda x, i: [x @ x.T, x[0].dot(x[1]), jnp.outer(x[0], x[1])],
    "indices": lambda x, i: [x[1], x[True], x[1:3], x[1, 3], x[::-1, None], x[i], x[..., i], x.take(i)],
    "known contents": lambda x, i: [
        x[x > 0],
        x[: i[0]],
        x ** abs(i[0]),
        x.reshape(4 + 0 * i[0], -1),
        x.sum(i[0] % 2),
    ],
    "updates": lambda x, i: [x.at[1].set(0), x.at[i].add(x[0]), x.at[i].set(1, mode="clip")],
    "shapes": lambda x, i: [x.reshape(-1), x.T, jnp.stack([x, x], 1), jnp.concatenate((x, x)), jnp.ones(3)],
}


@pytest.fixture(autouse=True)
def on_a_cpu_with_nothing_remembered(monkeypatch):
    monkeypatch.setattr(shortcuts, "_known", {})
    with zyxf.config.override("device", "numpy"):
        yield


def results(ops, dtype, seed):
    arrays = ops(jnp.asarray(sample((4, 5), dtype, seed)), jnp.asarray(sample((3,), np.int32, seed)))
    return [(array._type, array.committed, array.tobytes()) for array in arrays]


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16.dtype, np.int16])
@pytest.mark.parametrize("name", OPS)
def test_shortcuts_give_the_same_bits(name, dtype, monkeypatch):
    quick = [results(OPS[name], dtype, seed) for seed in range(CALLS)]
    assert any(type(known) is shortcuts._Shortcut for known in shortcuts._known.values())
    monkeypatch.setattr(shortcuts, "_describe", lambda *arguments: False)
    assert quick == [results(OPS[name], dtype, seed) for seed in range(CALLS)]


def test_shortcuts_follow_options_placement_deletion_and_transforms():
    x, host = jnp.arange(3), zyxf.devices("numpy")[0]
    for _ in range(CALLS):
        assert x.sum().dtype == np.int32 and x.sum().committed is None
        assert zyxf.device_put(x, host).sum().committed is host
        assert jnp.sin(jnp.float32(0)) == 0 and zyxf.grad(jnp.sin)(jnp.float32(0)) == 1
        with zyxf.enable_x64():
            assert x.sum().dtype == np.int64
    x.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        x.sum()


def test_an_op_that_warns_does_so_once_at_every_call():
    x = jnp.arange(3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(CALLS):
            x.astype(np.float64), x.at[0].set(0.5)
    assert [warning.filename for warning in caught] == [__file__] * 2 * CALLS

"""The blocks that change promotion, placement and tracing, and what arrays say of where they lie."""

import gc
import itertools
import weakref

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf.sharding import SingleDeviceSharding


def test_strict_promotion_allows_what_jax_allows():
    def outcome(m, pair):
        try:
            with m.numpy_dtype_promotion("strict"):
                return m.dtypes.result_type(*pair, return_weak_type_flag=True)
        except m.dtypes.TypePromotionError:
            return None

    values = [np.True_, np.int32(1), np.uint8(1), np.float32(1), np.float16(1), np.complex64(1), 1, 1.0, 1j]
    for pair in itertools.combinations(values, 2):
        assert outcome(zyxf, pair) == outcome(jax, pair), pair
    assert [zyxf.lax.dtype(x) for x in values] == [jax.lax.dtype(x) for x in values]


@pytest.mark.parametrize(
    ("block", "mode", "other"),
    [
        (zyxf.numpy_dtype_promotion, "strict", np.ones((2, 3), np.int32)),
        (zyxf.numpy_rank_promotion, "raise", np.ones(3, np.float32)),
    ],
)
def test_promotion_is_checked_even_in_calls_that_were_cached(block, mode, other):
    x, y = jnp.ones((2, 3)), jnp.asarray(other)
    for function in (jnp.add, zyxf.jit(jnp.add).eval_shape):
        for _ in range(20):
            function(x, y)
        with block(mode):
            assert function(x, 1).shape == (2, 3)
            with pytest.raises(ValueError, match=block.__name__):
                function(x, y)
    with pytest.raises(ValueError, match="expected one of"), block("never"):
        pass


def test_rank_promotion_warns_each_time():
    with zyxf.numpy_rank_promotion("warn"):
        for _ in range(20):
            with pytest.warns(UserWarning, match="differ in rank"):
                jnp.ones((2, 3)) ** jnp.arange(3)


def test_compile_time_evaluation():
    @zyxf.named_scope("outer")
    def function(x):
        with zyxf.ensure_compile_time_eval():
            table = jnp.arange(3.0) * 2
            traced = zyxf.jit(jnp.multiply)(x, table)
        assert not isinstance(table, zyxf.core.Tracer) and isinstance(traced, zyxf.core.Tracer)
        return traced.sum()

    assert zyxf.jit(zyxf.value_and_grad(zyxf.named_call(function, name="inner")))(2.0) == (12, 6)


def test_closure_convert_hoists_what_is_differentiated():
    def function(a):
        constant = jnp.arange(3.0)
        converted, hoisted = zyxf.closure_convert(lambda x: (a * x * constant).sum(), 1.0)
        assert len(hoisted) == 1
        with pytest.raises(TypeError, match="1 hoisted arrays"):
            converted(2.0)
        return converted(2.0, hoisted[0] * 5)

    assert zyxf.grad(function)(1.0) == 30


def test_default_device_and_shardings():
    usual, host = zyxf.devices()[0], zyxf.devices("numpy")[0]
    with zyxf.default_device(host):
        assert zyxf.jit(jnp.sin)(1.0).devices() == {host}
        with zyxf.default_device(None):
            assert zyxf.devices()[0] is usual
    x = zyxf.device_put(np.ones((2, 3)), SingleDeviceSharding(host))
    assert x.sharding == SingleDeviceSharding(host) and x.sharding.device_set == {host}

    def noise(x):
        assert not hasattr(x, "sharding") and zyxf.typeof(x).sharding.spec == zyxf.P(None, None)
        return zyxf.random.normal(zyxf.random.key(0), x.shape, out_sharding=zyxf.typeof(x).sharding)

    assert zyxf.eval_shape(noise, x).shape == (2, 3)
    with pytest.raises(ValueError, match="not found in mesh"):
        zyxf.NamedSharding(zyxf.typeof(x).sharding.mesh, zyxf.P("data"))
    with pytest.raises(TypeError, match="default_device takes"):
        zyxf.default_device(0)


def test_a_finished_trace_frees_what_it_captured_at_once(host):
    x = jnp.ones(3)
    gone = weakref.ref(x)
    gc.disable()
    try:
        zyxf.eval_shape(lambda x=x: zyxf.nn.relu(x + 1))
        del x
        assert gone() is None
    finally:
        gc.enable()

"""What JAX's libraries expect of the transforms, beyond their results."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import lax
from zyxf.transforms.effects.host_calls import HostCall

X = np.float32([1, -2, 3])


def test_a_mapped_cond_does_not_map_what_every_branch_passes_through():
    def f(x, state):
        return lax.cond(x > 0, lambda x, s: (x, s), lambda x, s: (-x, s), x, state)

    sizes, state = zyxf.vmap(f, (0, None), (0, None))(X, 7.0)
    assert (sizes.tolist(), state.tolist()) == ([1, 2, 3], 7)


def test_jit_gives_float0_as_numpy_does():
    f = zyxf.jit(zyxf.grad(lambda n: 1.0 * n, allow_int=True))
    for _ in "12":
        assert type(f(jnp.int32(1))) is np.ndarray
    assert zyxf.eval_shape(f, 1).dtype == zyxf.float0


def test_eval_shape_lets_a_function_return_a_shape():
    struct = zyxf.ShapeDtypeStruct((2, 5), jnp.int8)
    assert zyxf.eval_shape(lambda x: (struct, x), X) == (struct, zyxf.ShapeDtypeStruct((3,), X.dtype))


@pytest.mark.parametrize("transform", [zyxf.vmap, zyxf.grad, zyxf.jacfwd, zyxf.checkpoint])
def test_a_transform_keeps_attributes_and_takes_any_name(transform):
    class Module:
        __name__ = None

        def __init__(self):
            self.width = 4

        def __call__(self, x):
            return x.sum()

    transformed = transform(Module())
    assert transformed.width == 4 and np.isfinite(transformed(X)).all()


def test_under_the_alias_a_callbacks_error_is_quoted(monkeypatch):
    f = zyxf.jit(lambda x: zyxf.pure_callback(lambda x: {}["absent"], x, x))
    with pytest.raises(KeyError):
        f(X)
    monkeypatch.setattr(HostCall, "quotes_errors", True)
    with pytest.raises(zyxf.errors.JaxRuntimeError, match="KeyError: 'absent'") as raised:
        f(X)
    assert isinstance(raised.value.__cause__, KeyError)


def test_a_donated_arrays_address_goes_to_the_result():
    x, other = (zyxf.jit(lambda x: x + 1)(zyxf.numpy.arange(1000.0)) for _ in range(2))
    if not x.device.shares_host_memory and x.device.backend != "cuda":
        with pytest.raises(BufferError, match="no address"):
            x.unsafe_buffer_pointer()
        return
    address = x.unsafe_buffer_pointer()
    assert other.unsafe_buffer_pointer() != address
    is_reused = zyxf.jit(lambda x: x + 1, donate_argnums=0)(x).unsafe_buffer_pointer() == address
    assert is_reused or zyxf.devices()[0].backend == "numpy"


def test_xlas_compiler_options_are_refused():
    lowered = zyxf.jit(lambda x: x + 1).lower(1)
    assert lowered.compile(compiler_options=None)(1) == 2
    with pytest.raises(zyxf.errors.JaxRuntimeError, match="no xla_flag"):
        lowered.compile(compiler_options={"xla_flag": 1})

"""Arrays on several devices."""

import copy
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.parallel.meshes import mesh_of
from zyxf import NamedSharding, P

X = np.arange(72, dtype=np.float32).reshape(6, 12)
SPECS = [P(), P("a"), P(None, "b"), P("a", "b"), P("b", "a"), P(("a", "b")), P(None, ("b", "a"))]


def assert_lies(array, sharding, whole=X):
    assert array.sharding == sharding and array.devices() == sharding.device_set
    indices = sharding.devices_indices_map(whole.shape)
    assert [(shard.device, shard.index) for shard in array.addressable_shards] == list(indices.items())
    for shard in array.addressable_shards:
        assert shard.data.devices() == {shard.device} and shard.data.tolist() == whole[shard.index].tolist()
    assert array.tolist() == whole.tolist()


@pytest.fixture
def on(devices):
    return lambda *spec, **sets: NamedSharding(mesh_of(devices, a=2, b=3), P(*spec, **sets))


def test_from_any_sharding_to_any_other(on):
    for before, after in itertools.product(SPECS, SPECS):
        assert_lies(zyxf.device_put(zyxf.device_put(X, on(*before)), on(*after)), on(*after))


def test_between_meshes_and_devices(on, devices):
    x = zyxf.device_put(X, on("a", "b"))
    for mesh in (mesh_of(devices, c=6), mesh_of(devices, c=3, d=2), mesh_of(devices[::-1], c=2)):
        assert_lies(zyxf.device_put(x, NamedSharding(mesh, P("c"))), NamedSharding(mesh, P("c")))
    assert zyxf.device_put(x, devices[7]).devices() == {devices[7]}
    assert (x + zyxf.device_put(X, NamedSharding(mesh_of(devices, c=6), P("c")))).tolist() == (2 * X).tolist()
    assert_lies(copy.deepcopy(x), on("a", "b"))
    assert x.block_until_ready().is_ready()
    assert pickle.loads(pickle.dumps(x)).tolist() == X.tolist()


def test_operations_pass_shardings_on(on):
    x = zyxf.device_put(X, on("a", "b"))
    assert_lies(-x.T, on("b", "a"), -X.T)
    assert_lies(x.sum(1), on("a"), X.sum(1))
    assert_lies(x.reshape(-1), on(("a", "b")), X.reshape(-1))
    assert_lies(jnp.zeros_like(x), on("a", "b"), 0 * X)
    assert_lies(jnp.arange(6.0, out_sharding=on("b")), on("b"), X[0, :6])
    assert_lies(
        zyxf.jit(jnp.negative, in_shardings=on("b"), out_shardings=on(None, "a"))(X), on(None, "a"), -X
    )
    assert [shard.replica_id for shard in x.sum(1).addressable_shards] == [0, 1, 2, 0, 1, 2]


def test_an_optimisers_state_lies_as_the_parameters_do(on):
    state = zyxf.optim.adam(0.1).init(zyxf.device_put(X, on("b", "a")))
    assert [x.sharding for x in zyxf.tree.leaves(state) if x.ndim] == [on("b", "a")] * 2


def test_from_parts(on):
    sharding, asked = on("b"), []
    assert_lies(zyxf.make_array_from_callback(X.shape, sharding, lambda i: asked.append(i) or X[i]), sharding)
    assert len(asked) == 3
    parts = [
        zyxf.device_put(X[index], device) for device, index in sharding.devices_indices_map(X.shape).items()
    ]
    assert_lies(zyxf.make_array_from_single_device_arrays(X.shape, sharding, parts[::-1]), sharding)
    assert_lies(zyxf.make_array_from_process_local_data(sharding, X), sharding)


def test_an_unreduced_array_is_the_sum_of_its_parts(on):
    x = zyxf.device_put(X, on("a", unreduced={"b"}))
    assert x.tolist() == X.tolist() and (x + 1).tolist() == (X + 1).tolist()
    assert [bool(shard.data.any()) for shard in x.addressable_shards] == [True, False, False] * 2


def test_donation_spares_other_arrays(real_devices):
    rows = NamedSharding(mesh_of(real_devices, a=2), P("a"))
    step = zyxf.jit(lambda x: x + 1, donate_argnums=0)
    first = step(zyxf.device_put(X, rows))
    other = zyxf.device_put(first, rows)
    assert step(first).tolist() == (X + 2).tolist() and other.tolist() == (X + 1).tolist()
    with pytest.raises(RuntimeError, match="donated"):
        first + 1


def test_a_compiled_function_keeps_its_shardings(on):
    described = zyxf.ShapeDtypeStruct(X.shape, X.dtype, sharding=on("a", "b"))
    compiled = zyxf.jit(lambda x: x.sum(0)).lower(described).compile()
    assert (compiled.input_shardings[0][0], compiled.output_shardings) == (on("a", "b"), on("b"))
    assert_lies(compiled(zyxf.device_put(X, on("a", "b"))), on("b"), X.sum(0))
    with pytest.raises(ValueError, match="was compiled for"):
        compiled(zyxf.device_put(X, on("b")))


def test_a_checkpoint_loads_on_one_device_or_another_mesh(on, tmp_path):
    zyxf.io.save(tmp_path / "x.safetensors", {"x": zyxf.device_put(X, on("a", "b"))})
    assert zyxf.io.load(tmp_path / "x.safetensors")["x"].tolist() == X.tolist()
    for model in (zyxf.ShapeDtypeStruct(X.shape, X.dtype, sharding=on("b")), zyxf.device_put(0 * X, on("b"))):
        assert_lies(zyxf.io.load(tmp_path / "x.safetensors", like={"x": model})["x"], on("b"))


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("zyxf.device_put(X[:5], on('a'))", ValueError, r"should be divisible by \(2, 1\)"),
        ("zyxf.jit(lambda x: x[:5], out_shardings=on('a'))(x)", ValueError, "should be divisible"),
        (
            "x + zyxf.device_put(X, NamedSharding(mesh_of(devices[::-1], a=6), P()))",
            ValueError,
            "incompatible dev",
        ),
        ("x + zyxf.device_put(X, devices[1])", ValueError, "another was put on numpy:101"),
        (
            "x + zyxf.device_put(X, NamedSharding(mesh_of(devices, a=3, b=2), P()))",
            NotImplementedError,
            "cut across",
        ),
        ("zyxf.sharding.Mesh(devices[:1] * 2, 'a')", ValueError, "a device twice"),
        ("zyxf.jit(abs, out_shardings=on(unreduced={'a'}))(x)", NotImplementedError, "only device_put"),
        ("zyxf.jit(abs, device=devices[0])(x)", ValueError, "is to run on numpy:0"),
        ("zyxf.jit(abs, autotune=True)(x)", NotImplementedError, "cannot be tuned"),
        ("zyxf.jit(abs).lower(x).compile().save('unused')", NotImplementedError, "cannot be saved"),
        ("zyxf.jit(abs).lower(X).compile()(x)", ValueError, "compiled for one device"),
        ("np.from_dlpack(x)", BufferError, "several devices"),
        ("zyxf.debug_nans(True)(zyxf.jit(lambda x: x / x))(x)", FloatingPointError, r"invalid value \(nan\)"),
    ],
)
def test_mistake(expression, error, message, on, devices):
    with pytest.raises(error, match=message):
        eval(expression, {**globals(), "on": on, "devices": devices, "x": zyxf.device_put(X, on("a"))})


def test_the_picture_has_a_box_for_each_part(devices, capsys):
    zyxf.debug.visualize_sharding((4, 6), NamedSharding(mesh_of(devices, a=2, b=2), P(None, "b")))
    row = capsys.readouterr().out.splitlines()[1]
    assert " ".join(row.split()) == "| numpy:0, numpy:102: (4, 3) | numpy:101, numpy:103: (4, 3) |"


@pytest.mark.slow
def test_xla_flags_add_devices_under_the_alias():
    code = """if True:
        import os, zyxf.compat
        zyxf.compat.install()
        import jax
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
        with jax.default_device("numpy"):
            print(jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(jax.numpy.arange(jax.device_count())))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[3 3 3]\n"

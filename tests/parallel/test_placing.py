"""A program for a mesh gives JAX's values and shardings on one device."""

import copy
import importlib

import numpy as np
import pytest

import zyxf
import zyxf.extend.core

jax = pytest.importorskip("jax")
X = np.arange(6, dtype=np.float32).reshape(2, 3)
HOST = zyxf.devices("numpy")[0]

# Under a mesh of automatic axes, "a" and "b". `on(...)` is a NamedSharding over it.
AUTO = [
    "lib.device_put(X, on('a'))",
    "lib.device_put(lib.device_put(X, P(None, 'b')))",
    "lib.device_put([X, {'k': X}], [on('a'), on('b')])",
    "jnp.zeros((2, 3), device=on('b', None))",
    "jnp.ones(3)",
    "lax.full((2,), 1.0, sharding=on('a')), lax.full_like(X, 2, sharding=on('b'))",
    "lax.with_sharding_constraint(X, lib.NamedSharding(s.get_abstract_mesh(), P('a')))",
    "lax.with_sharding_constraint({'w': X}, P('a', 'b'))",
    "lib.jit(lambda x: (x + 1, 2 * x), out_shardings=(P('a'), on('b')))(X)",
    "lib.jit(lambda n, x: x * n, static_argnums=0, in_shardings=(P('a'),), out_shardings=P('a'))(2, X)",
    "lib.jit(lambda x: x, out_shardings=on('b')).lower(X).compile()(X)",
    "lib.jit(lambda x: x, out_shardings=on('b')).lower(X).compile().output_shardings.spec",
    "lib.jit(lambda x: x, in_shardings=on('b')).lower(X).compile().input_shardings[0][0].spec",
    "lib.jit(lambda x: x, out_shardings=on('b')).eval_shape(X).sharding.spec",
    "lib.jit(lambda x: x.T, out_shardings=on('b')).lower(X).out_info.shape",
    "lib.eval_shape(lambda x: lax.with_sharding_constraint(x, P('a')), X).sharding",
    "lib.grad(lambda x: lib.jit(jnp.square, out_shardings=P('a'))(x).sum())(X).tolist()",
    "lib.vmap(lambda x: lax.with_sharding_constraint(x, P('b')), spmd_axis_name='a')(X).tolist()",
    "lib.shard_map(lambda x: lax.psum(x, 'a') + lax.axis_index('b'), in_specs=P('a'), out_specs=P('b'))(X)",
    "lib.shard_map(lambda x: lax.pcast(x, 'a', to='varying'), in_specs=P(), out_specs=P('a'))(X)",
    "lib.shard_map(in_specs=(), out_specs=P())(lambda: jnp.array(len(s.get_abstract_mesh().manual_axes)))()",
    "lib.jit(lib.grad(lib.shard_map(lambda x: lax.pmean((x * x).sum(), ('a', 'b')), "
    "in_specs=P('a', 'b'), out_specs=P())))(X).tolist()",
    "lib.make_array_from_callback(X.shape, on('a'), lambda index: X[index])",
    "lib.make_array_from_single_device_arrays(X.shape, on('a'), [lib.device_put(X, lib.devices()[0])])",
    "lib.make_array_from_process_local_data(on('a'), {'x': X})",
    "[(p.index, p.replica_id, p.data.tolist()) for p in lib.device_put(X, on('a')).addressable_shards]",
    "lib.device_put(X, lib.device_put(X, on('a')).format)",
    "lib.ShapeDtypeStruct.like(lib.device_put(X, on('a'))).update(dtype='int8').sharding.spec",
    "lib.typeof(lib.device_put(X, on('a'))).sharding.spec",
    "[r := [], lib.debug.inspect_array_sharding(lib.device_put(X, on('a')), callback=r.append)][0][0].spec",
    "utils.create_device_mesh((1, 1), lib.devices()[:1]).shape",
]
EXPLICIT = [
    "jnp.ones((2, 3))",
    "lib.reshard(X, P('a'))",
    "lib.jit(lambda x: s.reshard(x + 1, P(None, 'b')))(X)",
    "lib.typeof(lib.device_put(X, P('a'))).sharding.spec",
    "lib.eval_shape(lambda x: lib.reshard(x, P('a')), X).sharding.spec",
    "s.auto_axes(lambda x: x * len(s.get_abstract_mesh().auto_axes), out_sharding=P('a'))(jnp.ones((2, 3)))",
    "s.explicit_axes(lambda x: x, in_sharding=P('b'))(jnp.ones((2, 3)))",
    "lib.shard_map(lambda x: x, out_specs=P('a'))(lib.reshard(X, P('a'))).tolist()",
    "jnp.dot(X, X.T, out_sharding=P('a')).tolist()",
]
MISTAKES = [
    ("lib.device_put(X, on(None, None, 'a'))", ValueError),
    ("lib.jit(lambda x: x, in_shardings=on('a'))(x=X)", ValueError),
    ("lib.jit(lambda x: x, in_shardings=(on('a'), on('a')))(X)", ValueError),
    ("lib.shard_map(jnp.sum, in_specs=P(), out_specs=P('a'))(X)", ValueError),
    ("lib.shard_map(jnp.sum, in_specs=P('c'), out_specs=P())(X)", ValueError),
    ("lib.shard_map(jnp.sum, out_specs=P())(X)", TypeError),
    ("lib.make_array_from_callback((4,), on(), lambda index: X)", ValueError),
    ("utils.create_device_mesh((64, 64))", ValueError),
    ("utils.create_hybrid_device_mesh((1,), (2,))", ValueError),
]


def evaluate(lib, expression, kind="Auto"):
    mesh = lib.make_mesh((1, 1), ("a", "b"), (lib.sharding.AxisType[kind],) * 2)
    names = {"lib": lib, "jnp": lib.numpy, "lax": lib.lax, "s": lib.sharding, "P": lib.P, "X": X}
    names["on"] = lambda *spec: lib.NamedSharding(mesh, lib.P(*spec))
    names["utils"] = importlib.import_module(f"{lib.__name__}.experimental.mesh_utils")
    with lib.set_mesh(mesh):
        result = eval(expression, names)
        return lib.tree.map(
            lambda x: (x.tolist(), str(x.sharding)) if isinstance(x, lib.Array) else repr(x), result
        )


@pytest.mark.parametrize(
    ("kind", "expression"), [*(("Auto", e) for e in AUTO), *(("Explicit", e) for e in EXPLICIT)]
)
def test_as_jax(kind, expression, host):
    assert evaluate(zyxf, expression, kind) == evaluate(jax, expression, kind)


@pytest.mark.parametrize(("expression", "error"), MISTAKES)
def test_mistake(expression, error, host):
    for lib in (jax, zyxf):
        with pytest.raises(error):
            evaluate(lib, expression)


def test_a_deep_copy_keeps_the_device():
    for sharding in (zyxf.numpy.ones(2).sharding, zyxf.NamedSharding(zyxf.make_mesh((1,), ("a",)), zyxf.P())):
        assert copy.deepcopy(sharding) == sharding


def test_a_spec_needs_a_mesh():
    with pytest.raises(RuntimeError, match="needs a mesh"):
        zyxf.lax.with_sharding_constraint(X, zyxf.P("a"))


def test_shardings_add_no_node_and_leave_the_argument_alone(host):
    rows = zyxf.NamedSharding(zyxf.make_mesh((1,), ("a",)), zyxf.P("a"))
    same, x = zyxf.jit(lambda x: x, in_shardings=rows, out_shardings=rows), zyxf.numpy.array(X)
    assert not same.trace(x).closed.graph.nodes
    assert same(x).sharding == zyxf.device_put(x, rows).sharding == rows
    assert zyxf.jit(lambda: same(x))().sharding == rows
    assert x.sharding == zyxf.sharding.SingleDeviceSharding(HOST) and not x.committed


def test_a_sharded_result_can_be_donated():
    rows = zyxf.NamedSharding(zyxf.make_mesh((1,), ("a",)), zyxf.P("a"))
    step = zyxf.jit(lambda x: x + 1, out_shardings=rows, donate_argnums=0)
    first = step(zyxf.numpy.array(X))
    assert not first._buffer.shared
    assert step(first).tolist() == (X + 2).tolist() and first.is_deleted()


def test_the_picture_names_the_device(host, capsys):
    zyxf.debug.visualize_array_sharding(zyxf.numpy.array(X))
    zyxf.debug.visualize_sharding((4,), zyxf.sharding.SingleDeviceSharding(HOST))
    assert capsys.readouterr().out.splitlines()[1::3] == ["| numpy:0: (2, 3) |", "| numpy:0: (4,) |"]


def test_shard_map_rebuilds_containers_within_its_trace(host):
    @zyxf.tree_util.register_pytree_node_class
    class Box:
        def __init__(self):
            self.made_in = zyxf.extend.core.get_opaque_trace_state()

        def tree_flatten(self):
            return (), None

        tree_unflatten = classmethod(lambda cls, data, children: cls())

    @zyxf.shard_map(mesh=zyxf.make_mesh((1,), ("a",)), in_specs=zyxf.P(), out_specs=zyxf.P())
    def is_made_here(box):
        return box.made_in == Box().made_in

    assert is_made_here(Box())

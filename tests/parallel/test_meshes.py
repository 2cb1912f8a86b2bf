"""Meshes, partition specs and shardings describe layouts as JAX's do."""

import pytest

import zyxf

jax = pytest.importorskip("jax")

FACTS = [
    "lib.devices()[0].default_memory().kind, lib.devices()[0].addressable_memories()[0].kind",
    "str(mesh), repr(mesh), mesh.shape, mesh.size, mesh.empty, mesh.shape_tuple, mesh.device_ids.shape",
    "mesh == lib.make_mesh((1, 1), ('a', 'b')), mesh == auto, len({mesh, auto, mesh.update()})",
    "mesh.explicit_axes, auto.auto_axes, auto.are_all_axes_auto, auto.are_all_axes_explicit",
    "str(s.get_mesh()), s.get_abstract_mesh().empty, s.get_abstract_mesh().are_all_axes_auto",
    "wide.shape, wide.size, wide.update_axis_types({'a': s.AxisType.Manual}).manual_axes",
    "s.AbstractDevice('a', 1, 'cpu').device_kind, mesh.abstract_mesh.axis_names",
    "repr(P('a')), repr(P(('a',), ['b', 'c'], ())), repr(P(P.UNCONSTRAINED, None)), repr(P())",
    "P('a') == P('a', None), P(('a',)) == P('a'), repr(P('a') + ('b',)), repr((None,) + P('a')), P('a')[:1]",
    "P('a', None).index(None), P(None, None).count(None), repr(P('a').update(partitions=('b', None)))",
    "repr(s.NamedSharding(auto, P('a'))), repr(s.NamedSharding(mesh, P('a')).update(spec=P(None, 'b')))",
    "s.NamedSharding(wide, P(('a', 'b'))).shard_shape((16, 3)), s.NamedSharding(wide, P()).num_devices",
    "s.NamedSharding(wide, P('a')).is_fully_replicated, s.NamedSharding(mesh, P('a')).is_fully_replicated",
    "list(s.NamedSharding(mesh, P('a')).devices_indices_map((4, 3)).values())",
    "s.NamedSharding(mesh, P('a')).is_equivalent_to(s.SingleDeviceSharding(lib.devices()[0]), 2)",
]
MISTAKES = [
    "lib.make_mesh((1000, 2), ('a', 'b'))",
    "s.Mesh(mesh.devices, ('a',))",
    "s.NamedSharding(mesh, P('c'))",
    "s.NamedSharding(wide, P('a')).shard_shape((3,))",
    "s.NamedSharding(mesh, P()).with_memory_kind('tape')",
    "lib.set_mesh(wide)",
]


def evaluate(lib, expression):
    s, mesh = lib.sharding, lib.make_mesh((1, 1), ("a", "b"))
    auto, wide = s.Mesh(mesh.devices, ("a", "b")), s.AbstractMesh((2, 4), ("a", "b"))
    return eval(expression, {"lib": lib, "s": s, "P": lib.P, "mesh": mesh, "auto": auto, "wide": wide})


@pytest.mark.parametrize("expression", FACTS)
def test_fact(expression):
    assert evaluate(zyxf, expression) == evaluate(jax, expression)


@pytest.mark.parametrize("expression", MISTAKES)
def test_mistake(expression):
    for lib in (jax, zyxf):
        with pytest.raises(ValueError):
            evaluate(lib, expression)


@pytest.mark.parametrize("lib", [jax, zyxf])
def test_a_trace_depends_on_the_current_mesh(lib, host):
    s = lib.sharding
    count_axes = lib.jit(lambda x: x + len(s.get_abstract_mesh().axis_names))
    x, mesh = lib.numpy.zeros(()), lib.make_mesh((1, 1), ("a", "b"))
    assert count_axes(x) == 0
    with lib.set_mesh(mesh):
        assert count_axes(x) == 2 and s.get_mesh() == mesh
        with s.use_abstract_mesh(s.AbstractMesh((1,), ("c",))):
            assert s.get_abstract_mesh().axis_names == ("c",)
    assert count_axes(x) == 0 and s.get_mesh().empty


def test_eval_shape_keeps_a_jitted_functions_shardings():
    mesh = zyxf.make_mesh((1,), ("d",), axis_types=(zyxf.sharding.AxisType.Auto,))
    sharding = zyxf.NamedSharding(mesh, zyxf.P("d"))
    assert zyxf.eval_shape(zyxf.jit(lambda: zyxf.numpy.ones(2), out_shardings=sharding)).sharding == sharding


def test_a_device_has_one_kind_of_memory():
    device = zyxf.devices()[0]
    assert device.memory("device") == device.default_memory()
    with pytest.raises(ValueError, match="no 'pinned_host' memory"):
        device.memory("pinned_host")

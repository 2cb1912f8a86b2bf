"""`export`, against JAX's. Its bytes are a saved program's, which have their own tests."""

import collections

import jax
import numpy as np
import pytest

import zyxf
from tests.marks import needs_kernels
from tests.support import assert_close, sample
from zyxf import export

W = sample((3, 2))


def exported_by(m):
    def layer(inputs, power, *, bias):
        return {"y": m.numpy.tanh(inputs["x"] @ W + bias) ** power, "rest": inputs["x"][1:]}

    scope = m.export.SymbolicScope(["b >= 1"])
    inputs = m.export.symbolic_args_specs({"x": sample((4, 3))}, "b, _", scope=scope)
    return m.export.export(m.jit(layer, static_argnums=1))(inputs, 2, bias=W[0])


def test_an_exported_function_is_described_and_called_as_in_jax(host):
    ours, theirs = exported_by(zyxf), exported_by(jax)
    assert isinstance(ours, export.Exported) and export.is_symbolic_dim(ours.in_avals[0].shape[0])
    assert ours.platforms == (export.default_export_platform(),) == theirs.platforms
    for name in ("fun_name", "nr_devices", "in_avals", "out_avals"):
        assert str(getattr(ours, name)).replace(" ", "") == str(getattr(theirs, name)).replace(" ", "")

    def results(m, exported, x):
        def call(x):
            return exported.call({"x": x}, bias=W[0])

        return call(x), call(x[:1]), m.jit(call)(x), m.grad(lambda x: call(x)["y"].sum())(x)

    x = sample((5, 3))
    zyxf.tree.map(assert_close, results(zyxf, ours, x), jax.device_get(results(jax, theirs, x)))
    assert zyxf.vmap(lambda x: ours.call({"x": x}, bias=W[0]))(x[None])["y"].shape == (1, 5, 2)


@needs_kernels
def test_bytes_run_at_any_size():
    exported, x = exported_by(zyxf), sample((7, 3))
    again = export.deserialize(export.deserialize(exported.serialize()).serialize())
    assert (again.in_avals, again.out_avals) == (exported.in_avals, exported.out_avals)
    zyxf.tree.map(
        assert_close, again.call({"x": x}, bias=W[0]), {"y": np.tanh(x @ W + W[0]) ** 2, "rest": x[1:]}
    )


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda e: e.call({"x": W}, bias=W[0]), ValueError, "was exported for"),
        (lambda e: e.call({"x": W.T}, 2, bias=W[0]), ValueError, "was exported for"),
        (lambda e: e.call({"x": W.T > 0}, bias=W[0]), ValueError, "but got .*bool"),
        (lambda e: e.serialize(1), NotImplementedError, "no derivative"),
        (lambda e: export.export(abs), ValueError, "result of jit"),
        (lambda e: export.export(zyxf.jit(abs), platforms=["tpu"]), NotImplementedError, "tpu"),
        (lambda e: export.deserialize(b"stablehlo"), ValueError, "Cannot load"),
        (
            lambda e: export.symbolic_shape("b", constraints=["b >= 2"], scope=export.SymbolicScope()),
            ValueError,
            "scope",
        ),
    ],
)
def test_mistake(use, error, message, host):
    with pytest.raises(error, match=message):
        use(exported_by(zyxf))


@needs_kernels
def test_registered_classes_come_back_as_themselves():
    Pair = zyxf.export.register_namedtuple_serialization(
        collections.namedtuple("Pair", "a b"), serialized_name="pair"
    )

    class Box:
        def __init__(self, label, contents):
            self.label, self.contents = label, contents

    zyxf.tree_util.register_pytree_node(
        Box, lambda box: ([box.contents], box.label), lambda label, xs: Box(label, *xs)
    )
    codec = {"serialize_auxdata": str.encode, "deserialize_auxdata": bytes.decode}
    zyxf.export.register_pytree_node_serialization(Box, serialized_name="box", **codec)
    exported = zyxf.export.export(zyxf.jit(lambda box: Pair(Box("new", box.contents + 1), box)))(
        Box("old", 1.0)
    )
    result = zyxf.export.deserialize(exported.serialize()).call(Box("old", 2.0))
    assert type(result) is Pair and [(box.label, box.contents) for box in result] == [("new", 3), ("old", 2)]
    with pytest.raises(ValueError, match="Duplicate"):
        zyxf.export.register_pytree_node_serialization(Box, serialized_name="other", **codec)


@pytest.mark.parametrize(
    ("constraints", "function"),
    [
        (["a >= b", "b >= 3"], lambda x: x[: x.shape[1], :3]),
        (["b >= 2", "2*b + 1 <= a"], lambda x: x[: 2 * x.shape[1] + 1, 1]),
        (["a == b + 2"], lambda x: x[2:] @ x[:-2] + x[1:-1].T),
        (["mod(a, 3) == 0", "a >= 4"], lambda x: x[:4]),
        (["a >= 3", "mod(a, 3) == 1"], lambda x: x[:3]),
        (["mod(b, 2) == 0"], lambda x: x[0].reshape(2, x.shape[1] // 2)),
    ],
)
def test_constraints_decide_shapes_and_are_checked_as_in_jax(constraints, function, host):
    ours, theirs = (
        m.export.export(m.jit(function))(
            m.ShapeDtypeStruct(m.export.symbolic_shape("a, b", constraints=constraints), np.float32)
        )
        for m in (zyxf, jax)
    )
    for shape in np.ndindex(8, 5):
        x, sizes = sample(shape), dict(zip("ab", shape), mod=np.mod)
        if all(shape) and all(eval(text, sizes) for text in constraints):
            assert_close(ours.call(x), function(x))
            valid = x
        else:
            with pytest.raises(ValueError, match="was exported for"):
                ours.call(x)
    assert_close(ours.call(valid), np.asarray(theirs.call(valid)))


@needs_kernels
def test_bytes_keep_their_constraints():
    shape = export.symbolic_shape("a, b", constraints=["a >= b", "mod(b, 2) == 0"])
    exported = export.export(zyxf.jit(lambda x: x[: x.shape[1]] + 1))(
        zyxf.ShapeDtypeStruct(shape, np.float32)
    )
    again, x = export.deserialize(exported.serialize()), sample((5, 4))
    assert_close(again.call(x), x[:4] + 1)
    with pytest.raises(TypeError, match="shape"):
        again.call(x[:3])


@pytest.mark.parametrize(
    "constraints", ["a >= 2", ["a > b"], ["a >="], ["a >= b", "b >= a + 1"], ["a % 2 == 2"]]
)
def test_a_bad_constraint_is_refused(constraints):
    with pytest.raises(ValueError, match="constraint"):
        export.SymbolicScope(constraints)

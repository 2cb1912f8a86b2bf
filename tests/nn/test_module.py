"""Modules as dataclasses, as pytrees, and as arguments of transforms."""

import copy
import dataclasses
import functools
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import lax, nn, optim, tree
from zyxf.tree_util import keystr

pytestmark = pytest.mark.usefixtures("host")


class Scale(nn.Module):
    weight: zyxf.Array
    activation: Callable = nn.relu
    power: int = 1
    name: str = nn.field(static=True, default="scale")

    def __call__(self, x):
        return self.activation(self.weight * x) ** self.power

    def total(self, x):
        return self(x).sum()


class Stack(nn.Module):
    layers: list
    depth: int
    notes: list = nn.field(default_factory=list, repr=False)

    def __init__(self, depth):
        self.layers = [
            part for n in range(depth) for part in (Scale(jnp.full(2, n + 2.0)), jnp.negative, abs)
        ]
        self.depth = depth

    def __call__(self, x):
        return functools.reduce(lambda x, layer: layer(x), self.layers, x)


class Box(nn.Module):
    content: Any


def paths(module):
    return [keystr(path) for path, _ in tree.leaves_with_path(module)]


def test_only_arrays_are_leaves():
    assert type(Scale) is type and dataclasses.is_dataclass(Scale)
    assert paths(Stack(2)) == [".layers[0].weight", ".layers[3].weight"]
    assert paths(Box({"a": np.ones(2), "b": [1, "two", 3.0]})) == [".content['a']"]
    for constant in (True, 2, 0.5, np.int64(3), "same", (3, 3), [1, 2], {"a": abs}, jnp.float32, np.float32):
        leaves, structure = tree.flatten(Box(constant))
        assert leaves == [] and structure.unflatten([]).content == constant
        assert hash(structure) == hash(tree.structure(Box(constant)))


def test_a_field_can_make_a_number_a_leaf():
    class Learned(nn.Module):
        rate: float = nn.field(static=False, default=3.0)

    assert zyxf.grad(lambda module: module.rate**2)(Learned()).rate == 6


def test_transforms_take_modules_and_their_methods():
    model, x = Stack(2), jnp.ones(2)
    assert zyxf.jit(lambda model: model(x))(model).tolist() == zyxf.jit(model)(x).tolist() == [6, 6]
    gradients = zyxf.grad(lambda model: model(x).sum())(model)
    assert [leaf.tolist() for leaf in tree.leaves(gradients)] == [[3, 3], [2, 2]]
    assert gradients.layers[1] is jnp.negative
    assert zyxf.vmap(model)(jnp.ones((1, 2))).tolist() == [[6, 6]]
    total = model.layers[0].total
    assert zyxf.jit(total)(x) == 4 and zyxf.vmap(total)(jnp.ones((2, 2))).tolist() == [4, 4]
    assert zyxf.eval_shape(lambda: Stack(1)).layers[0].weight.shape == (2,)
    stacked = zyxf.vmap(Scale)(jnp.array([2.0, 5.0]))
    assert lax.scan(lambda x, layer: (layer(x), None), jnp.float32(1), stacked)[0] == 10


def test_jit_traces_once_for_each_constant():
    seen = []
    traced = zyxf.jit(lambda box: seen.append(box.content))
    for content in (1, 1, 1.0, True, 2, [1], [1], [1.0], (1,), (1.0,)):
        traced(Box(content))
    assert repr(seen) == "[1, 1.0, True, 2, [1], [1.0], (1,), (1.0,)]"


def test_a_module_of_flags_keeps_the_structure():
    model = Box(Stack(2))
    for flag in (True, 0, "label", abs):
        flags = tree.map(lambda _, flag=flag: flag, model)
        assert tree.flatten(flags) == ([flag, flag], tree.structure(model))
    layer = Scale(jnp.full(2, 3.0))
    assert zyxf.vmap(Scale.total, (layer.replace(weight=0), None))(layer, 2.0).tolist() == [6, 6]

    # The mask is callable, and stops short of the list of layers and functions.
    stack = Stack(1)
    for frozen, step in ((True, 0), (False, -2)):
        optimizer = optim.selective_transform(optim.sgd(1.0), freeze_mask=stack.replace(layers=frozen))
        assert optimizer.update(stack, optimizer.init(stack))[0].layers[0].weight.tolist() == [step, step]


def test_replace_sorts_the_new_value_and_leaves_the_original():
    box = Box(None)
    for content in (3, jnp.ones(2), abs, [Scale(jnp.ones(1)), abs], Box(1), None):
        changed = box.replace(content=content)
        assert changed.content is content and box.content is not content
        assert tree.structure(changed) == tree.structure(Box(content))
        box = changed
    with pytest.raises(TypeError, match=r"\['contents'\] are not among the fields \['content'\]"):
        box.replace(contents=1)


def test_init_runs_once_and_may_be_inherited():
    calls = []

    class Deeper(Stack):
        extra: zyxf.Array

        def __init__(self):
            super().__init__(1)
            self.extra = jnp.zeros(1)
            calls.append(type(self).__name__)

    class Tagged(nn.Module):
        tag: str = "tag"

    class Both(Tagged, Deeper):
        pass

    class Shifted(Scale):
        shift: Any = 0.0

        def __post_init__(self):
            self.shift = jnp.asarray(self.shift)

    model = copy.deepcopy(tree.map(jnp.negative, Both()).replace(depth=5))
    assert calls == ["Both"] and (model.tag, model.depth, model.notes) == ("tag", 5, [])
    assert paths(model) == [".layers[0].weight", ".extra"]
    assert paths(Shifted(jnp.ones(1), shift=2.0)) == [".weight", ".shift"]


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_alike_and_frozen(clone):
    model = clone(Stack(2))
    assert tree.structure(model) == tree.structure(Stack(2)) and model(1.0).tolist() == [6, 6]
    with pytest.raises(dataclasses.FrozenInstanceError, match=r"replace\(depth=\.\.\.\)"):
        model.depth = 3
    with pytest.raises(dataclasses.FrozenInstanceError):
        del model.depth


def test_repr_shows_types_and_breaks_long_lines():
    assert repr(Box({"a": (np.ones((2, 3), np.int8),)})) == "Box(content={'a': (int8[2,3],)})"
    scale = "        Scale(weight=float32[2], activation=relu, power=1, name='scale'),\n"
    layers = f"{scale}        negative,\n        abs,\n" * 2
    assert repr(Stack(2)) == f"Stack(\n    layers=[\n{layers}    ],\n    depth=2,\n)"


def test_inference_mode_reaches_every_module():
    model = {"net": Box([nn.Dropout(), abs, Box(nn.BatchNorm(2))]), "other": 3}
    switched = nn.inference_mode(model)
    dropout, function, inner = switched["net"].content
    assert dropout.inference and inner.content.inference and function is abs and switched["other"] == 3
    assert tree.structure(nn.inference_mode(switched, False)) == tree.structure(model)


def test_mistakes_are_explained():
    class Careless(Box):
        def __init__(self, action):
            action(self)

    with pytest.raises(TypeError, match=r"did not set \['content'\]"):
        Careless(repr)
    with pytest.raises(AttributeError, match="no field 'other'"):
        Careless(lambda self: setattr(self, "other", 1))
    with pytest.raises(TypeError, match="until its __init__ has returned"):
        Careless(tree.leaves)
    with pytest.raises(TypeError, match=r"Scale\.name is static, but holds an array"):
        Scale(jnp.ones(1), name=[jnp.ones(1)])
    with pytest.raises(TypeError, match=r"Box\.content\[1\] .* must be hashable"):
        Box([jnp.ones(1), {1}])
    with pytest.raises(TypeError, match="is a method of a module"):
        Box(Scale(jnp.ones(1)).total)


@pytest.mark.parametrize(
    "wrap",
    [
        zyxf.jit,
        zyxf.vmap,
        lambda layer: zyxf.jit(zyxf.checkpoint(layer.__call__)),
        functools.partial,
        lambda layer: functools.partial(map, layer),
        lambda layer: lambda x: layer(x),
    ],
)
def test_a_function_may_hide_a_module_only_if_declared_static(wrap):
    class Frozen(nn.Module):
        function: object = nn.field(static=True)

    hidden = wrap(nn.Linear(2, 2, key=zyxf.random.key(0)))
    with pytest.raises(
        TypeError, match=r"Box\.content\[1\] is a function that wraps or closes over a module"
    ):
        Box([jnp.ones(1), hidden])
    assert tree.leaves(Frozen(hidden)) == tree.leaves(Box(wrap(nn.relu))) == []

import dataclasses
import functools
import operator
from collections import OrderedDict, defaultdict, namedtuple

import jax
import jax.flatten_util
import ml_dtypes
import numpy as np
import pytest

import zyxf
from tests.support import check, sample
from zyxf import tree, tree_util

Point = namedtuple("Point", "x y")


@dataclasses.dataclass
class Layer:
    weights: object
    bias: object
    name: str = tree.static(default="dense")


@dataclasses.dataclass
class Listed:
    first: object
    second: object
    size: int


@dataclasses.dataclass
class Box:
    contents: object
    labels: list

    def tree_flatten(self):
        return iter([self.contents]), self.labels

    @classmethod
    def tree_unflatten(cls, labels, children):
        return cls(*children, labels)


@dataclasses.dataclass
class Keyed:
    value: object

    def tree_flatten_with_keys(self):
        return [("value", self.value)], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


@dataclasses.dataclass(frozen=True)
class Options:
    power: int


class Span(namedtuple("Span", "start unit")):
    pass


for utilities in (jax.tree_util, tree_util):
    utilities.register_dataclass(Layer)
    utilities.register_dataclass(Listed, data_fields=["second", "first"], meta_fields=["size"])
    utilities.register_pytree_node_class(Box)
    utilities.register_pytree_with_keys_class(Keyed)
    utilities.register_static(Options)
    utilities.register_pytree_node(Span, lambda s: ([s.start], s.unit), lambda unit, c: Span(*c, unit))

TREES = {
    "leaf": 1,
    "none": None,
    "empty": [(), {}, [], None],
    "sequences": [1, (2,), [3, (4, None, 5)]],
    "dict": {"b": 1, "a": {2: 2, 1: 3}},
    "ordered": OrderedDict(z=1, a={"y": 2, "x": 3}),
    "default": defaultdict(list, z=1, a=2),
    "namedtuple": Point(1, Point(None, 2)),
    "dataclasses": [Layer(1, {"b": 2}), Listed(3, 4, size=5)],
    "classes": (Box([1, 2], ["unhashable"]), Keyed(3), Options(2), Span(4, "m")),
}


@pytest.mark.parametrize("value", TREES.values(), ids=TREES)
def test_containers_behave_as_in_jax(value):
    def observe(fw):
        pairs, structure = fw.tree.flatten_with_path(value)
        return {
            "leaves": fw.tree.leaves(value),
            "paths": [repr(path) for path, _ in pairs],
            "names": [fw.tree_util.keystr(path) for path, _ in pairs],
            "simple": [fw.tree_util.keystr(path, simple=True, separator="/") for path, _ in pairs],
            "structure": (repr(structure), structure.num_leaves, structure.num_nodes, structure.node_data()),
            "children": repr(fw.tree_util.treedef_children(structure)),
            "is leaf": (fw.tree_util.treedef_is_leaf(structure), fw.tree_util.all_leaves([value])),
            "rebuilt": repr(fw.tree.unflatten(structure, range(len(pairs)))),
            "mapped": repr(fw.tree.map(operator.add, value, value)),
            "cut short": repr(fw.tree.leaves_with_path(value, lambda path, _: len(path) == 1, True)),
        }

    assert observe(zyxf) == observe(jax)


PROGRAMS = {
    "is_leaf": lambda fw: fw.tree.map(lambda x: x is None, [1, None], is_leaf=lambda x: x is None),
    "prefix": lambda fw: fw.tree.map(lambda x, y: (x, y), {"a": 1, "b": 2}, {"b": [3], "a": None}),
    "with path": lambda fw: fw.tree.map_with_path(lambda *args: args, {"a": [1]}, {"a": [(2,)]}),
    "reduce": lambda fw: (fw.tree.reduce(operator.sub, [9, [1, 2]]), fw.tree.reduce(operator.sub, [1], 5)),
    "reduce from None": lambda fw: fw.tree.reduce(lambda a, b: (a, b), [1], None),
    "associative": lambda fw: fw.tree.reduce_associative(lambda a, b: (a, b), list("abcde")),
    "identity": lambda fw: fw.tree.reduce_associative(max, [], identity=0),
    "all": lambda fw: [fw.tree.all(value) for value in ([], [1, {"a": 0}], [1, None])],
    "broadcast": lambda fw: fw.tree.broadcast((1, 2), ([0, 0], {"a": 0, "b": None})),
    "transpose": lambda fw: fw.tree.transpose(fw.tree.structure([0, 0]), None, [Point(1, 2), Point(3, 4)]),
    "tuple": lambda fw: fw.tree_util.treedef_tuple(map(fw.tree.structure, TREES.values())),
    "compose": lambda fw: fw.tree.structure([0, 0]).compose(fw.tree.structure({"a": 0})),
    "partial": lambda fw: fw.tree.flatten_with_path(fw.tree_util.Partial(max, 1, [2], key=3)),
    "nested partial": lambda fw: fw.tree.leaves(fw.tree_util.Partial(functools.partial(max, "static"), 1)),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_functions_behave_as_in_jax(program):
    assert repr(program(zyxf)) == repr(program(jax))


def test_equal_structures_hash_alike():
    pairs = [
        (tree.structure({"a": 1, "b": 2}), tree.structure({"b": 1, "a": 2})),
        (tree.structure(Box(1, [])), tree.structure(Box(2, []))),
        (tree.structure([Layer(1, 2), (1, 2)]).children()[1], tree.structure((1, 2))),
    ]
    assert [len({*pair}) for pair in pairs] == [1] * len(pairs)
    assert tree.structure(OrderedDict(a=1, b=2)) != tree.structure(OrderedDict(b=1, a=2))
    assert tree.structure(Layer(1, 2, "a")) != tree.structure(Layer(1, 2, "b"))


MISTAKES = {
    "lengths": (lambda fw: fw.tree.map(max, [1], [1, 2]), ValueError, "root.*list of 1 in the first"),
    "keys": (lambda fw: fw.tree.map(max, {"a": 1}, {"b": 1}), ValueError, "'b'"),
    "none": (lambda fw: fw.tree.map(max, [None], [1]), ValueError, "is_leaf"),
    "leaf count": (lambda fw: fw.tree.unflatten(fw.tree.structure([0]), [1, 2]), ValueError, "got 2"),
    "no leaves": (lambda fw: fw.tree.reduce(max, []), TypeError, "initializer"),
    "twice": (lambda fw: fw.tree_util.register_static(Options), ValueError, "already registered"),
    "one list": (lambda fw: fw.tree_util.register_dataclass(Layer, ["bias"]), TypeError, "both"),
    "fields": (lambda fw: fw.tree_util.register_dataclass(Layer, ["bias"], ["name"]), ValueError, "weights"),
    "transpose": (
        lambda fw: fw.tree.transpose(fw.tree.structure([0]), fw.tree.structure([0]), [[1, 2]]),
        TypeError,
        "tree_transpose",
    ),
    "unravel dtype": (
        lambda fw: fw.flatten_util.ravel_pytree([1, 2.0])[1](np.arange(2)),
        TypeError,
        "float32",
    ),
    "unravel size": (lambda fw: fw.flatten_util.ravel_pytree([1.0])[1](np.ones(2)), ValueError, r"\(1,\)"),
}


@pytest.mark.parametrize(("program", "error", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes_raise_what_jax_raises(program, error, message):
    with pytest.raises(error):
        program(jax)
    with pytest.raises(error, match=message):
        program(zyxf)


def test_containers_pass_through_transforms_and_ravel():
    def program(fw, x, half):
        def loss(layer, options, scale):
            return scale((layer.weights**options.power).sum() * layer.bias)

        scale = fw.tree_util.Partial(operator.mul, x[0, 0])
        mixed, unravel = fw.flatten_util.ravel_pytree({"x": x, "half": half, "count": np.int32(3)})
        same, unravel_same = fw.flatten_util.ravel_pytree([x, None, x[0]])
        return {
            "gradient": fw.grad(loss)(Layer(x, x[1, 1]), Options(2), scale),
            "mixed": (mixed, unravel(2 * mixed)),
            "same": unravel_same(same > 0),
            "empty": fw.flatten_util.ravel_pytree({})[0],
        }

    check(program, sample((2, 3)), sample(2, np.float16))


def test_dtype_categories_and_canonical_dtypes():
    def observe(fw):
        key = fw.random.key(0).dtype
        members = [bool, int, float, "uint8", np.float16, ml_dtypes.bfloat16, fw.numpy.float32, key]
        categories = [np.generic, np.number, np.integer, np.inexact, np.floating, fw.numpy.bfloat16]
        categories += [fw.dtypes.prng_key, fw.dtypes.extended, key, np.float32, float]
        table = [[bool(fw.dtypes.issubdtype(a, b)) for b in categories] for a in members]
        with fw.enable_x64():
            wide = fw.dtypes.canonicalize_dtype(float)
        return table, wide, [fw.dtypes.canonicalize_dtype(a) for a in members[:-1]], fw.dtypes.float0

    assert observe(zyxf) == observe(jax)

"""Runs random programs on random meshes, with random splits at random places.

`python -m tests.fuzz.shardings FIRST COUNT [DEVICE]` tries those seeds.
"""

import math
import sys
import traceback
from random import Random

import numpy as np

import zyxf
from tests.fuzz.features import FEATURES
from tests.fuzz.oracle import expected_outputs
from tests.fuzz.programs import STEPS, generate
from tests.fuzz.slack import wrong_elements
from tests.parallel.meshes import logical_devices, mesh_of
from zyxf import P
from zyxf.core.array import ConcreteArray
from zyxf.core.mesh_programs import program_for
from zyxf.core.sharded import ShardedArray, parts_of, placement_of
from zyxf.core.shardings import is_spread
from zyxf.graph.builder import GraphBuilder, specialise
from zyxf.graph.control import COND, SCAN, WHILE
from zyxf.graph.mesh_ops import CONSTRAIN
from zyxf.graph.nodes import all_nodes, map_subgraphs
from zyxf.graph.patterns.offers import without_offers
from zyxf.graph.sizing import conditions, first_unmet
from zyxf.graph.splits import NONE, Split, fits_with
from zyxf.graph.user_kernels import USER_KERNEL

_SHAPES = [(2,), (3,), (4,), (5,), (7,), (2, 2), (2, 3), (3, 2), (2, 2, 2)]


def _random_splits(random, mesh, shape):
    """Any digit of any axis, so not only those that a `PartitionSpec` can say."""
    splits = set()
    for factor in mesh._factors:
        options = [
            split
            for dim, size in enumerate(shape)
            for stride in range(1, size // factor.size + 1)
            if size % (stride * factor.size) == 0 and fits_with(split := Split(factor, dim, stride), splits)
        ]
        if options and random.random() < 0.85:
            splits.add(random.choice(options))
    return frozenset(splits)


class _Constrainer(GraphBuilder):
    def __init__(self, random, mesh):
        super().__init__()
        self.random, self.mesh = random, mesh

    def copy(self, node, operands):
        params = node.params
        if node.primitive in (SCAN, WHILE, COND):
            params = map_subgraphs(params, lambda body: _Constrainer(self.random, self.mesh).rebuild(body))
        return list(map(self._constrained, self.add(node.primitive, operands, params)))

    def _constrained(self, x):
        if self.random.random() > 0.15:
            return x
        splits = _random_splits(self.random, self.mesh, x.type.shape)
        free = tuple(axis for axis in range(x.type.ndim) if self.random.random() < 0.3)
        return self.emit(CONSTRAIN, x, mesh=self.mesh, splits=splits, open=free)


def _sharded(random, mesh, type, value):
    placement = placement_of(mesh, _random_splits(random, mesh, type.shape), NONE)
    return ShardedArray(type, placement, parts_of(ConcreteArray(type, value), placement))


def with_random_splits(random, mesh, program, graph, values):
    operands = [_sharded(random, mesh, *each) for each in zip(graph.input_types, values)]
    constrained = _Constrainer(random, mesh).rebuild(graph)
    return program_for(constrained, tuple(x._placement for x in operands)).run(operands)


def _with_explicit_types(random, mesh, program, graph, values):
    """Traces the program again, since the types of its values now have splits."""
    mesh = mesh.update(axis_types=[zyxf.sharding.AxisType.Explicit] * len(mesh.axis_names))
    inputs = list(zip(graph.input_types, values))[-len(program.inputs) :]
    return zyxf.jit(program.__call__)(*(_sharded(random, mesh, *each) for each in inputs))


def _in_shard_map(random, mesh, program, graph, values):
    """Every device runs the whole program, on values that count as varying."""

    def each(*inputs):
        return [y[None] for y in program(*inputs)]

    mapped = zyxf.shard_map(each, mesh=mesh, in_specs=P(), out_specs=P(mesh.axis_names), check_vma=False)
    inputs = list(map(ConcreteArray, graph.input_types, values))[-len(program.inputs) :]
    return [
        ConcreteArray(type, y._read()[-1, ...])
        for type, y in zip(graph.output_types, zyxf.jit(mapped)(*inputs))
    ]


def trial(seed, device):
    """Whether this program could be tried on a mesh. It raises for a fault."""
    program, random = generate(seed), Random(seed)
    with zyxf.enable_x64(program.has_x64), zyxf.default_matmul_precision("highest"):
        offered, captures = program.trace()
        graph, sizes = without_offers(offered), {"n": program.sizes[0]}
        primitives = {node.primitive for node in all_nodes(graph)}
        is_refused = any(each.is_collective or each is USER_KERNEL for each in primitives)
        is_unmet = sizes["n"] and first_unmet(conditions(graph), sizes) is not None
        if program.is_ill_conditioned or is_refused or is_unmet:
            return False
        # Traced again, it would draw other steps for a size that is no longer symbolic.
        is_plain = not (sizes["n"] or any(STEPS[step.name] in FEATURES for step in program.steps))
        run = (
            random.choice([with_random_splits, with_random_splits, _with_explicit_types, _in_shard_map])
            if is_plain
            else with_random_splits
        )
        graph = specialise(graph, sizes)
        values = [*(np.asarray(x._read()) for x in captures), *program.arguments(sizes["n"], 0)]
        extents = [size for node in all_nodes(graph) for y in node.results for size in y.type.shape]
        # A mesh is likelier the more axes it divides.
        odds = [1 + sum(size % math.prod(shape) == 0 for size in extents) for shape in _SHAPES]
        mesh = mesh_of(logical_devices(device), **dict(zip("abc", *random.choices(_SHAPES, odds))))
        assert is_spread(zyxf.NamedSharding(mesh, P()))
        results = run(random, mesh, program, graph, values)
        for number, (result, expected) in enumerate(zip(results, expected_outputs(graph, values, False))):
            wrong = wrong_elements(result._read(), expected)
            assert not wrong.any(), (
                f"seed {seed}, {run.__name__} on {mesh}: output {number} is wrong\n{program}"
            )
    return True


def main(first, count, device="numpy"):
    finds = []
    zyxf.config.update("device", device)
    for seed in range(int(first), int(first) + int(count)):
        try:
            trial(seed, zyxf.devices()[0])
        except Exception:
            finds.append(seed)
            print(f"FIND: {seed}\n{traceback.format_exc(limit=-3)}", flush=True)
    return f"{len(finds)} of {count} wrong: {finds}" if finds else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

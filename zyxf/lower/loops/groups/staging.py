"""Sorts the nodes of a tile's graphs into stages, with as few barriers between them as their reads allow.

A value that is held gets a level. It shares that of an operand which it reads only at its own position, and
is one above that of any other. The values of one level and size are one stage.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from zyxf.graph import array_ops, dtypes
from zyxf.graph.control import COND, SCAN, WHILE, carry_count, loop_params
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis import access
from zyxf.lower.analysis.instances import DoesNotFit
from zyxf.lower.analysis.primitives import COPY, EXCHANGE
from zyxf.lower.analysis.rounding import rounded_values
from zyxf.lower.loops.groups import products, teams
from zyxf.lower.loops.groups.holding import Holding, Recipe, is_fold, terms_of
from zyxf.lower.loops.groups.preparing import is_long_chain
from zyxf.lower.loops.groups.program import (
    Array,
    Barrier,
    Delivery,
    Effort,
    Fold,
    Loop,
    Product,
    Program,
    Stage,
    Step,
    Switch,
    Update,
    with_barriers,
)
from zyxf.lower.loops.groups.teams import Group

# The registers in which a work-item may hold the next step's rows.
_MOST_PREFETCHED = 16


def plan_stages(loop: Node, group: Group) -> Program:
    """It raises `DoesNotFit` if an array has a symbolic size."""
    operands, results = ([Array(x.type, True) for x in values] for values in (loop.operands, loop.results))
    graph = Graph(loop.operands, (loop,), loop.results)
    return Program(_Stager(graph, operands, (), group).steps(results), operands, results)


def _new_array(type: ArrayType) -> Array:
    if not isinstance(type.size, int):
        raise DoesNotFit
    return Array(type)


class _Stager(Holding):
    """For one graph. It may overwrite the arrays that it `owns`."""

    def __init__(self, graph: Graph, inputs: Sequence[Array], owns: Collection[Array], group: Group) -> None:
        self.group, self._owned = group, set(owns)
        super().__init__(graph, inputs)
        self._levels: dict[Value, int] = dict.fromkeys(graph.inputs, -1)
        self._stage_of: dict[Value, Stage] = {}
        self._stages: dict[int, dict[int, Stage]] = defaultdict(dict)
        self._others: dict[int, list[Step]] = defaultdict(list)
        self._meetings: dict[int, Barrier] = defaultdict(Barrier)
        # For each array, the first level at which it may be overwritten.
        self._free_from: dict[Array, int] = defaultdict(int)

    def _array(self, value: Value) -> Array:
        """A value is stored only once something outside its stage asks for it."""
        if value not in self.scope.arrays:
            self.scope.arrays[value] = array = _new_array(value.type)
            self._owned.add(array)
            self._stage_of[value].stores.append((value, array))
        return self.scope.arrays[value]

    def _ready(self, leaves: dict[Value, bool], is_scalar_fold: bool = False) -> int:
        """The first level that may read these. Its scalars are computed before its other stages."""

        def level(leaf: Value, aligned: bool) -> int:
            is_scalar = leaf.type.size == 1 and not is_scalar_fold
            return self._levels[leaf] + (leaf not in self._stage_of or not (aligned or is_scalar))

        return max((level(*leaf) for leaf in leaves.items()), default=0)

    def _read(self, recipe: Recipe, level: int, stage: Stage | None = None) -> tuple[set[Array], Effort]:
        outside = {
            x: aligned
            for x, aligned in recipe.leaves.items()
            if not stage or self._stage_of.get(x) is not stage
        }
        for leaf, aligned in outside.items():
            array = self._array(leaf)
            self._free_from[array] = max(self._free_from[array], level + (not (aligned and stage)))
        arrays = list(map(self._array, outside))
        return set(arrays), Effort(recipe.instructions, tuple(x for x in arrays if not x.is_register))

    def _stage(self, level: int, value: Value) -> Stage:
        if not isinstance(size := value.type.size, int):
            raise DoesNotFit
        return self._stages[level].setdefault(size, Stage(self.scope, size))

    def _map(self, value: Value, recipe: Recipe, level: int = 0) -> Stage:
        level = self._levels[value] = max(level, self._ready(recipe.leaves))
        stage = self._stage_of[value] = self._stage(level, value)
        reads, effort = self._read(recipe, level, stage)
        fresh = tuple(array for array in effort.loads if array not in stage.reads)
        stage.effort = Effort(stage.effort.instructions + effort.instructions, stage.effort.loads + fresh)
        stage.values.append(value)
        stage.reads |= reads
        return stage

    def _add(self, node: Node) -> Value:
        self.scope.producers[node.result] = node
        self.scope.held.add(node.result)
        return node.result

    def _copy(self, value: Value, level: int = 0) -> Value:
        copy = self._add(Node(COPY, (value,), {}, (Value(value.type),), None))
        self._map(copy, self._as_operand(value), level)
        return copy

    def _fold(self, node: Node, may_cut: bool = True) -> None:
        value, recipe, scope = node.result, self._recipe(node), self.scope
        level = self._ready(recipe.leaves, is_scalar_fold=value.type.size == 1)
        reads, effort = self._read(recipe, level)
        fastest = access.fastest_axis(
            node.operands[0], lambda x: None if x in scope.held else scope.producers[x]
        )
        fold = Fold(value, node, terms_of(node), effort, fastest in access.reduced_axes(node))
        size = _new_array(value.type).size
        if may_cut and size and (parts := teams.best_parts(fold, self.group)) > 1:
            shape = (*value.type.shape, parts) if fold.along_rows else (parts, *value.type.shape)
            totals = Value(ArrayType(shape, dtypes.arithmetic(value.type.dtype)))
            fold = fold._replace(value=totals, parts=parts)
            scope.held.add(totals)
        stage = self._stage_of[fold.value] = self._stage(level, fold.value)
        stage.folds.append(fold)
        stage.reads |= reads
        self._levels[fold.value] = level
        if fold.parts > 1:
            params = {"op": array_ops.combiner_of(node), "axes": (value.type.ndim * fold.along_rows,)}
            combined = Node(array_ops.REDUCE, (fold.value,), params, (value,), node.source)
            self._add(combined)
            if is_fold(combined):
                self._fold(combined, may_cut=False)
            else:
                self._map(value, self._recipe(combined))

    def _product(self, node: Node) -> None:
        level = self._levels[node.result] = self._ready(self._recipe(node).leaves)
        reads, efforts = zip(*(self._read(self._as_operand(operand), level) for operand in node.operands))
        self._owned.add(array := self.scope.arrays.setdefault(node.result, _new_array(node.result.type)))
        product = Product(self.scope, node, array, set().union(*reads), efforts)
        product.tiles = products.best_tiles(product, self.group)
        self._others[level].insert(0, product)

    def _overwritable(self, value: Value, node: Node) -> Value:
        """A held value like `value`, in whose memory `node` may work: itself if nothing else needs it."""
        base = self._base(value)
        readers = sum(base in self._as_operand(operand).leaves for operand in node.operands)
        is_last = base in self.scope.held and self._last_reader.get(base) is node and readers == 1
        return base if is_last and self._array(base) in self._owned else self._copy(value)

    def _update(self, node: Node) -> None:
        if is_long_chain(node) or not isinstance(node.operands[1].type.size, int):
            raise DoesNotFit
        base = self._overwritable(node.operands[0], node)
        array = self.scope.arrays[node.result] = self._array(base)
        recipe = self._recipe(Node(node.primitive, node.operands[1:], node.params, node.results, None))
        leaves = dict.fromkeys([base, *recipe.leaves], False)
        level = self._levels[node.result] = max(self._ready(leaves), self._free_from[array])
        reads, effort = self._read(recipe, level)
        self._others[level].insert(0, Update(self.scope, node, array, reads | {array}, effort))
        self._free_from[array] = level + 1

    def _exchange(self, node: Node) -> None:
        copy = self._copy(node.operands[0])
        array = self.scope.arrays[node.result] = Array(node.result.type, is_external=True, is_exchanged=True)
        self._stage_of[copy].stores.append((copy, Array(copy.type, stack=array)))
        level = self._levels[node.result] = self._levels[copy]
        self._meetings[level].exchanged.append(array)

    def _control(self, node: Node, homes: dict[Value, Array]) -> None:
        """A loop or a branch runs after the stages of its level."""
        operands = list(map(self._base, node.operands))
        results: list[Array | None] = [None] * len(node.results)
        for result, place in _updated_operands(node).items():
            operands[place] = self._overwritable(node.operands[place], node)
            results[result] = self._array(operands[place])
        inputs, updated = list(map(self._array, operands)), [array for array in results if array]
        outputs = [own or homes.get(x) or _new_array(x.type) for own, x in zip(results, node.results)]
        level = max([0, *(self._levels[x] for x in operands), *(self._free_from[x] - 1 for x in updated)])
        step = (
            self._switch(node, inputs, outputs)
            if node.primitive is COND
            else self._loop(node, inputs, outputs)
        )
        self._others[level].append(step)
        for array in (*inputs, *outputs):
            self._free_from[array] = max(self._free_from[array], level + 1)
        self._owned.update(array for array in outputs if not array.is_external)
        self.scope.arrays.update(zip(node.results, outputs))
        self._levels.update(dict.fromkeys(node.results, level))

    def _switch(self, node: Node, inputs: list[Array], results: list[Array]) -> Switch:
        branches = COND.params(node)["branches"]
        bodies = [_Stager(branch, inputs[1:], results, self.group).steps(results) for branch in branches]
        return Switch(inputs[0], [*inputs, *results], bodies)

    def _loop(self, node: Node, inputs: list[Array], results: list[Array]) -> Loop:
        body, count = loop_params(node)["body"], carry_count(node)
        constants, carries, sequences = sections(inputs, loop_params(node)["constants"], count)
        loop = Loop(carries, [*inputs, *results])
        if node.primitive is WHILE:
            loop.going = Array(ArrayType((), dtypes.BOOL))
            loop.test = _Stager(WHILE.params(node)["condition"], inputs, (), self.group).steps([loop.going])
            loop.body = _Stager(body, inputs, carries, self.group).steps(carries)
            return loop
        loop.length, loop.reverse = SCAN.params(node)["length"], SCAN.params(node)["reverse"]
        rows = [
            Array(x.type, stack=stack, scan=loop)
            for x, stack in zip(body.inputs[len(inputs) - len(sequences) :], sequences)
        ]
        stored = [
            Array(x.type, stack=stack, scan=loop) for x, stack in zip(body.outputs[count:], results[count:])
        ]
        prefetched, registers = {}, 0
        for place, row in sorted(enumerate(rows), key=lambda each: each[1].size):
            registers += -(-row.size // self.group.size)
            if row.whole.is_external and row.size and registers <= _MOST_PREFETCHED:
                rows[place] = _new_array(row.type)
                prefetched[rows[place]] = row
        loop.prefetched = prefetched
        stager = _Stager(body, [*constants, *carries, *rows], carries, self.group)
        loop.body = stager.steps([*carries, *stored], [Delivery(loop)] if prefetched else [])
        return loop

    def _commit(self, homes: Sequence[Array]) -> list[Step]:
        """Stores the outputs. Those that replace inputs come last, and all load before any stores."""
        arrays, inputs = self.scope.arrays, {self.scope.arrays[x] for x in self.graph.inputs}
        moves = [(x, home) for x, home in zip(self.graph.outputs, homes, strict=True) if x.type.size != 0]
        moves = [(x, home) for x, home in moves if arrays.get(self._base(x)) is not home]
        replaced = inputs.intersection(home for _, home in moves)
        late, scalars = [], Stage(self.scope, 1)
        for value, home in moves:
            leaves = self._as_operand(value).leaves
            if home not in replaced:
                self._stage_of[copy := self._copy(value)].stores.append((copy, home))
            elif home.is_register or any(arrays.get(x) in replaced and not own for x, own in leaves.items()):
                late.append((self._copy(value), home))
            else:
                late.append((value, home))
        waits = (
            max(self._ready(self._as_operand(x).leaves), self._free_from[home])
            for x, home in late
            if not home.is_register
        )
        level = max(waits, default=0)
        for value, home in late:
            if home.is_register:
                scalars.reads.add(self._array(value))
                scalars.stores.append((value, home))
            else:
                self._stage_of[copy := self._copy(value, level)].stores.append((copy, home))
        return [scalars] if scalars.stores else []

    def steps(self, homes: Sequence[Array], last: Sequence[Step] = ()) -> list[Step]:
        """They leave the outputs in `homes`."""
        external = {x: home for x, home in zip(self.graph.outputs, homes) if home.is_external}
        for node in filter(self._is_held, self.graph.nodes):
            if node.primitive.has_subgraphs:
                self._control(node, external)
            elif node.primitive is array_ops.SCATTER:
                self._update(node)
            elif node.primitive is array_ops.MATMUL:
                self._product(node)
            elif node.primitive is EXCHANGE:
                self._exchange(node)
            elif is_fold(node):
                self._fold(node)
            else:
                self._map(node.result, self._recipe(node))
        moves = self._commit(homes)
        self.scope.rounded = rounded_values(self.graph, self.scope.held)
        ordered: list[Step] = []
        for level in sorted({*self._stages, *self._others}):
            ordered += self._shared_out(sorted(self._stages[level].values(), key=lambda stage: stage.size))
            ordered += [self._meetings[level]] if level in self._meetings else []
            ordered += self._others[level]
        return with_barriers([*ordered, *moves, *last])

    def _shared_out(self, stages: list[Stage]) -> list[Stage]:
        """Gives the stages of a level their teams and their warps."""
        stages, taken = [stage for stage in stages if stage.size and stage.stores], 0
        for stage in reversed(stages):
            if stage.folds:
                stage.team = teams.best_team(stage.size, stage.folds, self.group)[1]
            items = teams.sharing(stage.size, stage.folds, stage.team, self.group).items
            stage.first_item = taken if stage.size > 1 and taken + items <= self.group.size else 0
            taken = stage.first_item + items
        return stages


def _updated_operands(node: Node) -> dict[int, int]:
    """For each result that a loop or a branch makes in an operand's memory, that operand's place."""
    if node.primitive is not COND:
        return {result: loop_params(node)["constants"] + result for result in range(carry_count(node))}
    passed_on = {
        1 + branch.inputs.index(output): result
        for branch in COND.params(node)["branches"]
        for result, output in enumerate(branch.outputs)
        if output in branch.inputs and output.type.size != 1
    }
    return {result: place for place, result in passed_on.items()}

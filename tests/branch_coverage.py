"""A copy of a module that notes which way each of its decisions has gone."""

import ast
import inspect
import sys
import types
from unittest import mock


class Watched(ast.NodeTransformer):
    """`module` is the copy. Every condition, and each operand of its `and` and `or`, has two outcomes."""

    def __init__(self, original):
        self._unseen, self._function = {}, None
        tree = ast.fix_missing_locations(self.visit(ast.parse(inspect.getsource(original))))
        self.module = types.ModuleType(f"{original.__name__}_watched")
        self.module._saw = self._saw
        # Dataclasses look their module up.
        with mock.patch.dict(sys.modules, {self.module.__name__: self.module}):
            exec(compile(tree, original.__file__, "exec"), vars(self.module))

    def unseen(self, leaving_out=()):
        """What has never happened, apart from in the named functions."""
        return {f"{name}: {what}" for name, what in self._unseen.values() if name not in leaving_out}

    def _saw(self, key, value):
        self._unseen.pop((key, bool(value)), None)
        return value

    def _noted(self, node, outcomes):
        key = len(self._unseen)
        self._unseen |= {(key, outcome): (self._function, what) for outcome, what in outcomes.items()}
        return ast.Call(ast.Name("_saw", ast.Load()), [ast.Constant(key), node], [])

    def _condition(self, node):
        if isinstance(node, ast.BoolOp):
            return ast.BoolOp(node.op, [self._condition(value) for value in node.values])
        outcomes = {outcome: f"{ast.unparse(node)} is {outcome}" for outcome in (False, True)}
        return self._noted(self.visit(node), outcomes)

    def _entry(self, what):
        return ast.Expr(self._noted(ast.Constant(True), {True: what}))

    def visit_If(self, node):
        test, node.test = self._condition(node.test), ast.Constant(None)
        self.generic_visit(node).test = test
        return node

    visit_IfExp = visit_While = visit_If

    def visit_BoolOp(self, node):
        return ast.BoolOp(node.op, [*map(self._condition, node.values[:-1]), self.visit(node.values[-1])])

    def visit_comprehension(self, node):
        node.iter, node.ifs = self.visit(node.iter), [self._condition(test) for test in node.ifs]
        return node

    def visit_match_case(self, node):
        node.guard = node.guard and self._condition(node.guard)
        node.body = [self._entry(f"case {ast.unparse(node.pattern)}"), *map(self.visit, node.body)]
        return node

    def visit_FunctionDef(self, node):
        outer, self._function = self._function, self._function or node.name
        node.body = [self._entry(f"{node.name} is called"), *map(self.visit, node.body)]
        self._function = outer
        return node

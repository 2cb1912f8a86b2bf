"""Spells a template's integer arithmetic without the terms that its sizes make trivial, such as `* 1`."""

import ast
import functools
import operator
import re
from typing import NamedTuple

_OTHER, _XOR, _SUM, _TERM, _ATOM = range(5)
# C and Python give these the same precedence. No index is negative, so they also divide alike.
_OPERATORS = {
    ast.BitXor: ("^", _XOR, operator.xor),
    ast.Add: ("+", _SUM, operator.add),
    ast.Sub: ("-", _SUM, operator.sub),
    ast.Mult: ("*", _TERM, operator.mul),
    ast.Div: ("/", _TERM, operator.floordiv),
    ast.Mod: ("%", _TERM, operator.mod),
}
_PRECEDENCES = {symbol: precedence for symbol, precedence, _ in _OPERATORS.values()}
_INNERMOST_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


class _Expression(NamedTuple):
    text: str
    # That of its outermost operator.
    precedence: int = _ATOM

    def at_least(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


@functools.lru_cache(maxsize=4096)
def fold(formula: str, *operands: str) -> str:
    """`formula` with each `{}` filled by a C expression, which is bracketed where it must be.

    >>> from zyxf.lower.render.folding import fold
    >>> fold("item / {} % {} * {}", "1", "n + 1", "32")
    'item % (n + 1) * 32'
    """
    given = {f"_{number}": _operand(text) for number, text in enumerate(operands)}
    return _folded(_parsed(formula.format(*given)), given).text


@functools.cache
def _parsed(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


def _operand(text: str) -> _Expression:
    outer, count = text, 1
    while count:
        outer, count = _INNERMOST_BRACKETS.subn("_", outer)
    symbols = outer.split()[1::2]
    return _Expression(text, min((_PRECEDENCES.get(symbol, _OTHER) for symbol in symbols), default=_ATOM))


def _folded(node: ast.expr, given: dict[str, _Expression]) -> _Expression:
    match node:
        case ast.Name(name):
            return given.get(name, _Expression(name))
        case ast.Constant(int(number)):
            return _Expression(str(number))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _combined(_folded(left, given), op, _folded(right, given))
    raise ValueError(f"A formula holds only names, integers and + - * / % ^, but has {ast.unparse(node)}.")


def _combined(left: _Expression, op: ast.operator, right: _Expression) -> _Expression:
    symbol, precedence, compute = _OPERATORS[type(op)]
    match left.text, symbol, right.text:
        case (_, "+" | "-" | "^", "0") | (_, "*" | "/", "1"):
            return left
        case ("0", "+" | "^", _) | ("1", "*", _):
            return right
        case ("0", "*" | "/" | "%", _) | (_, "*", "0") | (_, "%", "1"):
            return _Expression("0")
        case x, _, y if x.isdigit() and y.isdigit() and y != "0":
            return _Expression(str(compute(int(x), int(y))))
    text = f"{left.at_least(precedence)} {symbol} {right.at_least(precedence + (symbol != '+'))}"
    return _Expression(text, precedence)

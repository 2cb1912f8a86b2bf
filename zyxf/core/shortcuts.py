"""Speeds up un-jitted functions on small arrays, by tracing them and then making only their NumPy calls.

Promoting, checking and inferring cost ten times what NumPy does, and depend only on the arguments' types.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from zyxf.core import eager, source
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.nan_checks import checks_values
from zyxf.core.tracing import BodyTrace, state
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.nodes import Graph, Value
from zyxf.graph.types import ArrayType
from zyxf.runtime.discovery import default_device
from zyxf.runtime.interface.device import Device
from zyxf.settings import call_options

Function = TypeVar("Function", bound=Callable[..., Any])

# Tracing costs about five calls, so it waits until a signature has recurred.
CALLS_BEFORE_TRACING = 8
MOST_SIGNATURES = 4096
# Beyond this NumPy's own time dominates, and constants would be dear to keep.
_MOST_ELEMENTS = 2**12
_PLAIN = frozenset({int, bool, str, type(None), type(...)})


class _Shortcut:
    """A graph with its constants worked out, as calls on numbered arrays. The inputs come first."""

    def __init__(self, graph: Graph, committed: Device | None) -> None:
        constants: dict[Value, np.ndarray] = {}
        varying = []
        for node in graph.nodes:
            if all(operand in constants for operand in node.operands):
                operands = [constants[operand] for operand in node.operands]
                (constants[node.result],) = evaluate_primitive(node.primitive, operands, node.params)
            else:
                varying.append(node)
        values = [*graph.inputs, *constants, *(node.result for node in varying)]
        numbers = {value: number for number, value in enumerate(values)}
        self._constants = list(constants.values())
        self._steps = [
            (functools.partial(node.primitive.evaluate, **node.params), [numbers[v] for v in node.operands])
            for node in varying
        ]
        self._result = numbers[graph.outputs[0]]
        self._type: ArrayType = graph.outputs[0].type
        self._committed = committed

    @np.errstate(all="ignore")
    def run(self, arrays: list[ConcreteArray]) -> Array:
        known = [x._read() if x._host is None else x._host for x in arrays] + self._constants
        for evaluate, operands in self._steps:
            known.append(np.asarray(evaluate(*map(known.__getitem__, operands))))
        return ConcreteArray(self._type, known[self._result], None, self._committed)


# By signature: the calls so far, then the shortcut, or None if there can be none.
_known: dict[tuple, int | _Shortcut | None] = {}


def with_shortcuts(function: Function) -> Function:
    """Add shortcuts to a function that returns one array, and treats concrete and traced arrays alike."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.stack:
            return function(*args, **kwargs)
        key: list[Any] = [function, call_options(), len(args), *kwargs]
        arrays: list[ConcreteArray] = []
        if not _describe((*args, *kwargs.values()) if kwargs else args, key, arrays):
            return function(*args, **kwargs)
        known = _known.get(signature := tuple(key), 0)
        if type(known) is _Shortcut:
            return known.run(arrays)
        warnings_before = source.warning_count
        result = function(*args, **kwargs)
        # A call that warns must warn each time.
        if type(known) is int and source.warning_count == warnings_before:
            if len(_known) >= MOST_SIGNATURES:
                _known.clear()
            is_due = known + 1 >= CALLS_BEFORE_TRACING
            _known[signature] = _trace(function, args, kwargs, arrays, result) if is_due else known + 1
        return result

    return cast(Function, call)


def _describe(arguments: Sequence[Any], key: list[Any], arrays: list[ConcreteArray]) -> bool:
    """Adds all but the arrays' contents to `key`. False if an argument is of a kind that it cannot hold."""
    for argument in arguments:
        kind = type(argument)
        if kind is ConcreteArray:
            key += argument._type, argument.committed
            arrays.append(argument)
        elif kind in _PLAIN:
            key += kind, argument
        elif kind is float:
            # 0 and -0 are equal, and NaN is not equal to itself.
            key += kind, argument, math.copysign(1, argument)
            if argument != argument:
                return False
        elif kind is tuple or kind is list or kind is slice:
            parts = (argument.start, argument.stop, argument.step) if kind is slice else argument
            key += kind, len(parts)
            if not _describe(parts, key, arrays):
                return False
        elif isinstance(argument, type | np.dtype):
            key += kind, argument
        else:
            return False
    return True


def _with_tracers(argument: Any, tracers: Iterator[Array]) -> Any:
    if type(argument) is slice:
        return slice(*_with_tracers((argument.start, argument.stop, argument.step), tracers))
    if type(argument) in (tuple, list):
        return type(argument)(_with_tracers(part, tracers) for part in argument)
    return next(tracers) if type(argument) is ConcreteArray else argument


def _trace(
    function: Callable[..., Any], args: tuple, kwargs: dict, arrays: list[ConcreteArray], result: Any
) -> _Shortcut | None:
    if type(result) is not ConcreteArray or any(x.size > _MOST_ELEMENTS for x in (result, *arrays)):
        return None
    if checks_values() or result.committed is not eager.committed_device(arrays):
        return None
    if not (result.committed or default_device()).shares_host_memory:
        return None
    try:
        with BodyTrace(function.__name__) as trace:
            tracers = iter([trace.new_input(array._type) for array in arrays])
            positional, named = _with_tracers((args, tuple(kwargs.values())), tracers)
            graph, captures = trace.close([function(*positional, **dict(zip(kwargs, named)))])
    except (TypeError, ValueError, IndexError):
        # The same call has just worked on concrete arrays, so it needs their contents, as a mask does.
        return None
    if captures or graph.outputs[0] in graph.inputs or graph.outputs[0].type != result._type:
        return None
    if any(node.primitive.several_results or node.result.type.size > _MOST_ELEMENTS for node in graph.nodes):
        return None
    return _Shortcut(graph, result.committed)

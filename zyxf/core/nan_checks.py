"""What the options `debug_nans` and `debug_infs` do after each operation or jitted call."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from zyxf.core.array import Array, ConcreteArray
from zyxf.core.source import quoted, user_line
from zyxf.errors import DeviceError
from zyxf.graph import dtypes
from zyxf.graph.calls import ROUTINE
from zyxf.graph.collectives import needs_other_processes
from zyxf.graph.nan_search import has_nan, maker_of_nan
from zyxf.graph.nodes import Graph, Node
from zyxf.runtime.process import world
from zyxf.settings import config

_TESTS: dict[str, np.ufunc] = {"nan": np.isnan, "inf": np.isinf}


def checks_values() -> bool:
    return config.read("debug_nans") or config.read("debug_infs")


@contextlib.contextmanager
def unchecked() -> Iterator[None]:
    with config.override("debug_nans", False), config.override("debug_infs", False):
        yield


def _holds(arrays: Sequence[Any], fault: str) -> bool:
    return any(dtypes.is_inexact(x.dtype) and has_nan(x._read(), _TESTS[fault]) for x in arrays)


def _sought() -> list[str]:
    return [fault for fault in _TESTS if config.read(f"debug_{fault}s")]


def fault_in(results: Sequence[Any], operands: Sequence[Any] = ()) -> str | None:
    """The first of "nan" and "inf" that is checked for, and that the results hold but the operands do not."""
    return next(
        (fault for fault in _sought() if _holds(results, fault) and not _holds(operands, fault)), None
    )


def fault_of_run(graph: Graph, results: Sequence[Any]) -> str | None:
    """The fault in a result: on any rank, if ranks ran `graph` together, since all must search."""
    if world.current is None or not needs_other_processes(graph):
        return fault_in(results)
    from zyxf.runtime.mpi.on_host import on_any_rank

    return next((f for f in _sought() if on_any_rank(_holds(results, f), f"the check of debug_{f}s")), None)


def as_one_operation(name: str, function: Callable[..., Any], *operands: Array) -> Any:
    """`function(*operands)`, an array or a list. Only its results are checked, as it may drop NaNs."""
    if not (checks_values() and all(isinstance(x, ConcreteArray) for x in operands)):
        return function(*operands)
    with unchecked():
        result = function(*operands)
    results = [x for x in (result if isinstance(result, list) else [result]) if isinstance(x, ConcreteArray)]
    if fault := fault_in(results, operands):
        types = ", ".join(str(operand._type) for operand in operands)
        raise FloatingPointError(
            f"invalid value ({fault}) encountered in {name}: `{name}({types})` at {user_line()} made it."
            f"{quoted(user_line())}"
        )
    return result


def fault_error(
    fault: str, graph: Graph, operands: Sequence[Any], name: str, labels: Sequence[str] = ()
) -> FloatingPointError:
    """For a graph whose results have `fault`. `labels` name its last inputs; it closed over the rest."""
    found = f"invalid value ({fault}) encountered in {name}, called at {user_line()}"
    try:
        maker = maker_of_nan(graph, [operand._read() for operand in operands], _TESTS[fault])
    except DeviceError as error:
        return FloatingPointError(f"{found}. The search for its cause had to stop: {error}")
    if isinstance(maker, Node) and maker.primitive.is_collective:
        return FloatingPointError(
            f"{found}: it came from another rank, through the collective at {maker.source}."
        )
    if isinstance(maker, Node):
        line = maker.source or user_line()
        return FloatingPointError(f"{found}: `{_described(maker)}` at {line} made it.{quoted(line)}")
    if maker is None and needs_other_processes(graph):
        cause = "it is on another rank, or else it comes from rounding in fused kernels"
    elif maker is None:
        cause = (
            "it does not appear when the graph is run op by op, so it comes from rounding in fused kernels"
        )
    else:
        named = dict(zip(reversed(graph.inputs), reversed(labels)))
        label = named.get(maker, "an array that it closed over" if labels else "an array")
        cause = f"it was already in an input: {label}, a {maker.type}"
    return FloatingPointError(f"{found}: {cause}.")


def routine_name(routine: object) -> str:
    return type(routine).__name__.strip("_").lower()


def _described(node: Node) -> str:
    name, operands = node.primitive.label(**node.params), node.operands
    if node.primitive is ROUTINE:
        params = ROUTINE.params(node)
        name, operands = routine_name(params["routine"]), operands[params["captures"] :]
    return f"{name}({', '.join(str(operand.type) for operand in operands)})"

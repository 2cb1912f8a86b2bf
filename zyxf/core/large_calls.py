"""Outside `jit`, runs a library's function of many ops as one compiled program, if its arrays are large.

The program is for a flat array of any length, so a new shape compiles nothing. Only shapes decide whether it
is used, so equal inputs give equal bits at every call.
"""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from zyxf.core import eager
from zyxf.core.array import Array
from zyxf.core.nan_checks import checks_values
from zyxf.core.tracing import ONLY_CONCRETE, state, trace_body
from zyxf.graph import dims
from zyxf.graph.dims import Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph
from zyxf.graph.sizing import conditions, first_unmet
from zyxf.graph.types import ArrayType
from zyxf.runtime.discovery import default_device
from zyxf.settings import config, tracing_options

Function = Callable[..., Array]
_LENGTH = dims.named("length", 2**20)


def mapped(function: Function, *operands: Array, tables: Sequence[Array] = (), options: tuple = ()) -> Array:
    """`function(*operands, *tables, *options)`, whose every element depends on the same one of `operands`."""
    shapes = {x.shape for x in operands} - {()}
    if len(shapes) == 1 and _suits(function, shape := shapes.pop(), (*operands, *tables)):
        flat = (x._type.with_shape((_LENGTH,)) if x.shape else x._type for x in operands)
        graph = _traced(function, (*flat, *(table._type for table in tables)), options, tracing_options())
        if (result := _run(graph, (*operands, *tables), shape)) is not None:
            return result
    return function(*operands, *tables, *options)


def in_one_call(sampler: Callable[[Array, Shape, DType], Array]) -> Callable[[Array, Shape, DType], Array]:
    """Decorates a sampler whose values depend on their count, and not otherwise on the shape."""

    @functools.wraps(sampler)
    def sample(key: Array, shape: Shape, dtype: DType) -> Array:
        if _suits(sampler, shape, (key,)):
            graph = _traced(sampler, (key._type,), ((_LENGTH,), dtype), tracing_options())
            if (result := _run(graph, (key,), shape)) is not None:
                return result
        return sampler(key, shape, dtype)

    return sample


def _suits(function: Function, shape: Shape, operands: Sequence[Any]) -> bool:
    if state.stack or dims.estimate(dims.product(shape)) < eager.LARGE_SIZE:
        return False
    # A function that is made anew for each call would be compiled for each.
    is_lasting = "<" not in _name(function)
    return (
        is_lasting
        and ONLY_CONCRETE.issuperset(map(type, operands))
        and (eager.committed_device(operands) or default_device()).backend != "numpy"
        and not (config.read("disable_jit") or checks_values())
    )


def _name(function: Function) -> str:
    return getattr(inspect.unwrap(function), "__qualname__", "<unnamed>")


@functools.lru_cache(maxsize=256)
def _traced(function: Function, types: tuple[ArrayType, ...], options: tuple, _: Hashable) -> Graph | None:
    """None if it closes over an array."""
    closed = trace_body(lambda *operands: [function(*operands, *options)], types, _name(function).strip("_"))
    return None if closed.captures else closed.graph


def _run(graph: Graph | None, operands: Sequence[Any], shape: Shape) -> Array | None:
    sizes = {"length": dims.fixed(dims.product(shape))}
    if graph is None or first_unmet(conditions(graph), sizes) is not None:
        return None
    committed = eager.committed_device(operands)
    executable = eager.compiled(graph, committed or default_device(), autotune=False)
    # An array's memory is the same whether or not it is flat.
    types = [graph.outputs[0].type.with_shape(shape)]
    return eager.run_executable(executable, operands, types, committed, sizes)[0]


def clear_large_calls() -> None:
    _traced.cache_clear()

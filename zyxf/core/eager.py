"""Runs primitives and compiled graphs on concrete arrays."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from zyxf.core.array import Array, ConcreteArray, mark_donated
from zyxf.core.nan_checks import checks_values, fault_error, fault_in
from zyxf.core.packed import Formats, formats_of, taking_words
from zyxf.core.source import user_line
from zyxf.graph import calls, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.array_ops import PARTIAL_ARGSORT
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.dims import Dim
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.nodes import Graph, Primitive, Value, structure_key
from zyxf.graph.opaque import BARRIER
from zyxf.graph.patterns import registry
from zyxf.graph.patterns.offers import with_offers, without_offers
from zyxf.graph.quantised import with_packed_inputs
from zyxf.graph.scalar_ops import ERF, ERFC, ERFINV, SIGMOID, ScalarOp
from zyxf.graph.sizing import conditions, first_unmet, memoised_specialisation, with_typical_sizes
from zyxf.graph.types import ArrayType
from zyxf.graph.user_kernels import USER_KERNEL
from zyxf.runtime.discovery import default_device
from zyxf.runtime.interface.device import PART_WAY, Buffer, Device, Executable
from zyxf.runtime.process.aligned import FEWEST_SHARED_BYTES, aligned_empty
from zyxf.runtime.reporting import timeline
from zyxf.runtime.reporting.progress import counting
from zyxf.settings import config

logger = logging.getLogger("zyxf")
# The parameters that hold extents, and so become arguments of a one-op kernel.
_EXTENT_PARAMS = ("shape", "starts", "size")
_VECTOR_WIDTH = 4
# From this many elements on, some kernels soon repay the time that a CPU takes to compile them.
LARGE_SIZE = 2**18
_SLOW_IN_NUMPY = frozenset({ERF, ERFC, ERFINV, SIGMOID, PARTIAL_ARGSORT})


def committed_device(arrays: Sequence[ConcreteArray]) -> Device | None:
    device = None
    for array in arrays:
        if array.committed is not None and array.committed is not device:
            if device is not None:
                raise ValueError(
                    f"Arrays on {device} and {array.committed} cannot be used together. "
                    "Move one with zyxf.device_put."
                )
            device = array.committed
    return device


def run_primitive(
    primitive: Primitive, operands: Sequence[ConcreteArray], params: Mapping[str, Any]
) -> list[Array]:
    results = _run_primitive(primitive, operands, params)
    # An operation that only spells a NaN, or passes one on, may be within a function that will drop it.
    if (
        checks_values()
        and primitive is not prim.CONSTANT
        and not primitive.is_collective
        and (fault := fault_in(results, operands))
    ):
        graph = one_node_graph(primitive, [operand._type for operand in operands], tuple(params.items()))
        raise fault_error(fault, graph, operands, primitive.label(**params))
    return results


def _run_primitive(
    primitive: Primitive, operands: Sequence[ConcreteArray], params: Mapping[str, Any]
) -> list[Array]:
    operand_types = tuple([operand._type for operand in operands])
    if isinstance(primitive, ScalarOp):
        types = _scalar_op_types(primitive, operand_types)
    else:
        types = primitive.result_types(list(operand_types), params)
    committed = committed_device(operands)
    device = committed or default_device()
    if primitive is calls.JIT:
        jit = cast(calls.JitParams, params)
        body, sizes = jit["body"], dict(jit.get("sizes", ()))
        if sizes and first_unmet(conditions(body), sizes) is not None:
            body, sizes = memoised_specialisation(body, jit["sizes"]), {}
        executable = compiled(body, device, formats=formats_of(operands), autotune=jit.get("autotune"))
        return run_executable(executable, operands, types, committed, sizes)
    is_control_flow = primitive.has_subgraphs or primitive is USER_KERNEL
    is_for_numpy = device.shares_host_memory and not (
        primitive in _SLOW_IN_NUMPY and operands[0].size >= LARGE_SIZE and device.backend != "numpy"
    )
    is_for_host = is_for_numpy or primitive.is_step or primitive.is_collective
    formats = formats_of(operands) if is_control_flow or not is_for_host else None
    # A selection's kernels depend on the length of its rows.
    if formats or is_control_flow or (primitive is PARTIAL_ARGSORT and not is_for_host):
        executable = _compile_node(LoneNode(primitive, operand_types, params), device, formats)
        return run_executable(executable, operands, types, committed)
    if primitive is BARRIER:
        return list(operands)
    if is_for_host or _are_scalars_at_hand(operands, types):
        contents = [operand._read() for operand in operands]
        if isinstance(primitive, ScalarOp) and _can_fill(primitive, contents[-1].dtype, types[0]):
            with np.errstate(all="ignore"):
                results = [
                    primitive.function(
                        *contents, out=aligned_empty(types[0].shape, dtypes.storage(types[0].dtype))
                    )
                ]
        else:
            results = evaluate_primitive(primitive, contents, params)
        return [ConcreteArray(type, result, None, committed) for type, result in zip(types, results)]
    if _keeps_bytes(primitive, operand_types, types[0]):
        buffer = operands[0]._buffer_on(device)
        buffer.shared = True
        return [ConcreteArray(types[0], None, buffer, committed)]
    executable, sizes = _one_op_kernel(primitive, operand_types, tuple(params.items()), device)
    return run_executable(executable, operands, types, committed, sizes)


@functools.lru_cache(maxsize=4096)
def _scalar_op_types(op: ScalarOp, operand_types: tuple[ArrayType, ...]) -> tuple[ArrayType, ...]:
    return op.result_types(list(operand_types), {})


def _are_scalars_at_hand(operands: Sequence[ConcreteArray], results: Sequence[ArrayType]) -> bool:
    return all(x._host is not None and not x.shape for x in operands) and not any(t.shape for t in results)


def _can_fill(op: ScalarOp, dtype: np.dtype, result: ArrayType) -> bool:
    """Whether the op is one NumPy call whose result is worth placing where a kernel can read it."""
    shape: tuple[Any, ...] = result.shape
    is_large = math.prod(shape) * result.dtype.itemsize >= FEWEST_SHARED_BYTES
    return is_large and isinstance(op.function, np.ufunc) and dtypes.arithmetic(dtype) == dtype


def _keeps_bytes(primitive: Primitive, operands: Sequence[ArrayType], result: ArrayType) -> bool:
    if primitive is prim.CAST:
        return operands[0].dtype == result.dtype
    return primitive is prim.RESHAPE or primitive is prim.BITCAST


def compiled(
    graph: Graph,
    device: Device,
    donated: frozenset[int] = frozenset(),
    formats: Formats | None = None,
    autotune: bool | None = None,
) -> Executable:
    """With `formats`, it takes packed operands. If `autotune` is None, the option of that name decides."""
    is_tuned = config.read("autotune") if autotune is None else autotune
    budget = config.read("autotune_seconds") if is_tuned else None
    graph = _for_device(graph, device)
    if formats is not None:
        graph, donated = taking_words(graph, formats, donated)
    executable = graph.derived.get((device, donated, budget))
    if executable is None:
        executable = graph.derived[device, donated, budget] = _compile(
            with_typical_sizes(graph), device, donated, budget
        )
    return executable


def _for_device(graph: Graph, device: Device) -> Graph:
    """The numpy device would compute every alternative of an `either`, so it is offered none."""
    return without_offers(graph) if device.backend == "numpy" else with_offers(graph)


def _compile(
    graph: Graph,
    device: Device,
    donated: frozenset[int] = frozenset(),
    budget: float | None = None,
) -> Executable:
    """With a `budget` of seconds, it is tuned, unless the device has no kernels to choose among."""
    start = time.perf_counter()
    # This can happen during a trace, and the templates that compare dimensions are not zyxf's Python.
    with timeline.compile_phase("compiling", graph.name), dims.strict_comparisons(False):
        if budget is None or device.backend == "numpy":
            executable = device.compile(graph, donated)
        else:
            # Imported late, so that `import zyxf` stays quick.
            from zyxf.tuning.compiling import compile_tuned

            executable = compile_tuned(graph, cast(Any, device), donated, budget)
    if config.read("log_compiles"):
        seconds = time.perf_counter() - start
        logger.warning("Finished the compilation of %s for %s in %.3f s.", graph.name, device, seconds)
    return executable


def run_executable(
    executable: Executable,
    arguments: Sequence[ConcreteArray],
    types: Sequence[ArrayType],
    committed: Device | None,
    sizes: Mapping[str, int] | None = None,
) -> list[Array]:
    device = executable.device
    buffers = [
        b if (b := x._buffer) and b.device is device else _upload(x, arguments, device) for x in arguments
    ]
    if executable.donated:
        results = _run_donating(executable, arguments, buffers, sizes or {})
    else:
        results = executable.run(buffers, sizes or {})
    if len(results) == 1:
        return [ConcreteArray(types[0], None, results[0], committed)]
    return [ConcreteArray(type, None, result, committed) for type, result in zip(types, results)]


def _upload(argument: ConcreteArray, arguments: Sequence[ConcreteArray], device: Device) -> Buffer:
    """Moving a model can take long, so a large array brings the rest, in view."""
    if argument._buffer is None and argument.shape and argument.nbytes >= FEWEST_SHARED_BYTES:
        waiting = [array for array in arguments if array._buffer is None]
        for array in counting(f"moving arrays to {device}", waiting, lambda array: array.nbytes):
            array._buffer_on(device)
    return argument._buffer_on(device)


def _run_donating(
    executable: Executable,
    arguments: Sequence[ConcreteArray],
    buffers: list[Buffer],
    sizes: Mapping[str, int],
) -> Sequence[Buffer]:
    repeats = len(set(buffers)) < len(buffers)
    for position in executable.donated:
        # Memory that anything else can still see must not be overwritten.
        buffer = buffers[position]
        if buffer.shared or (repeats and buffers.count(buffer) > 1):
            buffers[position] = executable.device.duplicate(buffer)
    try:
        results = executable.run(buffers, sizes)
        mark_donated([arguments[position] for position in executable.donated], user_line())
    except BaseException as error:
        # Ctrl-C can come at any point. What may be half overwritten must not pass for the argument.
        if not isinstance(error, Exception) or PART_WAY in getattr(error, "__notes__", ()):
            mark_donated([arguments[position] for position in executable.donated], user_line())
        raise
    return results


def one_node_graph(
    primitive: Primitive, types: Sequence[ArrayType], params: Sequence[tuple[str, Any]]
) -> Graph:
    builder = GraphBuilder()
    inputs = [Value(type) for type in types]
    graph = builder.finish(inputs, builder.add(primitive, inputs, dict(params)))
    return dataclasses.replace(graph, name=primitive.name)


class LoneNode:
    """The cache key of one node. Loops and branches are traced afresh at each call, so it is structural."""

    def __init__(self, primitive: Primitive, types: tuple[ArrayType, ...], params: Mapping[str, Any]) -> None:
        self.node = primitive, types, tuple(params.items())
        self._key = primitive, types, structure_key(params), registry.active()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LoneNode) and self._key == other._key


@functools.lru_cache(maxsize=256)
def _compile_node(lone: LoneNode, device: Device, formats: Formats | None) -> Executable:
    graph = _for_device(one_node_graph(*lone.node), device)
    return _compile(graph if formats is None else with_packed_inputs(graph, formats), device)


@functools.lru_cache(maxsize=4096)
def _one_op_kernel(
    primitive: Primitive, types: tuple[ArrayType, ...], params: tuple[tuple[str, Any], ...], device: Device
) -> tuple[Executable, dict[str, int]]:
    """An executable that takes its extents as arguments, and their values for these operands."""
    generalised: dict[int, Dim] = {0: 0, 1: 1}
    sizes: dict[str, int] = {}
    magnitudes: list[int] = []

    def generalise(extent: Any) -> Any:
        if type(extent) is tuple:
            return tuple(map(generalise, extent))
        if extent not in generalised:
            # A kernel is shared by extents within a factor of 16 that agree on filling whole vectors.
            multiple = _VECTOR_WIDTH if extent % _VECTOR_WIDTH == 0 else 1
            magnitudes.append(2 * 16 ** ((extent // multiple).bit_length() // 4))
            name = f"n{len(sizes)}"
            sizes[name] = extent // multiple
            generalised[extent] = multiple * dims.named(name, magnitudes[-1])
        return generalised[extent]

    types = tuple(ArrayType(generalise(type.shape), type.dtype) for type in types)
    params = tuple((name, generalise(param) if name in _EXTENT_PARAMS else param) for name, param in params)
    return _compile_one_op(primitive, types, params, tuple(magnitudes), device), sizes


@functools.lru_cache(maxsize=4096)
def _compile_one_op(
    primitive: Primitive,
    types: tuple[ArrayType, ...],
    params: tuple[tuple[str, Any], ...],
    magnitudes: tuple[int, ...],
    device: Device,
) -> Executable:
    """`magnitudes` only keys the cache, since named sizes compare equal whatever is typical of them."""
    return _compile(one_node_graph(primitive, types, params), device)


def clear_kernels() -> None:
    _compile_node.cache_clear()
    _one_op_kernel.cache_clear()
    _compile_one_op.cache_clear()

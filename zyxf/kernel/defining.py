"""Kernels that are written with the builder."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from zyxf.graph import dtypes
from zyxf.graph.dims import product
from zyxf.graph.user_kernels import Signature
from zyxf.kernel.arrays import Ref
from zyxf.kernel.builder import Builder
from zyxf.kernel.calling import Kernel
from zyxf.kernel.recorder import Recorder
from zyxf.lower.analysis.elemental import memory_dtype
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.ir.passes import prune
from zyxf.lower.user.code import BuiltCode, parameter_names
from zyxf.lower.user.placing import UserProgram


def define(*, results: Any, groups: Any, group_size: Any = 128) -> Callable[[Callable[..., None]], Kernel]:
    """A decorator that turns a Python function into a kernel for every device.

    The function describes one work-item. It takes a `Builder`, the arguments, the results to fill, and after
    a `*` any static parameters. It runs once for each set of types and parameters, to record the kernel.

    Each of the three options may also be a function of the arguments' types, and of the static parameters
    that it names.

    Args:
        results: Something with the result's `shape` and `dtype`, or a tuple of such for several results.
        groups: How many work-groups to launch, as a count or a shape.
        group_size: The number of work-items in each group.

    Returns:
        A decorator that makes a `Kernel`.

    Example:
        >>> @zyxf.kernel.define(results=lambda x: x, groups=1)
        ... def scaled(k, x, y, *, factor=2):
        ...     for i in k.spread(x.size):
        ...         y[i] = x[i] * factor
        >>> print(scaled(jnp.arange(3.0), factor=10))
        [ 0. 10. 20.]
    """
    return lambda function: _BuiltKernel(function, results, groups, group_size)


class _BuiltKernel(Kernel):
    def __init__(self, function: Callable[..., None], *declared: Any) -> None:
        name, parameters = getattr(function, "__name__", "kernel"), inspect.signature(function).parameters
        static = {p.name: p.default for p in parameters.values() if p.kind is p.KEYWORD_ONLY}
        arrays = [p for p in parameters.values() if p.name not in static]
        if len(arrays) < 2 or any(
            p.kind > p.POSITIONAL_OR_KEYWORD or p.default is not p.empty for p in arrays
        ):
            raise TypeError(
                f"The function of the kernel {name!r} must take a builder, each argument and each result, "
                f"then after a * its static parameters, but takes {inspect.signature(function)}."
            )
        super().__init__(name, [p.name for p in arrays[1:]], static, *declared)
        self.__doc__, self._function = function.__doc__, function

    def _code(self, signature: Signature, parameters: Mapping[str, Any]) -> BuiltCode:
        recorder, count = Recorder(signature), len(signature.operands)
        types = (*signature.operands, *signature.results)
        buffers = tuple(
            Buffer(name, memory_dtype(type.dtype), type.size, "global", writable=position >= count)
            for position, (name, type) in enumerate(zip(parameter_names(self._names, count), types))
        )
        refs = [
            Ref(recorder, name, buffer, type.shape, dtypes.storage(type.dtype))
            for name, buffer, type in zip(self._names, buffers, types)
        ]
        if product(signature.grid) == 0:
            recorder.scope.facts = ix.NEVER
        if self._function(Builder(recorder, signature.grid), *refs, **parameters) is not None:
            raise recorder.error("its function returned a value. Store into the results instead.")
        snippet = prune(recorder.finish())
        stored = {step.buffer for step in ir.walk(snippet) if isinstance(step, ir.Store)}
        for name, buffer in zip(self._names[count:], buffers[count:]):
            if buffer.size != 0 and (buffer not in stored or product(signature.grid) == 0):
                raise recorder.error(f"nothing is stored in its result {name}.")
        return BuiltCode.of(
            UserProgram(buffers, tuple(recorder.arrays), recorder.groups, recorder.item, snippet)
        )

"""Runs a program from a file."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zyxf.core import eager, pytree
from zyxf.core.array import ConcreteArray, is_array_like
from zyxf.core.nan_checks import checks_values, fault_in
from zyxf.core.pytree import PyTreeDef
from zyxf.core.source import user_line
from zyxf.core.tracing import live, to_array
from zyxf.errors import DeviceError
from zyxf.graph import dtypes
from zyxf.graph.dims import resolve_within, solve_sizes
from zyxf.graph.types import ArrayType
from zyxf.io.contents import prefixing_errors
from zyxf.runtime.discovery import default_device
from zyxf.runtime.driver.device import DriverDevice
from zyxf.runtime.execution.runner import PlanRunner
from zyxf.runtime.interface.device import Device
from zyxf.runtime.reporting.program import CompiledProgram
from zyxf.runtime.reporting.progress import CompileProgress
from zyxf.settings import config, enable_x64
from zyxf.transforms.saved import files
from zyxf.transforms.saved.needs import Needs, shortfalls
from zyxf.transforms.saved.structures import assembled, level_of, nodes, stand_in
from zyxf.transforms.staging.stages import Compiled, ShapeDtypeStruct

_WIDE = (dtypes.INT64, dtypes.UINT64, dtypes.FLOAT64, dtypes.COMPLEX128)
_MOST_STRUCTURES = 16


class Loaded(Compiled):
    """A compiled function from a file. It has a plan, but no graph."""

    def __init__(self, path: Path, device: Device | None) -> None:
        with prefixing_errors(f"Cannot load {path}"):
            self._program = program = files.read(path)
        self._path = path
        self._committed = device
        chosen = _suitable(device or default_device(), program.needs, path)
        try:
            named = CompiledProgram(path.name, chosen, program.plan)
            self._executable = PlanRunner(chosen, named, program.donated, CompileProgress())
        except DeviceError as error:
            raise DeviceError(f"Cannot load {path}: {error}") from None
        self._is_fixed = all(isinstance(dim, int) for type in program.argument_types for dim in type.shape)
        # For each structure of arguments that has been accepted, what builds the results.
        self._unflatteners: dict[PyTreeDef, Callable[[Any], Any]] = {}

    @property
    def in_info(self) -> Any:
        """`(args, kwargs)`, with a `ShapeDtypeStruct` for each array."""
        return _info(self._program.argument_levels, self._program.argument_types)

    @property
    def out_info(self) -> Any:
        return _info(self._program.result_levels, self._program.result_types)

    def save(self, path: str | os.PathLike[str]) -> None:
        files.write(Path(path), self._program)

    def __repr__(self) -> str:
        return f"load_compiled({str(self._path)!r})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        program = self._program
        leaves, structure = pytree.flatten((args, kwargs))
        unflatten = self._unflatteners.get(structure) or self._accept(structure)
        arrays = [self._checked(leaf, position, structure) for position, leaf in enumerate(leaves)]
        sizes, types = {}, program.result_types
        if not self._is_fixed:
            try:
                sizes = solve_sizes(
                    (type.shape for type in program.argument_types), (x.shape for x in arrays)
                )
            except TypeError as error:
                raise TypeError(f"The arguments' sizes do not suit {self._path}. {error}") from None
            types = [type.with_shape(resolve_within(type.shape, sizes)) for type in types]
        operands = program.constants + arrays
        results = eager.run_executable(self._executable, operands, types, self._committed, sizes)
        if checks_values() and (fault := fault_in(results)):
            raise FloatingPointError(
                f"invalid value ({fault}) encountered in {self}, called at {user_line()}. A saved program "
                "has no graph to search. To find the line that made it, call the jitted function."
            )
        return unflatten(results)

    def _accept(self, structure: PyTreeDef) -> Callable[[Any], Any]:
        """A class in the results is taken from the argument that had it, if that argument has it now."""
        program, given = self._program, list(nodes(structure))
        for (place, node), expected in zip(given, program.argument_levels):
            if (level := level_of(node)) != expected:
                advice = " Leave static arguments out." * (place in ("[0]", "[1]"))
                raise TypeError(f"{self._path} takes {expected} at {_spelt(place)}, but got {level}.{advice}")
        pairs = zip(program.result_levels, program.twins)
        parts = [stand_in(level) if twin is None else given[twin][1] for level, twin in pairs]
        if len(self._unflatteners) >= _MOST_STRUCTURES:
            self._unflatteners.clear()
        unflatten = self._unflatteners[structure] = assembled(parts).unflattener()
        return unflatten

    def _checked(self, leaf: Any, position: int, structure: PyTreeDef) -> ConcreteArray:
        type, format = self._program.argument_types[position], self._program.argument_formats[position]
        array = leaf
        if not isinstance(leaf, ConcreteArray) and is_array_like(leaf):
            # The program says how wide a number is, whatever this process's setting.
            is_numpy = isinstance(leaf, np.ndarray | np.generic)
            with enable_x64(type.dtype in _WIDE or (is_numpy and config.read("enable_x64"))):
                array = live(to_array(leaf))
            if not isinstance(array, ConcreteArray):
                raise TypeError(f"The program in {self._path} cannot be transformed, or called within jit.")
        if isinstance(array, ConcreteArray):
            if array._packing == format and array.dtype == type.dtype and _may_fit(array.shape, type.shape):
                return array
            found = _described(array._type, array._packing)
        else:
            found = f"{leaf.__class__.__name__}: {leaf!r:.80}"
        place = _spelt(pytree.leaf_names(structure, "")[position])
        raise TypeError(f"{self._path} takes {_described(type, format)} at {place}, but got {found}.")


def _may_fit(shape: tuple[Any, ...], pattern: tuple[Any, ...]) -> bool:
    if shape == pattern:
        return True
    return len(shape) == len(pattern) and all(n == m for n, m in zip(shape, pattern) if isinstance(m, int))


def _described(type: ArrayType, format: str | None) -> str:
    return f"{type} packed as {format}" if format else str(type)


def _spelt(place: str) -> str:
    return ("args" if place.startswith("[0]") else "kwargs") + place[3:]


def _info(levels: Sequence[Any], types: Sequence[ArrayType]) -> Any:
    structs = [ShapeDtypeStruct(type.shape, type.dtype, weak_type=type.weak_type) for type in types]
    return assembled(list(map(stand_in, levels))).unflatten(structs)


def _suitable(device: Device, needs: Needs, path: Path) -> DriverDevice:
    if not isinstance(device, DriverDevice) or device.target.dialect != needs.backend:
        raise DeviceError(
            f"Cannot load {path}: Its kernels are for the {needs.backend} back end, but the device is "
            f'{device!r}. Pass device=zyxf.devices("{needs.backend}")[0], or save the program for this one.'
        )
    if lacking := shortfalls(needs, device.target):
        raise DeviceError(
            f"Cannot load {path} on {device!r}: It needs {'; and '.join(lacking)}. "
            "Compile the function on this device, and save it again."
        )
    if device.target.is_gpu and not needs.is_gpu:
        message = f"{path} has a CPU's kernels, which are slow on {device!r}. Save the program from a GPU."
        warnings.warn(message, stacklevel=4)
    return device

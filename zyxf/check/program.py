"""A program to check, and its comparison with the evaluator."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import zyxf
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import Graph
from zyxf.lower.plan.steps import Kernel
from zyxf.runtime.interface.device import Device


class CheckProgram(NamedTuple):
    function: Callable[..., Any]
    arguments: Sequence[np.ndarray]
    # Relative to each expected value, plus the same share of 1. Whole numbers are exact in any order.
    tolerance: float = 0
    precision: str = "highest"
    # What the evaluator runs, if it cannot run `function`.
    meaning: Callable[..., Any] | None = None

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        is_wide = any(x.dtype.itemsize == 8 for x in self.arguments)
        with zyxf.enable_x64(is_wide), zyxf.default_matmul_precision(self.precision):
            yield

    def graph(self) -> Graph:
        with self.settings():
            return zyxf.jit(self.function).trace(*self.arguments).closed.graph


class WrongResult(AssertionError):
    """Kernels disagree with the evaluator."""


def whole(*shapes: tuple[int, ...], dtype: Any = np.float32) -> list[np.ndarray]:
    """Arrays of whole numbers from -9 to 9."""
    random = np.random.default_rng(0)
    return [random.integers(-9, 10, shape, np.int8).astype(dtype) for shape in shapes]


def compare(program: CheckProgram, device: Device, calls: int = 1) -> Sequence[Kernel]:
    """Runs `program` as kernels, and returns them. Raises WrongResult if they disagree with the evaluator."""
    arguments = program.arguments
    with program.settings():
        graph, captures = zyxf.jit(program.meaning or program.function).trace(*arguments).closed
        expected = evaluate(graph, [*(capture._read() for capture in captures), *arguments])
        compiled = zyxf.jit(program.function, device=device).lower(*arguments).compile()
        # All are held, so that no call finds an earlier one's results in its memory.
        results = [zyxf.tree.leaves(compiled(*arguments)) for _ in range(calls)]
    for call, arrays in enumerate(results, 1):
        for number, (actual, wanted) in enumerate(zip(arrays, expected, strict=True)):
            if difference := _difference(np.asarray(actual), np.asarray(wanted), program.tolerance):
                names = ", ".join(dict.fromkeys(kernel.name for kernel in compiled.kernels))
                raise WrongResult(f"Result {number} of call {call} {difference}.\nIts kernels: {names}")
    return compiled.kernels


def _difference(actual: np.ndarray, wanted: np.ndarray, tolerance: float) -> str | None:
    if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
        return f"is {actual.dtype}{list(actual.shape)}, and should be {wanted.dtype}{list(wanted.shape)}"
    if wanted.dtype.kind in "biu":
        agree = actual == wanted
    else:
        wide = actual.astype(np.float64), wanted.astype(np.float64)
        agree = np.isclose(*wide, rtol=tolerance, atol=tolerance, equal_nan=True)
    if agree.all():
        return None
    first = np.unravel_index(np.argmin(agree), agree.shape)
    return (
        f"is wrong in {np.count_nonzero(~agree):,} of {agree.size:,} elements. "
        f"At {list(map(int, first))} it is {actual[first]}, and should be {wanted[first]}"
    )

"""Checks derivatives against finite differences."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zyxf.core import pytree
from zyxf.core.array import Array, type_of
from zyxf.core.tracing import to_array
from zyxf.graph import dtypes
from zyxf.transforms.autodiff.derivatives import jvp, require_floats, vjp

__all__ = ["check_grads", "check_jvp", "check_vjp"]

_STEP = 1e-4


class _Accuracy(NamedTuple):
    tolerance: float
    # A step that rounding does not swamp.
    step: float


# By the width of a float, in bytes.
_ACCURACIES = {2: _Accuracy(1e-2, 2**-4), 4: _Accuracy(2e-3, 2**-8), 8: _Accuracy(1e-5, 2**-18)}


def _accuracy(*trees: Any) -> _Accuracy:
    """That of the narrowest float in `trees`."""
    found = [type_of(leaf).dtype for leaf in pytree.flatten(trees)[0]]
    return _ACCURACIES[
        min((dtypes.real_part(dtype).itemsize for dtype in found if dtypes.is_inexact(dtype)), default=8)
    ]


def _random_tangents(tree: Any, random: np.random.RandomState) -> Any:
    def tangent(leaf: Any) -> np.ndarray:
        shape, dtype = np.shape(leaf), to_array(leaf).dtype
        if not dtypes.is_inexact(dtype):
            return np.zeros(shape, dtypes.FLOAT0)
        imaginary = 1j * random.standard_normal(shape) if dtypes.is_complex(dtype) else 0
        return np.asarray(random.standard_normal(shape) + imaginary).astype(dtype)

    return pytree.map_leaves(tangent, tree)


def _floats(tree: Any) -> list[np.ndarray]:
    leaves = pytree.flatten(tree)[0]
    wide = {"f": np.float64, "c": np.complex128}
    return [
        np.asarray(leaf, wide[kind]) for leaf in leaves if (kind := dtypes.kind(type_of(leaf).dtype)) in wide
    ]


def _inner_product(left: Any, right: Any) -> np.ndarray:
    return np.asarray(sum((a * b).real.sum() for a, b in zip(_floats(left), _floats(right), strict=True)))


def _difference(f: Callable[..., Any], args: Any, tangents: Any, step: float) -> list[np.ndarray]:
    """The central difference of each floating-point result, along `tangents`."""
    leaves, structure = pytree.flatten(args)

    def moved(distance: float) -> list[Array]:
        points = (x + distance * t for x, t in zip(_floats(args), _floats(tangents)))
        return [to_array(np.asarray(x).astype(to_array(like).dtype)) for x, like in zip(points, leaves)]

    ahead, behind = (_floats(f(*structure.unflatten(moved(distance)))) for distance in (step, -step))
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind)]


class _Comparison(NamedTuple):
    atol: float
    rtol: float
    steps: tuple[float, ...]
    label: str

    @classmethod
    def of(cls, values: Any, atol: float | None, rtol: float | None, eps: float | None, label: str) -> Any:
        tolerance, safe_step = _accuracy(values)
        steps = (_STEP, safe_step) if eps is None else (eps,)
        return cls(tolerance if atol is None else atol, tolerance if rtol is None else rtol, steps, label)

    def require_close(self, actual: Any, expected: Any, what: str) -> None:
        for ours, theirs in zip(_floats(actual), _floats(expected), strict=True):
            rtol, atol = self.rtol * ours.size, self.atol * ours.size
            np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=f"{self.label} {what}".strip())

    def require_estimate(self, actual: Any, estimate: Callable[[float], Any], what: str) -> None:
        """A short step loses digits to rounding and a long one crosses kinks, so either may agree."""
        for step in self.steps:
            try:
                return self.require_close(actual, estimate(step), what)
            except AssertionError:
                if step == self.steps[-1]:
                    raise


def check_jvp(
    f: Callable[..., Any],
    f_jvp: Callable[..., Any],
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
    err_msg: str = "",
) -> None:
    """Raise AssertionError unless `f_jvp(args, tangents)` gives `f`'s result and its derivative."""
    args = pytree.map_leaves(to_array, tuple(args))
    require_floats(args, "check_jvp", ", or close over it")
    tangents = _random_tangents(args, np.random.RandomState(0))
    result, change = f_jvp(args, tangents)
    comparison = _Comparison.of((args, result), atol, rtol, eps, err_msg)
    comparison.require_close(result, f(*args), "primal")
    comparison.require_estimate(change, functools.partial(_difference, f, args, tangents), "tangent")


def check_vjp(
    f: Callable[..., Any],
    f_vjp: Callable[..., Any],
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
    err_msg: str = "",
) -> None:
    """Raise AssertionError unless `f_vjp(*args)` gives `f`'s result and its transposed derivative."""
    args, random = pytree.map_leaves(to_array, tuple(args)), np.random.RandomState(0)
    require_floats(args, "check_vjp", ", or close over it")
    result, pull_back = f_vjp(*args)
    comparison = _Comparison.of((args, result), atol, rtol, eps, err_msg)
    comparison.require_close(result, f(*args), "primal")
    tangents, cotangents = _random_tangents(args, random), _random_tangents(result, random)
    comparison.require_estimate(
        _inner_product(tangents, pull_back(cotangents)),
        lambda step: _inner_product(_difference(f, args, tangents, step), cotangents),
        "cotangent projection",
    )


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise AssertionError unless the derivatives of a function agree with finite differences.

    Every sequence of `modes` up to the length `order` is checked, along one random direction.

    Args:
        f: The function.
        args: The point to check at: its positional arguments, which are pytrees of floats.
        order: The highest derivative to check, from 1.
        modes: "fwd" for `jvp`, "rev" for `vjp`, or both.
        atol: The absolute tolerance. None suits the dtype. It is multiplied by each array's size.
        rtol: The relative tolerance, in the same way.
        eps: The step of the differences. None tries a short one, and then one that suits the dtype.

    Example:
        >>> zyxf.test_util.check_grads(jnp.tanh, (0.5,), order=2)
    """
    modes = (modes,) if isinstance(modes, str) else modes
    if order < 1 or not modes or not set(modes) <= {"fwd", "rev"}:
        raise ValueError(
            f"check_grads needs an order from 1 and the modes 'fwd' or 'rev', but got {order} and {modes}."
        )

    def check(f: Callable[..., Any], args: Any, order: int, within: str) -> None:
        random = np.random.RandomState(order)
        if "fwd" in modes:
            check_jvp(f, functools.partial(jvp, f), args, atol, rtol, eps, f"jvp{within}")
            if order > 1:
                pair = (args, _random_tangents(args, random))
                check(functools.partial(jvp, f), pair, order - 1, f" of jvp{within}")
        if "rev" in modes:
            check_vjp(f, functools.partial(vjp, f), args, atol, rtol, eps, f"vjp{within}")
            if order > 1:
                check(functools.partial(_pull_back_result, f), args, order - 1, f" of vjp{within}")

    check(f, tuple(args), order, "")


def _pull_back_result(f: Callable[..., Any], *args: Any) -> Any:
    """The result is its own cotangent, so that the transpose is differentiated in both of its operands."""
    result, pull_back = vjp(f, *args)
    return pull_back(result)

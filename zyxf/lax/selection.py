"""Functions that choose among their operands, and so decide where derivatives flow."""

from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.bounds import check_index
from zyxf.graph import dtypes
from zyxf.lax.operands import as_operand, of_one_dtype, require_one_shape


def select(pred: Any, on_true: Any, on_false: Any) -> Array:
    """Choose each element from one of two arrays. Unlike `numpy.where`, it does not broadcast or promote.

    Args:
        pred: Bools, either a scalar or of the arrays' shape.
        on_true: The values to take where `pred` is true.
        on_false: The values to take elsewhere, with the same shape and dtype.

    Returns:
        An array with the shape and dtype of `on_true`.

    Example:
        >>> print(lax.select(jnp.array([True, False]), jnp.array([1, 2]), jnp.array([10, 20])))
        [ 1 20]
    """
    return _select("select", pred, (on_false, on_true))


def select_n(which: Any, *cases: Any) -> Array:
    """Take each element from the array in `cases` whose number `which` holds at that position.

    The cases have one shape and dtype. `which` is a scalar or has that shape, and is clamped into range. It
    may be bool if there are at most two cases.
    """
    if not cases:
        raise ValueError("[select_n] Give at least one case.")
    return _select("select_n", which, cases)


def _select(name: str, which: Any, choices: tuple[Any, ...]) -> Array:
    which, cases = as_operand(name, which, "biu"), of_one_dtype(name, choices)
    require_one_shape(name, [which, *cases] if which.ndim else cases)
    if which.dtype == dtypes.BOOL:
        if len(cases) > 2:
            raise TypeError(f"[{name}] A bool cannot choose among {len(cases)} cases. Give an integer.")
        return ops.select(which, cases[-1], cases[0])
    check_index(name, which, len(cases), "cases", wraps=False)
    chosen = cases[0]
    for number, case in enumerate(cases[1 : dtypes.extremes(which.dtype)[1] + 1], 1):
        chosen = ops.select(ops.le(number, which), case, chosen)
    return chosen


def clamp(min: Any, x: Any, max: Any) -> Array:
    """Limit each element of `x` to the range from `min` to `max`, which are scalars or have its shape.

    Where `x` equals a limit, the derivative with respect to every operand is 0.
    """
    low, x, high = of_one_dtype("clamp", (min, x, max), "biufc")
    require_one_shape("clamp", [x, *(limit for limit in (low, high) if limit.ndim)])
    clamped = ops.minimum(ops.maximum(x, low), high)
    if not dtypes.is_float(x.dtype):
        return clamped
    # The selects change no value. They route derivatives, which max and min would split at a tie.
    clamped = ops.stop_gradient(clamped)
    clamped = ops.select(ops.and_(ops.lt(high, x), ops.eq(clamped, high)), high, clamped)
    clamped = ops.select(ops.and_(ops.lt(x, low), ops.lt(low, high)), low, clamped)
    return ops.select(ops.and_(ops.lt(low, x), ops.lt(x, high)), x, clamped)


def stop_gradient(x: Any) -> Any:
    """Pass a value through unchanged, but have every derivative treat it as a constant.

    Args:
        x: A pytree of arrays.

    Returns:
        A pytree with the same values.

    Example:
        >>> print(zyxf.grad(lambda x: x * lax.stop_gradient(x))(3.0))
        3.0
    """
    return pytree.map_leaves(lambda leaf: ops.stop_gradient(as_operand("stop_gradient", leaf)), x)

"""Convolution and correlation of whole arrays."""

from typing import Any

from zyxf import lax
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dims
from zyxf.numpy.promotion import promote_inexact
from zyxf.numpy.rearranging import flip


def convolved(
    name: str, x: Array, y: Array, mode: str, precision: Any, dtype: Any = None, late: bool = False
) -> Array:
    """The convolution along every axis. Mode "same" gives the middle, in the shape of `x`.

    Where the middle falls between two places, `late` takes the second.
    """
    require_mode(name, mode)
    if x.ndim != y.ndim or not x.size or not y.size:
        raise ValueError(
            f"[{name}] Expected arrays of one rank that are not empty, but got {x.shape} and {y.shape}."
        )
    require_containment(name, mode, list(zip(x.shape, y.shape)))
    # The smaller array is the kernel, whose size sets the work for each result.
    signal, kernel = (x, y) if x.size >= y.size else (y, x)
    padding = []
    for m, taps in zip(y.shape, kernel.shape):
        cut = {"full": 0, "same": m - 1, "valid": 2 * (taps - 1)}[mode]
        before = (cut + late) // 2
        padding.append((taps - 1 - before, taps - 1 - (cut - before)))
    return _sweep(signal, kernel, padding, precision, dtype)


def require_containment(name: str, mode: str, sizes: list[tuple[int, int]]) -> None:
    if mode == "valid" and not (all(n >= m for n, m in sizes) or all(n <= m for n, m in sizes)):
        first, second = zip(*sizes)
        raise ValueError(
            f"[{name}] In mode 'valid' one shape must contain the other, but got {first} and {second}."
        )


def require_mode(name: str, mode: str) -> None:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"[{name}] mode must be 'full', 'same' or 'valid', but got {mode!r}.")


def _sweep(signal: Array, kernel: Array, padding: Any, precision: Any, dtype: Any) -> Array:
    return lax.conv_general_dilated(
        signal[None, None],
        flip(kernel)[None, None],
        (1,) * signal.ndim,
        padding,
        precision=precision,
        preferred_element_type=dtype,
    )[0, 0]


def _vectors(name: str, a: Any, v: Any) -> list[Array]:
    x, y = promote_inexact(name, a, v)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError(
            f"[{name}] Expected vectors, but got shapes {x.shape} and {y.shape}. See scipy.signal."
        )
    return [x, y]


def _of_symbolic_length(
    name: str, x: Array, y: Array, mode: str, precision: Any, dtype: Any, late: dims.Dim = 0
) -> Array:
    """Either vector may turn out the longer, so the mode's part is cut from the full convolution."""
    require_mode(name, mode)
    signal, kernel = (y, x) if isinstance(x.size, int) else (x, y)
    full = _sweep(signal, kernel, [(kernel.size - 1, kernel.size - 1)], precision, dtype)
    least, most = dims.minimum(x.size, y.size), dims.maximum(x.size, y.size)
    parts = {
        "full": (0, full.size),
        "same": ((least - 1 + late) // 2, most),
        "valid": (least - 1, most - least + 1),
    }
    return ops.slice_axis(full, 0, *parts[mode])


def convolve(
    a: Any, v: Any, mode: str = "full", *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """The discrete convolution of two vectors.

    Args:
        a: A vector, of `n` elements.
        v: Another, of `m` elements.
        mode: "full" gives all `n + m - 1` overlaps, "same" the middle `max(n, m)`, and "valid" the complete
            ones.
        precision: On recent NVIDIA GPUs float32 is multiplied as TF32 by default. "highest" keeps all its
            bits.
        preferred_element_type: The dtype of the result, such as float32 for bfloat16 operands.

    Returns:
        A vector, of floats even for integers, unlike in NumPy.

    Example:
        >>> jnp.convolve(jnp.array([1, 2, 3]), jnp.array([1, 1]))
        Array([1., 3., 5., 3.], dtype=float32)
    """
    x, y = _vectors("convolve", a, v)
    if not isinstance(x.size * y.size, int):
        return _of_symbolic_length("convolve", x, y, mode, precision, preferred_element_type)
    longer, shorter = sorted([x, y], key=len, reverse=True)
    return convolved("convolve", longer, shorter, mode, precision, preferred_element_type)


def correlate(
    a: Any, v: Any, mode: str = "valid", *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """The cross-correlation of two vectors: `sum(a[j + k] * conj(v[j]))` over `j`, for each shift `k`.

    `mode` is as in `convolve`, but "valid" by default. Integers are converted to floats.
    """
    x, y = _vectors("correlate", a, v)
    if not isinstance(x.size * y.size, int):
        late = dims.minimum(dims.maximum(y.size - x.size, 0), 1)
        return _of_symbolic_length(
            "correlate", x, flip(y).conj(), mode, precision, preferred_element_type, late
        )
    longer, shorter = sorted([x, flip(y).conj()], key=len, reverse=True)
    return convolved("correlate", longer, shorter, mode, precision, preferred_element_type, len(x) < len(y))

"""The usual optimisers, each a chain of simpler transformations. A learning rate may be a schedule."""

from typing import Any

from zyxf.optim.combining import chain
from zyxf.optim.moments import scale_by_adam, scale_by_root_mean_square, trace
from zyxf.optim.protocol import GradientTransformation, ScalarOrSchedule
from zyxf.optim.scaling import add_decayed_weights, identity, scale_by_learning_rate
from zyxf.typing import DTypeLike


def _momentum(
    name: str, decay: float | None, nesterov: bool, dtype: DTypeLike | None = None
) -> GradientTransformation:
    if decay is not None:
        return trace(decay, nesterov, dtype)
    if nesterov or dtype is not None:
        option = "nesterov" if nesterov else "accumulator_dtype"
        raise ValueError(f"[{name}] `{option}` means nothing without momentum. Pass momentum=0.9, say.")
    return identity()


def sgd(
    learning_rate: ScalarOrSchedule,
    momentum: float | None = None,
    nesterov: bool = False,
    accumulator_dtype: DTypeLike | None = None,
) -> GradientTransformation:
    """Gradient descent, with momentum if it is given."""
    return chain(
        _momentum("sgd", momentum, nesterov, accumulator_dtype), scale_by_learning_rate(learning_rate)
    )


def adam(
    learning_rate: ScalarOrSchedule,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Adam. `b1` and `b2` are the decays of the average gradient and of its average square.

    >>> optimizer = optim.adam(1e-3)
    >>> state = optimizer.init(params)
    >>> updates, state = optimizer.update(zyxf.grad(loss)(params), state, params)
    >>> params = optim.apply_updates(params, updates)
    """
    return chain(
        scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov),
        scale_by_learning_rate(learning_rate),
    )


def adamw(
    learning_rate: ScalarOrSchedule,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: DTypeLike | None = None,
    weight_decay: ScalarOrSchedule = 1e-4,
    mask: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Adam, and each step takes `learning_rate * weight_decay` of each parameter that `mask` selects."""
    return chain(
        scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )


def rmsprop(
    learning_rate: ScalarOrSchedule,
    decay: float = 0.9,
    eps: float = 1e-8,
    initial_scale: float = 0.0,
    eps_in_sqrt: bool = True,
    centered: bool = False,
    momentum: float | None = None,
    nesterov: bool = False,
    bias_correction: bool = False,
) -> GradientTransformation:
    """Divide each gradient by its running root mean square, or if `centered` by its standard deviation."""
    return chain(
        scale_by_root_mean_square(decay, eps, initial_scale, eps_in_sqrt, centered, bias_correction),
        scale_by_learning_rate(learning_rate),
        _momentum("rmsprop", momentum, nesterov),
    )

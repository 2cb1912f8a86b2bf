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
    """Stochastic gradient descent, with or without momentum.

    Args:
        learning_rate: A number, or a schedule that gives one for each step.
        momentum: The share of the running sum of gradients that each step keeps, such as 0.9. None keeps no
            sum.
        nesterov: Whether to use Nesterov's momentum, which looks one step ahead.
        accumulator_dtype: The dtype that the running sum is stored in. None is each parameter's.

    Returns:
        A `GradientTransformation`, with `init` and `update`.

    Example:
        >>> optimizer, params = zyxf.optim.sgd(0.25), jnp.array([4.0, -2.0])
        >>> state = optimizer.init(params)
        >>> gradients = zyxf.grad(lambda w: (w * w).sum())(params)
        >>> updates, state = optimizer.update(gradients, state, params)
        >>> print(zyxf.optim.apply_updates(params, updates))
        [ 2. -1.]
    """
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
    """The Adam optimiser, which divides the average gradient by the root of its average square.

    Args:
        learning_rate: A number, or a schedule that gives one for each step.
        b1: The share of the average gradient that each step keeps.
        b2: The share of the average square that each step keeps.
        eps: Added after the square root, to avoid dividing by 0.
        eps_root: Added within the square root. Make it positive to differentiate through the optimiser.
        mu_dtype: The dtype that the average gradient is stored in. None is each parameter's.
        nesterov: Whether to use Nesterov's momentum, as NAdam does.

    Returns:
        A `GradientTransformation`, with `init` and `update`.

    Example:
        >>> optimizer, params = zyxf.optim.adam(0.1), {"w": jnp.array(1.0)}
        >>> state = optimizer.init(params)
        >>> for step in range(3):
        ...     gradients = zyxf.grad(lambda params: params["w"] ** 2)(params)
        ...     updates, state = optimizer.update(gradients, state, params)
        ...     params = zyxf.optim.apply_updates(params, updates)
        >>> print(f"{params['w']:.2f}")
        0.70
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
    """Adam with decoupled weight decay. Its `update` must be given the parameters.

    Args:
        learning_rate: A number, or a schedule that gives one for each step.
        b1: The share of the average gradient that each step keeps.
        b2: The share of the average square that each step keeps.
        eps: Added after the square root, to avoid dividing by 0.
        eps_root: Added within the square root. Make it positive to differentiate through the optimiser.
        mu_dtype: The dtype that the average gradient is stored in. None is each parameter's.
        weight_decay: Each step also takes `learning_rate * weight_decay` of each parameter away. It may be a
            schedule.
        mask: Which parameters decay, as for `masked`. None is all of them.
        nesterov: Whether to use Nesterov's momentum, as NAdam does.

    Returns:
        A `GradientTransformation`, with `init` and `update`.

    Example:
        >>> only_matrices = lambda params: zyxf.tree.map(lambda p: p.ndim > 1, params)
        >>> optimizer = zyxf.optim.adamw(0.5, weight_decay=0.5, mask=only_matrices)
        >>> params = {"w": jnp.ones((1, 1)), "b": jnp.ones(1)}
        >>> zeros = zyxf.tree.map(jnp.zeros_like, params)
        >>> updates, state = optimizer.update(zeros, optimizer.init(params), params)
        >>> params = zyxf.optim.apply_updates(params, updates)
        >>> print(params["w"], params["b"])
        [[0.75]] [1.]
    """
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
    """The RMSProp optimiser, which divides each gradient by its running root mean square.

    Args:
        learning_rate: A number, or a schedule that gives one for each step.
        decay: The share of the average square that each step keeps.
        eps: Keeps the divisor above 0.
        initial_scale: What the average square starts as.
        eps_in_sqrt: Whether `eps` is added within the square root, and not after it.
        centered: Whether to divide by the running standard deviation instead.
        momentum: The decay of a running sum of the steps. None keeps no sum.
        nesterov: Whether that momentum is Nesterov's, which looks one step ahead.
        bias_correction: Whether to correct the averages for having started at 0, as Adam does.

    Returns:
        A `GradientTransformation`, with `init` and `update`.

    Example:
        >>> optimizer, params = zyxf.optim.rmsprop(0.1, decay=0.75), jnp.array(1.0)
        >>> updates, state = optimizer.update(jnp.array(50.0), optimizer.init(params))
        >>> print(f"{updates:.2f}")
        -0.20
    """
    return chain(
        scale_by_root_mean_square(decay, eps, initial_scale, eps_in_sqrt, centered, bias_correction),
        scale_by_learning_rate(learning_rate),
        _momentum("rmsprop", momentum, nesterov),
    )

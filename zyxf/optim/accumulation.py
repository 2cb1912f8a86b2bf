"""Gradient accumulation: one step of an optimiser for several batches."""

from numbers import Integral
from typing import NamedTuple

from zyxf import lax, tree
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.optim.protocol import (
    GradientTransformation,
    OptState,
    Params,
    Schedule,
    Updates,
    checks_order,
    filled_like,
    first_count,
    next_count,
    stored_like,
    widened,
)


class MultiStepsState(NamedTuple):
    mini_step: Array
    gradient_step: Array
    inner_opt_state: OptState
    acc_grads: Updates


class MultiSteps:
    """An optimiser that sums the gradients of several calls, in float32 or wider, and then takes one step.

    The updates of the other calls are zeros. The inner optimiser, and so its schedules, count only steps.

    Args:
        opt: The inner optimiser.
        every_k_schedule: The number of calls to a step, or a function from the steps so far to that number.
        use_grad_mean: Whether `opt` is given the mean of the gradients, or else their sum.

    Example:
        >>> optimizer = zyxf.optim.MultiSteps(zyxf.optim.sgd(1.0), 2)
        >>> state = optimizer.init(jnp.zeros(1))
        >>> for gradient in (1.0, 3.0):
        ...     updates, state = optimizer.update(jnp.array([gradient]), state)
        ...     print(updates)
        [0.]
        [-2.]
    """

    def __init__(
        self, opt: GradientTransformation, every_k_schedule: int | Schedule, use_grad_mean: bool = True
    ) -> None:
        if not callable(every_k_schedule) and not (
            isinstance(every_k_schedule, Integral) and int(every_k_schedule) > 0
        ):
            raise ValueError(
                f"[MultiSteps] Expected a positive integer or a function, but got {every_k_schedule!r}."
            )
        self.inner_opt, self._calls, self._averages = opt, every_k_schedule, use_grad_mean

    def init(self, params: Params) -> MultiStepsState:
        """The first state."""
        totals = filled_like(tree.map(widened, params))
        return MultiStepsState(first_count(), first_count(), self.inner_opt.init(params), totals)

    def update(
        self, updates: Updates, state: MultiStepsState, params: Params = None
    ) -> tuple[Updates, MultiStepsState]:
        """Add one batch's gradients, and return the updates and the next state."""
        return checks_order(self._update)(updates, state, params)

    def _update(
        self, gradients: Updates, state: MultiStepsState, params: Params
    ) -> tuple[Updates, MultiStepsState]:
        totals = stored_like(
            tree.map(lambda total, g: total + widened(g), state.acc_grads, gradients), state.acc_grads
        )
        count, like = state.mini_step + 1, tree.map(jnp.asarray, gradients)

        def step() -> tuple[Updates, MultiStepsState]:
            merged = tree.map(lambda x: x / count.astype(x.dtype), totals) if self._averages else totals
            updates, inner = self.inner_opt.update(stored_like(merged, like), state.inner_opt_state, params)
            after = MultiStepsState(
                first_count(), next_count(state.gradient_step), inner, filled_like(totals)
            )
            return tree.map(widened, updates), after

        def wait() -> tuple[Updates, MultiStepsState]:
            return filled_like(tree.map(widened, like)), state._replace(mini_step=count, acc_grads=totals)

        calls = self._calls(state.gradient_step) if callable(self._calls) else self._calls
        return lax.cond(count >= calls, step, wait)

    def has_updated(self, state: MultiStepsState) -> Array:
        """Whether the call that returned `state` took a step."""
        return (state.mini_step == 0) & (state.gradient_step > 0)

    def gradient_transformation(self) -> GradientTransformation:
        """The same optimiser, as a `GradientTransformation`."""
        return GradientTransformation(self.init, self.update)

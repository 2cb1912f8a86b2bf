"""The loop of the rejection samplers."""

from collections.abc import Callable

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.random.keys import fold_in


def until_accepted(
    key: Array, wanted: Array, dtype: dtypes.DType, attempt: Callable[[Array], tuple[Array, Array]]
) -> Array:
    """Each `wanted` element's first accepted proposal, or else 0.

    `attempt(key)` gives proposals, and which are accepted.
    """

    def body(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        step, sample, done = state
        proposal, accepted = attempt(fold_in(key, step))
        return step + 1, jnp.where(done, sample, proposal), done | accepted

    start = ops.full((), 0, dtypes.UINT32), jnp.zeros(wanted.shape, dtype), ~wanted
    return lax.while_loop(lambda state: ~state[2].all(), body, start)[1]

"""`jax.experimental.shard_map`, whose arguments have another order and other names."""

from collections.abc import Callable
from typing import Any

import zyxf

__all__ = ["shard_map"]


def shard_map(f: Callable[..., Any], mesh: Any, in_specs: Any, out_specs: Any, check_rep: bool = True) -> Any:
    """As `zyxf.shard_map`."""
    return zyxf.shard_map(f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep)

"""What `jit(f).trace(...)`, `jit(f).lower(...)` and `jit(f).lower(...).compile()` return."""

from zyxf.transforms.staging.stages import Compiled, Lowered, Traced

__all__ = ["Compiled", "Lowered", "Traced"]

"""What `jit(f).trace(...)`, `jit(f).lower(...)` and `jit(f).lower(...).compile()` return."""

from zyxf.transforms.staging.stages import ArgInfo, Compiled, Lowered, Traced

__all__ = ["ArgInfo", "Compiled", "Lowered", "Traced"]

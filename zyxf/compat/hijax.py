"""The parts of `jax.experimental.hijax` that Flax calls as it loads."""

from types import SimpleNamespace
from typing import Any, NoReturn

from zyxf.compat.stand_ins import LackingDecorator, refuse

_FEATURE = "user-defined array types (hijax)"


class HiPrimitive:
    """It can be defined, but not applied."""

    def __init__(self, name: str) -> None:
        self.name = name

    def bind(self, *operands: Any, **parameters: Any) -> NoReturn:
        refuse(f"The primitive {self.name}", _FEATURE)


control_flow_allowed_effects = SimpleNamespace(
    add_type=LackingDecorator(_FEATURE).make("jax.experimental.hijax", "control_flow_allowed_effects")
)

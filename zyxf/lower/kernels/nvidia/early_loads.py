"""Takes the loads out of an epilogue that would wait for memory at each step, to be issued together."""

from typing import Any

from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer, Load, Snippet

# An epilogue that reads fewer bytes for each sum gains nothing.
_LEAST_BYTES = 8
# What a work-item's registers hold beside its sums.
_ROOM_BYTES = 192


def _is_streamed(load: Load) -> bool:
    """Whether it loads a new element for each sum, from a place that no data decides."""
    names = {variable.name for variable in load.index.variables}
    return not load.mask and names - {"batch"} == {"row", "vector"}


def with_early_loads(epilogue: Snippet) -> dict[str, Any]:
    """For a template: `early_loads`, to issue for `early_steps` at once, and the `epilogue` without."""
    places = {
        place: step for place, step in enumerate(epilogue) if isinstance(step, Load) and _is_streamed(step)
    }
    types = [load.result.type for load in places.values()]
    step_bytes = sum(max(type.dtype.itemsize * type.lanes, 4) for type in types)
    steps = next((steps for steps in (4, 2) if steps * step_bytes <= _ROOM_BYTES), None)
    if steps is None or sum(type.dtype.itemsize for type in types) < _LEAST_BYTES:
        return {"early_loads": []}
    rest = list(epilogue)
    for number, (place, load) in enumerate(places.items()):
        early = Buffer(f"early{number}", load.buffer.dtype, load.result.type.lanes, "register")
        rest[place] = Load(load.result, early, ix.ZERO, ())
    return {"early_loads": list(places.values()), "early_steps": steps, "epilogue": tuple(rest)}

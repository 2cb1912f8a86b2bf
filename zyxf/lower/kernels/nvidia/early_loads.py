"""Takes the loads out of an epilogue that would wait for memory at each step, to be issued together."""

from typing import Any

from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer, Load, Snippet

# An epilogue that reads fewer bytes for each sum gains nothing.
_LEAST_BYTES = 8
# What a work-item's registers hold beside its sums.
_ROOM_BYTES = 192
# The epilogue is written out for at most this many sums.
_MOST_LANES = 32


def _is_streamed(load: Load) -> bool:
    """Whether it loads a new element for each sum, from a place that no data decides."""
    names = {variable.name for variable in load.index.variables}
    return not load.mask and names - {"batch"} == {"row", "vector"}


def with_early_loads(epilogue: Snippet, has_own_warps: bool) -> dict[str, Any]:
    """For a template: `early_loads`, to issue for `early_steps` at once, and the `epilogue` without.

    An epilogue that `has_own_warps` holds no sums, and nothing else hides its waits.
    """
    places = {
        place: step for place, step in enumerate(epilogue) if isinstance(step, Load) and _is_streamed(step)
    }
    types = [load.result.type for load in places.values()]
    step_bytes = sum(max(type.dtype.itemsize * type.lanes, 4) for type in types)
    counts, least = ((16, 8, 4, 2), 1) if has_own_warps else ((4, 2), _LEAST_BYTES)
    most = _MOST_LANES // max((type.lanes for type in types), default=1)
    steps = next((steps for steps in counts if steps <= most and steps * step_bytes <= _ROOM_BYTES), None)
    if steps is None or sum(type.dtype.itemsize for type in types) < least:
        return {"early_loads": []}
    rest = list(epilogue)
    for number, (place, load) in enumerate(places.items()):
        early = Buffer(f"early{number}", load.buffer.dtype, load.result.type.lanes, "register")
        rest[place] = Load(load.result, early, ix.ZERO, ())
    return {"early_loads": list(places.values()), "early_steps": steps, "epilogue": tuple(rest)}

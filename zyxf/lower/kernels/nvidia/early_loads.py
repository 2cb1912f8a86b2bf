"""Takes the loads out of an epilogue that would wait for memory at each step, to be issued together."""

from typing import Any

from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer, Load, Snippet

# An epilogue that reads fewer bytes for each sum gains nothing, unless it has warps of its own.
_LEAST_BYTES = 8
# What a work-item's registers hold beside its sums.
_ROOM_BYTES = 192
# The epilogue is written out for at most this many sums.
_MOST_SUMS = 32


def with_early_loads(epilogue: Snippet, width: int, own_warps: int) -> dict[str, Any]:
    """For a template: `early_loads`, to issue for `early_steps` at once, and the `epilogue` without.

    A step takes `width` sums. `own_warps` hold no sums but two sets of loads, and the more of them there
    are, the fewer registers each has.
    """

    def is_early(load: Load) -> bool:
        """Whether no data decides its place, and it is worth a register."""
        names = {variable.name for variable in load.index.variables} - {"batch"}
        return not load.mask and (
            names == {"row", "vector"} or (own_warps > 0 and names in ({"row"}, {"vector"}))
        )

    places = {place: step for place, step in enumerate(epilogue) if isinstance(step, Load) and is_early(step)}
    types = [load.result.type for load in places.values()]
    step_bytes = sum(max(type.dtype.itemsize * type.lanes, 4) for type in types)
    counts, least = ((8, 4, 2, 1), 1) if own_warps else ((4, 2), _LEAST_BYTES)
    room = _ROOM_BYTES // (1 + own_warps // 4)
    steps = next((n for n in counts if n * width <= _MOST_SUMS and n * step_bytes <= room), None)
    if steps is None or sum(type.dtype.itemsize for type in types) < least:
        return {"early_loads": []}
    rest = list(epilogue)
    for number, (place, load) in enumerate(places.items()):
        early = Buffer(f"early{number}", load.buffer.dtype, load.result.type.lanes, "register")
        rest[place] = Load(load.result, early, ix.ZERO, ())
    return {"early_loads": list(places.values()), "early_steps": steps, "epilogue": tuple(rest)}

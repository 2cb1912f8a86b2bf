"""Which programs a device is checked on."""

from zyxf.check import arithmetic, large, skeletons, user_kernels
from zyxf.check.program import CheckProgram
from zyxf.lower.target import Target

# Any device can run these, and they are small enough for a simulator.
SMALL = {**skeletons.PROGRAMS, **arithmetic.PROGRAMS, **user_kernels.PROGRAMS}


def programs_for(target: Target) -> dict[str, CheckProgram]:
    """Between them they use every template that `target` can."""
    return {
        **SMALL,
        **(arithmetic.FLOAT64 if target.has_float64 else {}),
        **large.for_any_device(),
        **(large.for_tensor_cores() if target.matrix_unit else {}),
    }

"""Which values a GPU's compiler must not see through. `helpers/opaque.j2` lists the faults behind this."""

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Register

_NEGATING = {scalar.NEG, scalar.SUB, scalar.MUL, scalar.DIV, scalar.ABS, scalar.NOT, scalar.XOR}


class Hiding:
    """Follows one kernel's literals. It must be shown each constant and computation, in order."""

    def __init__(self) -> None:
        self._literals: dict[Register, np.ndarray] = {}
        # Those that a compiler can fold to a literal, or to a choice between literals.
        self._foldable: set[Register] = set()
        # Hidden where they are spelled, so no use of one need hide it again.
        self._negative_zeros: set[Register] = set()

    def hides_constant(self, step: ir.Constant) -> bool:
        value = self._literals[step.result] = step.literal.value
        self._foldable.add(step.result)
        if step.result.type.lanes == 1 and value == 0 and np.signbit(value):
            self._negative_zeros.add(step.result)
        return step.result in self._negative_zeros

    def hidden_operands(self, step: ir.Compute) -> tuple[Register, ...]:
        """A choice between literals is hidden where it becomes a float, or it could end as -0.0 and 1."""
        is_choice = step.op is scalar.SELECT
        values = tuple(step.operands[is_choice:])
        if not all(map(self._is_foldable, values)):
            return ()
        if dtypes.is_float(step.result.type.dtype):
            is_conversion = not dtypes.is_float(values[0].type.dtype)
            if is_choice or is_conversion:
                return tuple(filter(self.hides_chosen, values))
        self._foldable.add(step.result)
        return ()

    def hides_chosen(self, register: Register) -> bool:
        return self._is_foldable(register) and register not in self._negative_zeros

    def hides_result(self, step: ir.Compute) -> bool:
        return self._may_negate(step) or _may_read_a_rounded_half(step)

    def _may_negate(self, step: ir.Compute) -> bool:
        """Whether a compiler could find an integer negation here, as in `0 - x`, `x * -1` or `~x + 1`."""
        dtype = step.result.type.dtype
        if step.op not in _NEGATING or dtypes.kind(dtype) not in "iu":
            return False
        known = self._literals.get(step.operands[-1])
        return known is None or int(known.view(dtypes.signed(dtype))) < 0

    def _is_foldable(self, register: Register) -> bool:
        dtype, lanes = register.type
        return register in self._foldable and lanes == 1 and dtype != dtypes.BOOL


def _may_read_a_rounded_half(step: ir.Compute) -> bool:
    """Whether it gives a float's bits. A compiler finds those of a bfloat16 inside a float32's too."""
    source = step.operands[0].type.dtype
    return (
        step.op is prim.BITCAST
        and dtypes.is_float(source)
        and source.itemsize in (2, 4)
        and not dtypes.is_float(step.result.type.dtype)
    )

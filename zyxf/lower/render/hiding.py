"""Which values a compiler must not see through. `helpers/opaque.j2` lists the faults behind a GPU's."""

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Register

_NEGATING = {scalar.NEG, scalar.SUB, scalar.MUL, scalar.DIV, scalar.ABS, scalar.NOT, scalar.XOR}
# With a literal for any other operand, a compiler may reduce one of these to `x` or `-x`.
_SEEN_THROUGH = {scalar.NEG, scalar.ADD, scalar.SUB, scalar.MUL, scalar.DIV, prim.CAST}


def is_hidden_on_a_cpu(step: ir.Instruction, is_in_a_loop: bool) -> bool:
    # LLVM takes seconds to strength-reduce a hash of a loop's counter, so it may not see one.
    if isinstance(step, ir.Position):
        return is_in_a_loop
    # For x86, LLVM 14 can take `bits < 0` as true if it knows that the sign is clear and another bit set.
    return isinstance(step, ir.Compute) and _gives_bits_of_a_float(step)


class Hiding:
    """Follows a GPU kernel's literals. It must be shown each constant and computation, in order."""

    def __init__(self) -> None:
        self._literals: dict[Register, np.ndarray] = {}
        # Those that a compiler can fold to a literal, or to a choice between literals.
        self._foldable: set[Register] = set()
        # Hidden where they are spelled, so no use of one need hide it again.
        self._negative_zeros: set[Register] = set()
        self._signs = _SignTests(self._literals)

    def hides_constant(self, step: ir.Constant) -> bool:
        value = self._literals[step.result] = step.literal.value
        self._foldable.add(step.result)
        if step.result.type.lanes == 1 and value == 0 and np.signbit(value):
            self._negative_zeros.add(step.result)
        return step.result in self._negative_zeros

    def hidden_operands(self, step: ir.Compute) -> tuple[Register, ...]:
        """A choice between literals is hidden where it becomes a float, or it could end as -0.0 and 1."""
        self._signs.follow(step)
        is_choice = step.op is scalar.SELECT
        values = tuple(step.operands[is_choice:])
        if not all(map(self._is_foldable, values)):
            return tuple(filter(self.hides_chosen, values)) if self._signs.may_become_minimum(step) else ()
        if dtypes.is_float(step.result.type.dtype):
            is_conversion = not dtypes.is_float(values[0].type.dtype)
            if is_choice or is_conversion:
                return tuple(filter(self.hides_chosen, values))
        self._foldable.add(step.result)
        return ()

    def hides_chosen(self, register: Register) -> bool:
        return self._is_foldable(register) and register not in self._negative_zeros

    def hides_result(self, step: ir.Compute) -> bool:
        # The assembler merges their steps wrongly in several ways, so it may see only one at a time.
        is_narrow_signed = step.result.type.dtype in (dtypes.INT8, dtypes.INT16)
        return is_narrow_signed or self._may_negate(step) or _may_read_a_rounded_half(step)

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


class _SignTests:
    """Finds what could be `x < 0 ? x : 0`. It leaves `x > 0 ? x : 0` alone, which a maximum gets right."""

    def __init__(self, literals: dict[Register, np.ndarray]) -> None:
        self._literals = literals
        self._origins: dict[Register, Register] = {}
        # The origins of all that has been compared with zero.
        self._tested: set[Register] = set()
        # For each `0 < x`, that very `x`.
        self._positives: dict[Register, Register] = {}

    def follow(self, step: ir.Compute) -> None:
        varying = [x for x in step.operands if x not in self._literals]
        if len(varying) == 1 and step.op in _SEEN_THROUGH:
            self._origins[step.result] = self._origin(varying[0])
        elif step.op in (scalar.LT, scalar.LE) and any(map(self._is_float_zero, step.operands)):
            self._tested.update(map(self._origin, varying))
            if step.op is scalar.LT and self._is_float_zero(step.operands[0]):
                self._positives[step.result] = step.operands[1]

    def may_become_minimum(self, step: ir.Compute) -> bool:
        condition, *values = step.operands
        if step.op is not scalar.SELECT or not any(map(self._is_float_zero, values)):
            return False
        is_tested = not self._tested.isdisjoint(map(self._origin, values))
        return is_tested and self._positives.get(condition) is not values[0]

    def _origin(self, register: Register) -> Register:
        return self._origins.get(register, register)

    def _is_float_zero(self, register: Register) -> bool:
        return dtypes.is_float(register.type.dtype) and bool(self._literals.get(register) == 0)


def _gives_bits_of_a_float(step: ir.Compute) -> bool:
    source, result = step.operands[0].type.dtype, step.result.type.dtype
    return step.op is prim.BITCAST and dtypes.is_float(source) and not dtypes.is_float(result)


def _may_read_a_rounded_half(step: ir.Compute) -> bool:
    """A compiler finds the bits of a bfloat16 inside those of a float32 too."""
    return _gives_bits_of_a_float(step) and step.result.type.dtype.itemsize in (2, 4)

"""Which values a compiler must not see through. `helpers/opaque.j2` lists the faults behind a GPU's."""

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Register

_NEGATING = {scalar.NEG, scalar.SUB, scalar.DIV, scalar.ABS, scalar.NOT, scalar.XOR}
# With a literal for any other operand, each of these gives a multiple of its operand, or nearly.
_SCALING = {scalar.ADD, scalar.SUB, scalar.SHIFT_LEFT, prim.CAST, prim.BITCAST}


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
        self._choices = _FloatChoices(self._literals)
        # For an integer, the one that it is a multiple of.
        self._origins: dict[Register, Register] = {}

    def hides_constant(self, step: ir.Constant) -> bool:
        value = self._literals[step.result] = step.literal.value
        self._foldable.add(step.result)
        if step.result.type.lanes == 1 and value == 0 and np.signbit(value):
            self._negative_zeros.add(step.result)
        return step.result in self._negative_zeros

    def hidden_operands(self, step: ir.Compute) -> tuple[Register, ...]:
        """A choice between literals is hidden where it becomes a float, or it could end as -0.0 and 1."""
        self._choices.follow(step)
        is_choice = step.op is scalar.SELECT
        values = tuple(step.operands[is_choice:])
        if not all(map(self._is_foldable, values)):
            return tuple(x for x in self._choices.to_hide(step) if x not in self._negative_zeros)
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
        """Whether a compiler could find an integer negation here, as in `0 - x`, `x * -1` or `~x + 1`.

        Any multiple is one if the bits that are used are few enough: `3 * x << 30` is `-(x << 30)`.
        """
        dtype = step.result.type.dtype
        if dtypes.kind(dtype) not in "iu":
            return False
        origins = [self._origins.get(x, x) for x in step.operands if x not in self._literals]
        if len(origins) == 1 and step.op in _SCALING:
            self._origins[step.result] = origins[0]
        if step.op is scalar.MUL or (step.op is scalar.ADD and len(origins) > len(set(origins))):
            return True
        known = self._literals.get(step.operands[-1])
        return step.op in _NEGATING and (known is None or int(known.view(dtypes.signed(dtype))) < 0)

    def _is_foldable(self, register: Register) -> bool:
        dtype, lanes = register.type
        return register in self._foldable and lanes == 1 and dtype != dtypes.BOOL


class _FloatChoices:
    """Finds what could be `x < 0 ? x : 0`. It leaves `x > 0 ? x : 0` alone, which a maximum gets right.

    A compiler can find that two values are equal, or that one is zero, so neither need look it here.
    """

    def __init__(self, literals: dict[Register, np.ndarray]) -> None:
        self._literals = literals
        # The truth values and integers that come from the order of two floats.
        self._orders: set[Register] = set()
        # For each `0 < x`, that very `x`.
        self._positives: dict[Register, Register] = {}

    def follow(self, step: ir.Compute) -> None:
        first = step.operands[0]
        if step.op in (scalar.LT, scalar.LE) and dtypes.is_float(first.type.dtype):
            self._orders.add(step.result)
            if step.op is scalar.LT and self._is_zero(first):
                self._positives[step.result] = step.operands[1]
        elif not dtypes.is_float(step.result.type.dtype) and not self._orders.isdisjoint(step.operands):
            self._orders.add(step.result)

    def to_hide(self, step: ir.Compute) -> list[Register]:
        """One of the two values is enough, and a literal costs nothing to hide."""
        if step.op is not scalar.SELECT or not dtypes.is_float(step.result.type.dtype):
            return []
        condition, *values = step.operands
        zeros = list(filter(self._is_zero, values))
        if zeros:
            return [] if self._positives.get(condition) is values[0] or not self._orders else zeros
        could_be_zero = not any(value in self._literals for value in values)
        return values[1:] if could_be_zero and condition in self._orders else []

    def _is_zero(self, register: Register) -> bool:
        return bool(self._literals.get(register) == 0)


def _gives_bits_of_a_float(step: ir.Compute) -> bool:
    source, result = step.operands[0].type.dtype, step.result.type.dtype
    return step.op is prim.BITCAST and dtypes.is_float(source) and not dtypes.is_float(result)


def _may_read_a_rounded_half(step: ir.Compute) -> bool:
    """A compiler finds the bits of a bfloat16 inside those of a float32 too."""
    return _gives_bits_of_a_float(step) and step.result.type.dtype.itemsize in (2, 4)

"""What a kernel's function is given to build with."""

import builtins
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.kernel import arithmetic, control
from zyxf.kernel.arrays import Ref
from zyxf.kernel.matrices import Accumulator
from zyxf.kernel.python_blocks import PythonBlock
from zyxf.kernel.recorder import Recorder
from zyxf.kernel.subscripts import condition_of
from zyxf.kernel.values import Value, Variable, element_dtype, lanes_of, lanewise
from zyxf.lower.analysis.elemental import memory_dtype
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Buffer, Register, Type


def _function(op: ScalarOp, summary: str, arity: int = 1) -> Callable[..., Value]:
    def method(self: "Builder", *operands: Any) -> Value:
        if len(operands) != arity:
            raise self._recorder.error(f"{op.name} takes {arity} operands, but got {len(operands)}.")
        return lanewise(self._recorder, op, *operands)

    method.__doc__ = summary
    return method


class Builder:
    """The first argument of a function under `define`, with which it describes what one work-item does.

    Python's `if` and `for` run once, as the kernel is built. `when`, `range`, `spread` and `loop_while` run
    on the device. The mathematical functions take scalars or vectors.

    Attributes:
        item: This work-item's number within its work-group.
        group: This work-group's number, or a tuple of numbers if the grid has several axes.
        groups: The number of work-groups, or the grid's shape.
        group_size: The number of work-items in each work-group.
    """

    def __init__(self, recorder: Recorder, grid: Shape) -> None:
        self._recorder = recorder
        self._scratch: dict[np.dtype, Buffer] = {}
        *places, self.item = (
            Value(recorder, [arithmetic.from_index(recorder, ix.of(variable))])
            for variable in (*recorder.groups, recorder.item)
        )
        # For a grid with several axes, these two are tuples.
        self.group: Any = places[0] if len(grid) == 1 else tuple(places)
        self.groups: Any = grid[0] if len(grid) == 1 else grid
        self.group_size = recorder.group_size

    def variable(self, initial: Any, dtype: Any = None) -> Variable:
        """Make a scalar or a vector that the device's loops and branches can change, with `+=` or `set`."""
        recorder, shape = self._recorder, initial.shape if isinstance(initial, Value) else ()
        lanes = lanes_of(recorder, initial)
        dtype = arithmetic.common_dtype(*lanes) if dtype is None else element_dtype(dtype)
        variable = Variable(
            recorder, recorder.allocate(memory_dtype(dtype), len(lanes), "register"), dtype, shape
        )
        variable.set(initial)
        return variable

    def vector(self, *lanes: Any) -> Value:
        """Join scalars, or shorter vectors, into one vector of their common dtype."""
        recorder = self._recorder
        scalars = [x for lane in lanes for x in lanes_of(recorder, lane)]
        if not scalars:
            raise recorder.error("a vector needs at least one lane.")
        dtype = arithmetic.common_dtype(*scalars)
        return Value(recorder, [arithmetic.convert(recorder, x, dtype) for x in scalars], (len(scalars),))

    def local(self, shape: Any, dtype: Any = np.float32) -> Ref:
        """Make an array in local (shared) memory, one for each work-group. It starts undefined."""
        return self._array("a local array", shape, dtype, "local")

    def registers(self, shape: Any, dtype: Any = np.float32, fill: Any = 0) -> Ref:
        """Make an array private to this work-item, with `fill` in every element.

        Index it with Python's ints, or a GPU moves it from registers to memory.
        """
        array = self._array("an array of registers", shape, dtype, "register")
        for index in np.ndindex(*map(int, array.shape)):
            array[index] = fill
        return array

    def _array(self, name: str, shape: Any, dtype: Any, scope: Any) -> Ref:
        shape, dtype = self._fixed(shape, name), element_dtype(dtype)
        buffer = self._recorder.allocate(memory_dtype(dtype), math.prod(shape), scope)
        return Ref(self._recorder, name, buffer, shape, dtype)

    def _fixed(self, shape: Any, what: str) -> tuple[int, ...]:
        shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        if not all(isinstance(dim, int | np.integer) and dim > 0 for dim in shape):
            raise self._recorder.error(f"{what} needs a shape of fixed, positive sizes, but got {shape}.")
        return tuple(map(int, shape))

    def range(self, start: Any, stop: Any = None, step: Dim = 1) -> Iterator[Value]:
        """A loop on the device, for use in `for`. Its bounds may be values. Python's `range` unrolls."""
        start, stop = (0, start) if stop is None else (start, stop)
        steps = control.steps(self._recorder, start, stop, step)
        return PythonBlock(self._recorder, is_loop=True).iterating(steps)

    def spread(self, shape: Any) -> Iterator[Any]:
        """A loop on the device in which the work-items of a group share out the indices below a size.

        Given a shape, it yields tuples of indices.
        """
        if not isinstance(shape, tuple | list):
            return self.range(self.item, shape, self.group_size)

        def unflatten(position: Value) -> tuple[Value, ...]:
            strides = [dims.product(shape[axis + 1 :]) or 1 for axis in builtins.range(len(shape))]
            places = [position // stride for stride in strides]
            return (*places[:1], *(place % (extent or 1) for place, extent in zip(places[1:], shape[1:])))

        return map(unflatten, self.range(self.item, dims.product(shape), self.group_size))

    def when(self, condition: Any) -> contextlib.AbstractContextManager[None]:
        """A block, for use in `with`, that a work-item runs only if `condition` holds."""
        block = control.branch(self._recorder, condition_of(self._recorder, condition))
        return PythonBlock(self._recorder, is_loop=False).entering(block)

    def loop_while(self, condition: Callable[[], Any]) -> contextlib.AbstractContextManager[None]:
        """A block, for use in `with`, that repeats for as long as `condition()` holds."""
        if not callable(condition):
            raise self._recorder.error("k.loop_while takes a function, as in k.loop_while(lambda: n > 1).")
        block = control.loop_while(self._recorder, condition)
        return PythonBlock(self._recorder, is_loop=True).entering(block)

    def barrier(self) -> None:
        """Wait for the whole group. Then each work-item sees what the others have put in local arrays."""
        self._recorder.collective(ir.Barrier(), "k.barrier")

    def group_sum(self, x: Any) -> Value:
        """The sum of a scalar, or of every lane of a vector, over the group. Every work-item gets it."""
        return self._reduce(scalar.ADD, x, "k.group_sum")

    def group_max(self, x: Any) -> Value:
        """The maximum of a scalar, or of every lane of a vector, over the group. Every work-item gets it."""
        return self._reduce(scalar.MAX, x, "k.group_max")

    def group_min(self, x: Any) -> Value:
        """The minimum of a scalar, or of every lane of a vector, over the group. Every work-item gets it."""
        return self._reduce(scalar.MIN, x, "k.group_min")

    def _reduce(self, op: ScalarOp, x: Any, name: str) -> Value:
        recorder, lanes = self._recorder, lanes_of(self._recorder, x)
        dtype = arithmetic.common_dtype(*lanes)
        dtype = dtypes.INT32 if dtype.itemsize < 4 else dtype
        registers = [arithmetic.register_of(recorder, lane, dtype) for lane in lanes]
        own = functools.reduce(lambda a, b: recorder.emitter.compute(op, a, b), registers)
        if dtype not in self._scratch:
            self._scratch[dtype] = recorder.allocate(dtype, self.group_size, "local")
        total = Register(Type(dtype))
        recorder.collective(ir.GroupReduce(total, op, self._scratch[dtype], (own,)), name)
        return Value(recorder, [arithmetic.from_register(recorder, total)])

    def accumulator(self, shape: tuple[int, int]) -> Accumulator:
        """Make a float32 matrix of zeros, held in the group's registers, for `mma` to add to.

        Iterating over it gives `(row, column, variable)` for each element that this work-item holds.
        """
        return Accumulator(self._recorder, self._fixed(shape, "an accumulator"))

    def mma(self, sums: Accumulator, left: Any, right: Any, *, tf32: bool = False) -> None:
        """Add the matmul `left @ right` to the accumulator `sums`. The whole group must call it.

        It uses tensor cores where there are any, but for float32 only if `tf32` lets them round the operands.
        """
        if not isinstance(sums, Accumulator):
            raise self._recorder.error(f"k.mma adds to a k.accumulator, but got {sums!r}.")
        left, right = (x[:, :] if isinstance(x, Ref) and x.ndim == 2 else x for x in (left, right))
        sums.add_product(left, right, bool(tf32))

    def where(self, condition: Any, x: Any, y: Any) -> Value:
        """`x` where `condition` holds and `y` elsewhere, for scalars or for each lane of vectors."""
        return lanewise(self._recorder, arithmetic.select, condition, x, y)

    maximum = _function(scalar.MAX, "The greater of two values, or NaN if either is NaN.", arity=2)
    minimum = _function(scalar.MIN, "The lesser of two values, or NaN if either is NaN.", arity=2)
    atan2 = _function(
        scalar.ATAN2, "Given `y` and `x`, the angle of the point `(x, y)`, in radians.", arity=2
    )
    sqrt = _function(scalar.SQRT, "The square root of a value.")
    rsqrt = _function(scalar.RSQRT, "The reciprocal of a value's square root.")
    cbrt = _function(scalar.CBRT, "The real cube root of a value.")
    exp = _function(scalar.EXP, "e to the power of a value.")
    expm1 = _function(scalar.EXPM1, "`exp(x) - 1`, accurate near 0.")
    log = _function(scalar.LOG, "The natural logarithm of a value.")
    log1p = _function(scalar.LOG1P, "`log(1 + x)`, accurate near 0.")
    sin = _function(scalar.SIN, "The sine of an angle in radians.")
    cos = _function(scalar.COS, "The cosine of an angle in radians.")
    tan = _function(scalar.TAN, "The tangent of an angle in radians.")
    asin = _function(scalar.ASIN, "The arc sine of a value, in radians.")
    acos = _function(scalar.ACOS, "The arc cosine of a value, in radians.")
    atan = _function(scalar.ATAN, "The arc tangent of a value, in radians.")
    sinh = _function(scalar.SINH, "The hyperbolic sine of a value.")
    cosh = _function(scalar.COSH, "The hyperbolic cosine of a value.")
    tanh = _function(scalar.TANH, "The hyperbolic tangent of a value.")
    sigmoid = _function(scalar.SIGMOID, "The logistic function, `1 / (1 + exp(-x))`.")
    erf = _function(scalar.ERF, "The error function of a value.")
    erfc = _function(scalar.ERFC, "`1 - erf(x)`, accurate for large `x`.")
    floor = _function(scalar.FLOOR, "A float rounded down to a whole number.")
    ceil = _function(scalar.CEIL, "A float rounded up to a whole number.")
    rint = _function(scalar.RINT, "A float rounded to the nearest whole number, with ties to the even one.")
    sign = _function(scalar.SIGN, "-1 for a negative value, and 1 for a positive one. Zeros and NaN stay.")

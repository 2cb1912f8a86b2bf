"""How CUDA and OpenCL spell the same things."""

from dataclasses import dataclass

import numpy as np

from zyxf.graph import dtypes
from zyxf.lower.ir.instructions import Type


@dataclass(frozen=True)
class Dialect:
    name: str
    function: str
    global_: str
    local: str
    local_pointer: str
    restrict: str
    barrier: str
    group_id: str
    local_id: str
    # A zero that the compiler cannot know to be one.
    hidden_zero: str
    long_suffix: str
    # The names of the signed and the unsigned integers, by their bytes.
    integers: dict[int, tuple[str, str]]

    def type_name(self, type: Type | np.dtype) -> str:
        """A 16-bit float is held as its bits, and a vector of bools as 32-bit masks."""
        dtype, lanes = type if isinstance(type, Type) else Type(type)
        if dtype == dtypes.BOOL:
            name = "bool" if lanes == 1 else "int"
        elif dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
            name = "float" if dtype == dtypes.FLOAT32 else "double"
        else:
            name = self.integers[dtype.itemsize][dtypes.kind(dtype) != "i"]
        if lanes == 1:
            return name
        return f"Vector<{name}, {lanes}>" if self is CUDA else f"{name}{lanes}"

    def atomic(self, op: str) -> str:
        """The function that applies a scalar op to a 32-bit integer in memory, and loses no update."""
        return f"atomic{op.capitalize()}" if self is CUDA else f"atomic_{op}"

    def lane(self, vector: str, lane: int) -> str:
        return f"{vector}.lane[{lane}]" if self is CUDA else f"{vector}.s{lane:x}"

    def pack(self, type: Type, scalars: list[str]) -> str:
        if self is CUDA:
            return f"{self.type_name(type)}{{{', '.join(scalars * (type.lanes // len(scalars)))}}}"
        sign = "-" if type.dtype == dtypes.BOOL else ""
        return f"{sign}({self.type_name(type)})({', '.join(f'(int){s}' if sign else s for s in scalars)})"

    def literal(self, value: object, dtype: np.dtype) -> str:
        """Source that means exactly `value`."""
        number = np.asarray(value, dtype)[()]
        if dtype == dtypes.BOOL:
            return "true" if number else "false"
        if not dtypes.is_float(dtype):
            return self._integer(int(number), dtype)
        if dtype.itemsize < 4:
            return f"({self.type_name(dtype)}){int(number.view(dtypes.unsigned(dtype))):#x}"
        if np.isfinite(number):
            text = str(number) + "f" * (dtype == dtypes.FLOAT32)
            return f"({text})" if np.signbit(number) else text
        bits = dtypes.unsigned(dtype)
        pattern = f"{int(number.view(bits)):#x}u{self.long_suffix * (dtype.itemsize == 8)}"
        if self is not CUDA:
            return f"as_{self.type_name(dtype)}({pattern})"
        return (
            f"__uint_as_float({pattern})" if dtype == dtypes.FLOAT32 else f"__longlong_as_double({pattern})"
        )

    def _integer(self, number: int, dtype: np.dtype) -> str:
        if dtype.itemsize < 4:
            return f"({self.type_name(dtype)}){number}"
        suffix = "u" * (dtypes.kind(dtype) == "u") + self.long_suffix * (dtype.itemsize == 8)
        if number < 0 and number == np.iinfo(dtype).min:
            return f"({number + 1}{suffix} - 1)"  # Its magnitude alone would not fit the type.
        return f"({number}{suffix})" if number < 0 else f"{number}{suffix}"


CUDA = Dialect(
    name="cuda",
    function="static __device__ __forceinline__",
    global_="",
    local="__shared__ ",
    local_pointer="",
    restrict="__restrict__",
    barrier="__syncthreads()",
    group_id="blockIdx.x",
    local_id="threadIdx.x",
    hidden_zero="blockIdx.z",
    long_suffix="LL",
    integers={
        1: ("signed char", "unsigned char"),
        2: ("short", "unsigned short"),
        4: ("int", "unsigned"),
        8: ("long long", "unsigned long long"),
    },
)
OPENCL = Dialect(
    name="opencl",
    function="static inline __attribute__((always_inline))",
    global_="__global ",
    local="__local ",
    local_pointer="__local ",
    restrict="restrict",
    barrier="barrier(CLK_LOCAL_MEM_FENCE)",
    group_id="get_group_id(0)",
    local_id="get_local_id(0)",
    hidden_zero="get_group_id(2)",
    long_suffix="L",
    integers={1: ("char", "uchar"), 2: ("short", "ushort"), 4: ("int", "uint"), 8: ("long", "ulong")},
)
DIALECTS = {dialect.name: dialect for dialect in (CUDA, OPENCL)}

"""What lowering needs to know of a device."""

from dataclasses import dataclass
from typing import NamedTuple


class MatrixUnit(NamedTuple):
    """A tensor core instruction, which adds `left @ right` to float32 sums that lie in registers."""

    name: str
    # The work-items that issue it together.
    threads: int
    # The shape of the sums. WGMMA makes any multiple of its `columns`, up to 256.
    rows: int
    columns: int
    # How much of each row of the left operand it takes.
    depth_bytes: int = 32
    # The name of each dtype that an operand may have, with PTX's name for it.
    operand_types: tuple[tuple[str, str], ...] = (
        ("bfloat16", "bf16"),
        ("float16", "f16"),
        ("float32", "tf32"),
    )
    # The layout of the sums: this many neighbouring lanes share a row, each with a `run` of its columns.
    lanes_per_row: int = 4
    run: int = 2


# NVIDIA's, from sm_80 on: one warp, with its operands in registers.
MMA = MatrixUnit("mma", threads=32, rows=16, columns=8)
# Hopper's: a warpgroup, asynchronously, with its operands in shared memory. Such a device has MMA too.
WGMMA = MatrixUnit("wgmma", threads=128, rows=64, columns=8)


@dataclass(frozen=True)
class Target:
    # "cuda" or "opencl".
    dialect: str
    # A GPU gets many small work-items that cooperate; a CPU gets a few large ones with explicit vectors.
    is_gpu: bool
    compute_units: int
    # A power of two.
    max_group_size: int
    local_memory_bytes: int
    argument_bytes: int
    largest_allocation: int
    # The float32 lanes of a CPU's vector registers.
    vector_width: int = 1
    has_float64: bool = True
    # Whether a kernel can hold NVIDIA's assembly.
    has_ptx: bool = False
    # The work-items that run in lockstep and can shuffle values among themselves, where that is known.
    warp_size: int | None = None
    # The best instruction of its tensor cores.
    matrix_unit: MatrixUnit | None = None
    # NVIDIA's compute capability, which says what else they multiply.
    capability: tuple[int, int] = (0, 0)
    # The local memory for staging their operands. A CUDA kernel asks for it at its launch.
    dynamic_local_bytes: int = 0
    # Whether OpenCL converts to and from float16 in hardware, subnormals included.
    has_float16: bool = False
    # Whether a CPU multiplies two pairs of bfloat16s in the time of one pair of float32s.
    has_bfloat16_dot: bool = False
    # Whether OpenCL has `sub_group_reduce_add`. Nothing is known of a subgroup's size or of its members.
    has_subgroups: bool = False
    # Whether Mesa's compiler builds the kernels. They then avoid what it gets wrong.
    is_rusticl: bool = False
    # Whether its compiler is right with barriers in nested loops and branches. PoCL's, for a CPU, is not.
    nests_barriers: bool = True
    # Whether kernels must serve named sizes of any magnitude, at the cost of 64-bit indices on a GPU.
    serves_huge_sizes: bool = False

    @property
    def has_pointers(self) -> bool:
        """Whether a kernel can be passed part of a buffer. NVIDIA's OpenCL crashes on freeing sub-buffers."""
        return self.dialect == "cuda"

    @property
    def can_wait_for_groups(self) -> bool:
        """Whether a group that has started goes on while another waits for it. Only NVIDIA promises that."""
        return self.has_ptx

    @property
    def has_float8_mma(self) -> bool:
        """Whether `mma.sync` is fast on float8. sm_90 and sm_100 have it, but only by converting."""
        # It came with CUDA 12.4, and the driver that compiles OpenCL may be older.
        is_known = self.dialect == "cuda" and self.matrix_unit is not None
        return is_known and (self.capability == (8, 9) or self.capability >= (12, 0))

    @property
    def float64_mma_rows(self) -> int:
        """The rows of its float64 matrix instruction, or 0 where that is no faster than plain arithmetic."""
        return {(8, 0): 8, (9, 0): 16, (10, 0): 16}.get(self.capability, 0) if self.matrix_unit else 0

    @property
    def has_cusolver(self) -> bool:
        """Whether a plan may call cuSOLVER, and cuBLAS for triangular matrices."""
        return self.dialect == "cuda"

    @property
    def has_cooperative_launch(self) -> bool:
        """Whether a launch can promise that all its groups run at once."""
        return self.dialect == "cuda"

    @property
    def has_masked_loads(self) -> bool:
        """Whether a choice between a constant and zero may become a masked load, as with AVX-512."""
        return not self.is_gpu and self.vector_width == 16

    @property
    def group_size(self) -> int:
        """The work-items in a group, where a kernel has no reason to choose."""
        return min(256, self.max_group_size) if self.is_gpu else 1

    @property
    def free_local_bytes(self) -> int:
        """The local memory that a kernel may fill, since a driver may keep a little for itself."""
        return self.local_memory_bytes - 1024

    @property
    def max_buffers(self) -> int:
        """The buffers that one kernel may take, leaving room for its sizes."""
        return min(self.argument_bytes // 8, 256) - 16

    @property
    def recompute_limit(self) -> int:
        """The instructions that are cheaper to repeat than one value is to store and load again."""
        return 64 if self.is_gpu else 12

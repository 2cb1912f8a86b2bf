"""What lowering needs to know of a device."""

from dataclasses import dataclass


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
    # The tensor cores' instruction: "wgmma" on Hopper, "mma" on other cards from sm_80 on.
    matrix_unit: str | None = None
    # The local memory for staging their operands. A CUDA kernel asks for it at its launch.
    dynamic_local_bytes: int = 0
    # Whether OpenCL converts to and from float16 in hardware, subnormals included.
    has_float16: bool = False
    # Whether OpenCL has `sub_group_reduce_add`. Nothing is known of a subgroup's size or of its members.
    has_subgroups: bool = False
    # Whether Mesa's compiler builds the kernels. They then avoid what it gets wrong.
    is_rusticl: bool = False
    # Whether kernels must serve named sizes of any magnitude, at the cost of 64-bit indices on a GPU.
    serves_huge_sizes: bool = False

    @property
    def has_ptx(self) -> bool:
        """Whether a kernel can hold NVIDIA's assembly, and rely on warps of 32."""
        return self.dialect == "cuda" or self.matrix_unit is not None

    @property
    def has_pointers(self) -> bool:
        """Whether a kernel can be passed part of a buffer. NVIDIA's OpenCL crashes on freeing sub-buffers."""
        return self.dialect == "cuda"

    @property
    def group_size(self) -> int:
        """The work-items in a group, where a kernel has no reason to choose."""
        return min(256, self.max_group_size) if self.is_gpu else 1

    @property
    def max_buffers(self) -> int:
        """The buffers that one kernel may take, leaving room for its sizes."""
        return min(self.argument_bytes // 8, 256) - 16

    @property
    def recompute_limit(self) -> int:
        """The instructions that are cheaper to repeat than one value is to store and load again."""
        return 64 if self.is_gpu else 12

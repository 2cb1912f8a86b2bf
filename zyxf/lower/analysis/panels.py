"""Tall panels of a blocked LU or QR: the primitive for their templates, and how a group holds one."""

from typing import NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph.dtypes import DType
from zyxf.lower.analysis.small_matrices import SmallMatrices
from zyxf.lower.target import Target

# Its operands are the panels' transposes, and the row at which their diagonal starts. The first result is
# transposed too, and LU leaves its rows where they were.
TALL_PANELS = SmallMatrices("tall_panels", internal=True)
PANEL_ALGORITHMS = ("panel_lu", "panel_qr")
# A group's sum or maximum is first brought down to this many parts.
PARTS = 16

# What a work-item's share of a strip may take of its registers.
_SHARE_BYTES, _NVIDIA_SHARE_BYTES = 256, 512
# The same for one row, which also bounds the local memory that QR's sums take.
_ROW_BYTES = 64
_NARROWEST = 4
_LOCAL_BYTES = 20 * 1024


class Strip(NamedTuple):
    """The columns of a panel that a group holds in registers at a time."""

    group_size: int
    rows_each: int
    columns: int


def strip_for(rows: int, columns: int, dtype: DType, target: Target) -> Strip | None:
    """None if one group cannot hold enough of them. Then general kernels spread each column over many."""
    is_roomy = target.group_size >= 2 * PARTS and target.local_memory_bytes >= _LOCAL_BYTES
    if not (target.is_gpu and is_roomy) or dtypes.is_complex(dtype):
        return None
    group_size = min(dims.fixed(dims.round_up(rows, 2 * PARTS)), target.group_size)
    rows_each, share = -(-rows // group_size), _NVIDIA_SHARE_BYTES if target.has_ptx else _SHARE_BYTES
    most = min(share // rows_each, _ROW_BYTES) // dtype.itemsize
    if most < _NARROWEST:
        return None
    strips = -(-columns // most)
    return Strip(group_size, rows_each, -(-columns // strips))

"""A stable merge sort: one kernel sorts short runs, and each launch of another doubles their length."""

import dataclasses
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim, estimate
from zyxf.lower.analysis.splitting import power_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step

_GPU_RUN, _CPU_RUN = 2048, 32
_GPU_MERGED_PER_ITEM, _CPU_MERGED_PER_ITEM = 8, 8192
# An argument of the merging kernel, so that every pass shares it.
_RUN_LENGTH = "merged_run"


def write_argsort(writer: KernelWriter) -> list[Step]:
    (node,), target = writer.fusion.anchors, writer.target
    (keys,) = node.operands
    size, length, dtype = keys.type.size, keys.type.shape[-1], dtypes.storage(keys.type.dtype)
    rows = size // length
    longest = (
        power_of_two(target.local_memory_bytes // (dtype.itemsize + 4)) // 2 if target.is_gpu else _CPU_RUN
    )
    run = min(power_of_two(estimate(length)), longest, _GPU_RUN)
    merges = _merges(run, length)
    # The passes go to and fro between two pairs of arrays, and must end in the result.
    orders = [writer.slot_of(node.result), writer.scratch(dtypes.INT32, size)]
    sorted_keys = [writer.scratch(dtype, size), writer.scratch(dtype, size)]

    def arrays(passes_left: int, prefix: str, writable: bool) -> dict[str, Buffer]:
        side = passes_left % 2
        return {
            f"{prefix}keys": writer.parameter(f"{prefix}keys", keys.type, sorted_keys[side], writable),
            f"{prefix}order": writer.parameter(f"{prefix}order", node.result.type, orders[side], writable),
        }

    elemental, key = writer.elemental("keys"), Buffer("key", dtype, 1, "register")
    elemental.write(
        key,
        ix.ZERO,
        elemental.at_position(keys, writer.index("row", rows) * length + writer.index("column", length)),
    )
    runs_in_row = dims.ceil_div(length, run)
    context: dict[str, Any] = {
        # The ops before a sort only encode its keys.
        "names_ops": False,
        "dtype": dtype,
        "length": length,
        "run": run,
        "runs_in_row": runs_in_row,
        "runs": rows * runs_in_row,
    }
    context |= {
        "load_key": writer.finish(elemental.emitter.snippet),
        "keeps_keys": bool(merges),
        **arrays(len(merges), "out_", True),
    }
    if target.is_gpu:
        runs_in_group = max(2 * target.group_size // run, 1)
        groups = dims.ceil_div(rows * runs_in_row, runs_in_group)
        steps: list[Step] = [
            writer.launch("sort_bitonic", groups, target.group_size, runs_in_group=runs_in_group, **context)
        ]
    else:
        steps = [
            writer.launch(
                "sort_insertion", dims.ceil_div(rows * runs_in_row, 256), 1, runs_in_group=256, **context
            )
        ]

    for done, (merged_run, needed) in enumerate(merges):
        per_item = _GPU_MERGED_PER_ITEM if target.is_gpu else _CPU_MERGED_PER_ITEM
        items_per_row = dims.ceil_div(length, per_item)
        groups = dims.ceil_div(rows * items_per_row, target.group_size)
        context = {
            "dtype": dtype,
            "length": length,
            "per_item": per_item,
            "items_per_row": items_per_row,
            "items": rows * items_per_row,
        }
        context |= arrays(len(merges) - done, "in_", False) | arrays(len(merges) - done - 1, "out_", True)
        launch = writer.launch(
            "sort_merge", groups, target.group_size, names_ops=False, run=dims.named(_RUN_LENGTH), **context
        )
        sizes = tuple(merged_run if size == _RUN_LENGTH else size for size in launch.sizes)
        steps.append(dataclasses.replace(launch, sizes=sizes, groups=groups * needed))
    return steps


def _merges(run: int, length: Dim) -> list[tuple[int, Dim]]:
    """For each merging pass the length of the runs that it starts from, and 1 if it must run, else 0.

    With a symbolic length the passes come in pairs, so that skipping some keeps the result on the same side.
    """
    if isinstance(length, int):
        return [(run << doubling, 1) for doubling in range(max((length - 1) // run, 0).bit_length())]
    starts = [run << doubling for doubling in range(0, 32 - run.bit_length(), 2)]
    return [(first * scale, dims.minimum((length - 1) // first, 1)) for first in starts for scale in (1, 2)]

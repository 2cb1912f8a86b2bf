"""PyTorch as a `Framework`."""

import contextlib
import sys
from typing import Any

import ml_dtypes
import numpy as np
import torch

from benchmarks.frameworks import Plan, Variants
from benchmarks.inputs import Setting
from benchmarks.torch_workloads import TORCH_WORKLOADS
from zyxf import tree


def _to_tensor(array: np.ndarray, device: str) -> torch.Tensor:
    # NumPy has no bfloat16 that PyTorch knows, so those cross as their bits.
    if array.dtype == ml_dtypes.bfloat16:
        return _to_tensor(array.view(np.int16), device).view(torch.bfloat16)
    # PyTorch's losses want 64-bit labels.
    dtype = torch.int64 if array.dtype == np.int32 else None
    return torch.from_numpy(array).to(device, dtype, copy=True)


def _to_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return _to_array(tensor.detach().view(torch.int16)).view(ml_dtypes.bfloat16)
    return tensor.detach().contiguous().cpu().numpy()


class Torch:
    name = "PyTorch"
    version = str(torch.__version__).split("+")[0]
    workloads = TORCH_WORKLOADS

    def __init__(self, gpu: bool) -> None:
        if gpu and not torch.cuda.is_available():
            sys.exit("zyxf is on a GPU but PyTorch is not. Install a CUDA build of torch.")
        self._device = "cuda" if gpu else "cpu"
        # No TF32: matmul_f32 asks for full precision, and every other product on a GPU is in bfloat16.
        torch.set_float32_matmul_precision("highest")

    def variants(self, workload: str, setting: Setting) -> Variants:
        return TORCH_WORKLOADS[workload](setting)

    def enable_x64(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def to_device(self, arrays: Any) -> Any:
        return tree.map(lambda array: _to_tensor(array, self._device), arrays)

    def to_host(self, arrays: Any) -> Any:
        return tree.map(_to_array, arrays)

    def wait_for(self, arrays: Any) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()

    def plan(self, function: Any, arguments: tuple[Any, ...]) -> Plan:
        return Plan()

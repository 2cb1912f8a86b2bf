"""Matrix multiply-accumulate. Whole numbers give exact sums in every form."""

import dataclasses
import re

import ml_dtypes
import numpy as np
import pytest

import zyxf
from tests.devices import H100, SMALL_GPU
from tests.kernel import programs
from tests.kernel.running import check
from tests.lower.harness import plan_of
from zyxf.lower.ir import instructions as ir
from zyxf.lower.target import MMA
from zyxf.lower.user import code, placing
from zyxf.lower.user.interpreter import Interpreter

A, B, C, D = (x.astype(np.float32) for x in programs.PRODUCTS)
EXPECTED = [*[A @ B] * 4, 2 * C[1:17, 3:35] @ D.T + C[:16, :16].T @ C[:16, :24]]


def test_products_of_tiles_and_of_slices():
    check(programs.products, programs.PRODUCTS, EXPECTED, 0)


@pytest.mark.parametrize(
    "target", [H100, dataclasses.replace(SMALL_GPU, has_ptx=True, warp_size=32, matrix_unit=MMA), SMALL_GPU]
)
def test_tensor_cores_take_all_but_exact_float32(target):
    kernels = plan_of(programs.products, *programs.PRODUCTS, target=target).kernels
    sources = [kernel.definition for kernel in kernels if kernel.name.startswith("user")]
    found = sorted(
        "".join(name for name in ("bf16", "f16", "tf32") if f".row.col.f32.{name}." in source)
        for source in sources
    )
    assert found == (["", "bf16", "f16", "f16", "tf32"] if target.matrix_unit else [""] * 5)


def test_the_first_of_two_halves_goes_in_the_low_bits():
    source = "".join(kernel.definition for kernel in plan_of(programs.products, *programs.PRODUCTS).kernels)
    vectors = re.findall(r'"r"\((\w+)\.lane\[0\] \| \(unsigned\)\((\w+)\.lane\[1\]\) << 16\)', source)
    assert vectors and all(low == high for low, high in vectors)


class WithTensorCores(Interpreter):
    """Does `mma.sync` by the tables of snippets in the PTX manual, for m16n8k16 and TF32's m16n8k8."""

    steps = 0

    def execute(self, step, operands, active):
        if not isinstance(step, ir.TensorStep):
            return super().execute(step, operands, active)
        WithTensorCores.steps += 1
        dtype = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "tf32": np.float32}[step.element]
        assert [x.dtype for x in operands] == [dtype] * (24 // np.dtype(dtype).itemsize)
        words = np.split(np.stack(operands, -1).reshape(len(active) // 32, 32, -1), 6, -1)
        warps, _, packed = words[0].shape
        a, b = np.zeros((warps, 16, 8 * packed)), np.zeros((warps, 8 * packed, 8))
        quad, member = np.divmod(np.arange(32), 4)
        for part in range(packed):
            near, far = member * packed + part, (member + 4) * packed + part
            for word, row, depth in zip(words, (quad, quad + 8, quad, quad + 8), (near, near, far, far)):
                a[:, row, depth] = word[..., part]
            for word, depth in zip(words[4:], (near, far)):
                b[:, depth, quad] = word[..., part]
        sums = self.memory[step.sums].reshape(warps, 32, -1)
        for part in range(4):
            sums[..., step.first + part] += (a @ b)[:, quad + 8 * (part >= 2), member * 2 + part % 2]


def test_fragments_are_laid_out_as_the_instruction_expects(monkeypatch):
    monkeypatch.setattr(code, "Interpreter", WithTensorCores)
    monkeypatch.setattr(code, "place", lambda *arguments: placing.place(*arguments[:-1], H100))
    results = zyxf.jit(programs.products, backend="numpy")(*programs.PRODUCTS)
    assert WithTensorCores.steps > 0
    for actual, expected in zip(results, EXPECTED, strict=True):
        np.testing.assert_array_equal(actual, expected)

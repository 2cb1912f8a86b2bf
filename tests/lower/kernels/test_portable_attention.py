"""Fused attention on a GPU without tensor cores, or at the highest precision."""

import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import SMALL_GPU
from tests.lower.harness import check_kernels, plan_of
from tests.nn.attentions import ATTENTIONS, attention_arguments


@pytest.mark.parametrize(
    "name, queries, keys, width, dtype",
    [
        ("causal", 150, 150, 40, np.float32),
        ("causal", 128, 128, 128, jnp.bfloat16),
        ("plain", 40, 150, 32, np.float16),
        ("capped with a bias", 130, 70, 80, np.float32),
        ("blind rows at -1e9", 200, 200, 64, np.float32),
        ("grouped heads", 100, 200, 19, np.float32),
        ("library", 140, 140, 16, np.float32),
        ("dropout", 70, 150, 16, np.float32),
        ("shared dropout", 128, 64, 16, np.float32),
        ("learned bias", 70, 90, 16, np.float32),
    ],
)
@pytest.mark.slow
def test_output_and_gradients(name, queries, keys, width, dtype):
    def program(q, k, v, cotangent):
        output, pull_back = zyxf.vjp(functools.partial(ATTENTIONS[name], zyxf), q, k, v)
        return output, *pull_back(cotangent)

    arguments = attention_arguments(queries, keys, width, dtype)
    check_kernels(program, *arguments)
    kernels = plan_of(program, *arguments, target=SMALL_GPU).kernels
    assert (
        sum(kernel.name.startswith("flash_attention") and "_portable_" in kernel.name for kernel in kernels)
        == 3
    )

"""The check's programs reach every template, on each kind of device that uses it."""

import dataclasses
import functools
from unittest import mock

import pytest

from tests.devices import A100, CPU, H100, NVIDIA_OPENCL, V100, VENDOR_GPUS
from zyxf.check.catalogue import SMALL, programs_for
from zyxf.lower.pipeline import lower
from zyxf.lower.render import environment, expressions

pytestmark = pytest.mark.slow

EVERYWHERE = {"horizontal", "elementwise_rows", "cumulative_lines", "sort_merge", "user_built", "user_source"}
EVERYWHERE |= {f"matrix_{name}" for name in ("cholesky", "lu", "qr", "solve", "eigh", "svd")}
EVERYWHERE |= {"segment_sum", "convolution_direct"}
ON_CPUS = {"transpose_blocks", "reduce_rows", "reduce_columns", "matmul_panels", "sort_insertion", "sequence"}
ON_CPUS |= {"sort_radix", "select_insertion", "select_radix", "scatter_blocks", "fft_vectors"}
ON_CPUS |= {"matmul_thin_vectors", "attention_chunks_vectors"}
ON_GPUS = {
    "elementwise",
    "transpose",
    "reduce",
    "matmul_tiled",
    "matmul_thin",
    "attention_chunks",
    "flash_attention_portable",
    "cumulative_rows",
    "sort_bitonic",
    "sort_radix_pass",
    "scatter_atomic",
    "run_totals",
    "fft_groups",
    "panel_lu",
    "panel_qr",
    "group_loop",
    "group_progress",
}
ON_TENSOR_CORES = {"matmul_direct", "matmul_staged", "mma_step", "flash_attention"}
KINDS = {
    "CPU": (dataclasses.replace(CPU, has_bfloat16_dot=True), ON_CPUS),
    "rusticl": (dataclasses.replace(VENDOR_GPUS["AMD"], is_rusticl=True), ON_GPUS),
    "AMD": (VENDOR_GPUS["AMD"], ON_GPUS),
    "Mali": (VENDOR_GPUS["Mali"], ON_GPUS),
    "V100": (V100, ON_GPUS),
    "A100": (A100, ON_GPUS | ON_TENSOR_CORES),
    "H100": (H100, ON_GPUS | ON_TENSOR_CORES | {"matmul_tma", "flash_attention_tma", "wgmma", "wgmma_tf32"}),
    "NVIDIA's OpenCL": (NVIDIA_OPENCL, ON_GPUS | ON_TENSOR_CORES),
}


@functools.cache
def templates_reached(target):
    jinja = environment._environment()
    environment.template.cache_clear()
    expressions._helper.cache_clear()
    expressions._definition.cache_clear()
    with mock.patch.object(jinja, "get_template", wraps=jinja.get_template) as loading:
        for program in programs_for(target).values():
            lower(program.graph(), target)
    return {call.args[0].removesuffix(".j2") for call in loading.call_args_list}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_device_reaches_its_skeletons(kind):
    target, skeletons = KINDS[kind]
    assert not (skeletons | EVERYWHERE) - templates_reached(target)


def test_every_template_is_reached_on_some_device():
    reached = set().union(*(templates_reached(target) for target, _ in KINDS.values()))
    missed = {name.removesuffix(".j2") for name in environment._environment().list_templates()} - reached
    assert not missed, f"Add a program to zyxf/check that uses {sorted(missed)}"


def test_a_template_that_no_program_uses_is_not_counted():
    with mock.patch.dict(SMALL) as programs:
        del programs["sort"], programs["long sort"], programs["selection"], programs["scatter"]
        assert not {"sort_bitonic", "run_totals"} & templates_reached.__wrapped__(V100)


@pytest.mark.parametrize("vendor", VENDOR_GPUS)
@pytest.mark.parametrize("name", ["attention", "wide attention"])
def test_attention_is_fused_within_each_vendors_limits(vendor, name):
    kernels = lower(SMALL[name].graph(), VENDOR_GPUS[vendor]).kernels
    assert any(
        kernel.name.startswith("flash_attention") and "_portable_" in kernel.name for kernel in kernels
    )

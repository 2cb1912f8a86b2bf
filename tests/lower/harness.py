"""Compares kernels with the evaluator."""

import dataclasses

import numpy as np

import zyxf
from tests.devices import H100, HAS_NVRTC, kernel_devices
from tests.support import assert_close
from zyxf.graph.evaluator import evaluate
from zyxf.lower.pipeline import lower
from zyxf.lower.plan.steps import program_source


def graph_of(function, *args):
    return zyxf.jit(function).trace(*args).closed.graph


def plan_of(function, *args, target=H100, donated=()):
    return lower(graph_of(function, *args), target, donated)


def compile_cuda(graph):
    """Where CUDA cannot run, its source must still compile."""
    if HAS_NVRTC and zyxf.devices()[0].backend != "cuda":
        from zyxf.runtime.cuda.nvrtc import compile_cubin

        kernels = lower(graph, dataclasses.replace(H100, compute_units=2)).kernels
        assert not kernels or compile_cubin(program_source(kernels), "sm_90a").startswith(b"\x7fELF")


def ptx_of(source, architecture=90):
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=compute_%d" % architecture])
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return ptx.decode()


def side_by_side(functions):
    """One function of a list, which has an argument for each of `functions` so that they share no step."""
    return lambda arguments: {name: f(x) for (name, f), x in zip(functions.items(), arguments, strict=True)}


def check_kernels(function, *args, tolerance=None, compare=assert_close):
    """`function` gives the evaluator's results as kernels of every shape. Returns the kernels' names."""
    traced = zyxf.jit(function).trace(*args)
    graph, captures = traced.closed
    arrays = [*captures, *zyxf.tree.leaves(zyxf.device_put(args))]
    expected = evaluate(graph, [array._read() for array in arrays])
    labels = [
        zyxf.tree_util.keystr(path) for path, _ in zyxf.tree_util.tree_flatten_with_path(traced.out_info)[0]
    ]
    names = []
    for device in kernel_devices():
        compiled = zyxf.jit(function, device=device).lower(*args).compile()
        for label, actual, wanted in zip(labels, zyxf.tree.leaves(compiled(*args)), expected, strict=True):
            compare(actual._read(), wanted, tolerance, f"{label} on {device.platform} {device}")
        names += [kernel.name for kernel in compiled.kernels]
    compile_cuda(graph)
    return names


def assert_same_bits(actual, expected, tolerance=None, label=""):
    """Equal to the last bit and in the sign of zero. Any NaN matches any other."""
    assert_close(actual, expected, 0, label)
    if expected.dtype.kind not in "biu":
        ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
        assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(theirs)].all(), f"{label}: sign of zero"

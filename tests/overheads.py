"""A pytest plugin that cuts work which checks nothing."""

import gc
import importlib.metadata
import os
import sys
from unittest import mock

import pytest

# The oracle runs each program a few times on tiny arrays. These make its compiles several times shorter.
QUICK_XLA = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}


@pytest.hookimpl(tryfirst=True)
def pytest_configure():
    # XLA ends the process at a flag that it does not know, and its flags come and go between versions.
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        flags = (f"--{name}={str(value).lower()}" for name, value in QUICK_XLA.items())
        os.environ.setdefault("XLA_FLAGS", " ".join(flags))
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    # OpenBLAS's idle threads spin, on cores that other workers need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Without bytecode, each Python that a test starts spends a second on compiling zyxf.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    gc.set_threshold(20_000)


def pytest_collection_finish():
    # The modules live to the end, so no collection need scan them again.
    gc.freeze()


@pytest.fixture(autouse=True)
def one_compile_for_each_kernel(request):
    """zyxf has PoCL compile a small program twice, for a later process's sake. tests/runtime tests that."""
    if request.node.nodeid.startswith("tests/runtime/"):
        yield
        return
    with mock.patch("zyxf.runtime.opencl.compiler._FEW_KERNELS", 0):
        yield

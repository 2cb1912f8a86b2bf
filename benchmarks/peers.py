"""Starts the framework that zyxf is compared with. Only the chosen one has to be installed."""

import importlib.util
import os
import sys

from benchmarks.frameworks import Framework, JaxLike


def _start_jax(gpu: bool) -> Framework:
    import jax

    if not gpu:
        jax.config.update("jax_platforms", "cpu")
    elif jax.default_backend() != "gpu":
        sys.exit("zyxf is on a GPU but JAX is not. Install jax[cuda13], and leave JAX_PLATFORMS unset.")
    return JaxLike("JAX", jax)


def _start_torch(gpu: bool) -> Framework:
    from benchmarks.torch_framework import Torch

    return Torch(gpu)


def start_peer(package: str, gpu: bool) -> Framework:
    """`package` is jax or torch. It goes on the same kind of device as zyxf."""
    if importlib.util.find_spec(package) is None:
        sys.exit(f"This comparison needs {package}, which is not installed. Run: pip install {package}")
    # JAX would otherwise take most of the GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return _start_jax(gpu) if package == "jax" else _start_torch(gpu)

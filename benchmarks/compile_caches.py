"""Points every compiler's disk cache at one folder."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import zyxf


def _environment(folder: Path, is_kept: bool) -> dict[str, str]:
    return {
        "ZYXF_CACHE_DIR": str(folder / "zyxf"),
        "POCL_KERNEL_CACHE": "1",
        "PYOPENCL_NO_CACHE": "1",
        "CUDA_CACHE_PATH": str(folder / "cuda"),
        "CUDA_CACHE_DISABLE": "0" if is_kept else "1",
        "JAX_COMPILATION_CACHE_DIR": str(folder / "jax"),
        "JAX_ENABLE_COMPILATION_CACHE": "true" if is_kept else "false",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
    }


@contextlib.contextmanager
def compile_caches(kept: Path | None, is_shared: bool = False) -> Iterator[None]:
    """Use the folder `kept`, or else start cold. Enter it before importing a peer or opening a device.

    `is_shared` lets the processes of one run use each other's programs even then.
    """
    with tempfile.TemporaryDirectory(prefix="zyxf-benchmarks-", ignore_cleanup_errors=True) as empty:
        os.environ.update(
            _environment((kept or Path(empty)).resolve(), is_kept=is_shared or kept is not None)
        )
        # Unless this is set, zyxf keeps what PoCL compiles.
        os.environ.pop("POCL_CACHE_DIR", None)
        # zyxf read its own variable when it was imported.
        zyxf.config.update("cache_dir", os.environ["ZYXF_CACHE_DIR"])
        yield

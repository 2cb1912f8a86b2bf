"""JAX's programming model on any CUDA or OpenCL device, with kernels you can read."""

import importlib
from typing import TYPE_CHECKING

from zyxf import (
    ad_checkpoint,
    checkpoint_policies,
    compat,
    core,
    debug,
    distributed,
    dlpack,
    dtypes,
    errors,
    experimental,
    flatten_util,
    image,
    io,
    lax,
    nn,
    numpy,
    ops,
    optim,
    profiler,
    random,
    ref,
    scipy,
    sharding,
    stages,
    test_util,
    tree,
    tree_util,
    typing,
)
from zyxf.caches import clear_caches
from zyxf.compat.options import default_prng_impl, enable_checks, explain_cache_misses, legacy_prng_key
from zyxf.core.array import Array, Shard
from zyxf.core.meshes import make_mesh, set_mesh
from zyxf.core.partition_specs import PartitionSpec as P
from zyxf.core.placement import (
    block_until_ready,
    copy_to_host_async,
    default_device,
    device_get,
    device_put,
    live_arrays,
    reshard,
)
from zyxf.core.shardings import NamedSharding
from zyxf.dtypes import float0
from zyxf.environment import print_environment_info
from zyxf.numpy.index_parsing import ds
from zyxf.parallel.assembly import (
    device_put_replicated,
    device_put_sharded,
    make_array_from_callback,
    make_array_from_process_local_data,
    make_array_from_single_device_arrays,
)
from zyxf.parallel.pmap import pmap
from zyxf.parallel.shard_map import shard_map
from zyxf.ref import Ref, empty_ref, free_ref, freeze, new_ref
from zyxf.release import __version__ as __version__
from zyxf.release import __version_info__ as __version_info__
from zyxf.runtime.discovery import (
    default_backend,
    device_count,
    devices,
    local_device_count,
    local_devices,
    process_count,
    process_index,
    process_indices,
)
from zyxf.runtime.interface.device import Device
from zyxf.settings import (
    checking_leaks,
    config,
    debug_bounds,
    debug_infs,
    debug_nans,
    default_matmul_precision,
    disable_jit,
    enable_x64,
    log_compiles,
    no_tracing,
    numpy_dtype_promotion,
    numpy_rank_promotion,
    threefry_partitionable,
)
from zyxf.settings import checking_leaks as check_tracer_leaks
from zyxf.transforms.autodiff.checkpoint import checkpoint
from zyxf.transforms.autodiff.checkpoint import checkpoint as remat
from zyxf.transforms.autodiff.closures import closure_convert
from zyxf.transforms.autodiff.custom_gradient import custom_gradient
from zyxf.transforms.autodiff.custom_jvp import custom_jvp
from zyxf.transforms.autodiff.custom_vjp import custom_vjp
from zyxf.transforms.autodiff.derivatives import grad, jvp, value_and_grad, vjp
from zyxf.transforms.autodiff.jacobians import hessian, jacfwd, jacrev
from zyxf.transforms.autodiff.jacobians import jacrev as jacobian
from zyxf.transforms.autodiff.linear_maps import linear_transpose, linearize
from zyxf.transforms.autodiff.passes import fwd_and_bwd
from zyxf.transforms.effects.callbacks import effects_barrier, pure_callback
from zyxf.transforms.interpreters.batching import vmap
from zyxf.transforms.staging.jit import eval_shape, jit, make_jaxpr
from zyxf.transforms.staging.loading import load_compiled
from zyxf.transforms.staging.scopes import ensure_compile_time_eval, named_call, named_scope
from zyxf.transforms.staging.stages import ShapeDtypeStruct, typeof

if TYPE_CHECKING:
    from zyxf import (
        api_util,
        custom_batching,
        custom_derivatives,
        example_libraries,
        export,
        extend,
        interpreters,
        kernel,
    )
else:

    def __getattr__(name: str) -> object:
        # Most programs never need these, and `kernel` brings the kernel IR with it.
        if name in (
            "api_util",
            "custom_batching",
            "custom_derivatives",
            "example_libraries",
            "export",
            "extend",
            "interpreters",
            "kernel",
        ):
            return importlib.import_module(f"zyxf.{name}")
        raise AttributeError(f"module 'zyxf' has no attribute {name!r}", name=name)


def load_ipython_extension(shell: object) -> None:
    """In a notebook, `%load_ext zyxf` makes `import jax` mean zyxf."""
    compat.install_with_children()


__all__ = [
    "Array",
    "Device",
    "NamedSharding",
    "P",
    "Ref",
    "ShapeDtypeStruct",
    "Shard",
    "ad_checkpoint",
    "api_util",
    "block_until_ready",
    "check_tracer_leaks",
    "checking_leaks",
    "checkpoint",
    "checkpoint_policies",
    "clear_caches",
    "closure_convert",
    "compat",
    "config",
    "copy_to_host_async",
    "core",
    "custom_batching",
    "custom_derivatives",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "debug",
    "debug_bounds",
    "debug_infs",
    "debug_nans",
    "default_backend",
    "default_device",
    "default_matmul_precision",
    "default_prng_impl",
    "device_count",
    "device_get",
    "device_put",
    "device_put_replicated",
    "device_put_sharded",
    "devices",
    "disable_jit",
    "distributed",
    "dlpack",
    "dtypes",
    "effects_barrier",
    "enable_checks",
    "enable_x64",
    "ensure_compile_time_eval",
    "errors",
    "eval_shape",
    "example_libraries",
    "experimental",
    "explain_cache_misses",
    "export",
    "extend",
    "flatten_util",
    "float0",
    "freeze",
    "fwd_and_bwd",
    "grad",
    "hessian",
    "image",
    "interpreters",
    "io",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "kernel",
    "lax",
    "legacy_prng_key",
    "linear_transpose",
    "linearize",
    "live_arrays",
    "load_compiled",
    "local_device_count",
    "local_devices",
    "log_compiles",
    "make_array_from_callback",
    "make_array_from_process_local_data",
    "make_array_from_single_device_arrays",
    "make_jaxpr",
    "make_mesh",
    "named_call",
    "named_scope",
    "new_ref",
    "nn",
    "numpy",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "ops",
    "optim",
    "pmap",
    "process_count",
    "process_index",
    "process_indices",
    "profiler",
    "pure_callback",
    "random",
    "ref",
    "remat",
    "reshard",
    "scipy",
    "set_mesh",
    "shard_map",
    "sharding",
    "stages",
    "test_util",
    "threefry_partitionable",
    "tree",
    "tree_util",
    "typeof",
    "typing",
    "value_and_grad",
    "vjp",
    "vmap",
    "ds",
    "empty_ref",
    "free_ref",
    "no_tracing",
    "print_environment_info",
]

"""The options that only JAX has, and what each means to zyxf.

One that zyxf can honour sets an option of zyxf's. Of the others, the values that ask for what zyxf does
anyway are accepted, and the rest raise.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple


class Forwarded(NamedTuple):
    """It sets zyxf's option `target` to `convert(value)`. At its default, `target` is as it started."""

    default: object
    target: str
    convert: Callable[[Any], object]


class Fixed(NamedTuple):
    """zyxf behaves as under the default, or under any of `also`. `reason` says why other values raise."""

    default: object
    reason: str
    also: tuple[object, ...] = ()


class Inert(NamedTuple):
    """It tunes a part of JAX that zyxf does not have, and no result depends on it."""

    default: object


def _own_folder(folder: object) -> str:
    """zyxf evicts files from its cache, so it keeps out of the way of JAX's."""
    if "://" in str(folder):
        raise ValueError(f"zyxf's cache must be in a local folder, but got {folder!r}.")
    return os.path.join(str(folder), "zyxf")


_NO_GUARD = Fixed(None, "zyxf does not watch copies between the host and devices", ("allow",))
_NO_ERROR_CHECKS = Fixed("ignore", "zyxf has debug_nans and debug_bounds instead")

JAX_OPTIONS: dict[str, Forwarded | Fixed | Inert] = {
    "platform_name": Forwarded("", "platforms", str),
    "default_device": Forwarded(None, "device", str),
    "compilation_cache_dir": Forwarded(None, "cache_dir", _own_folder),
    "compilation_cache_max_size": Forwarded(-1, "cache_max_bytes", int),
    "enable_compilation_cache": Forwarded(True, "cache_max_bytes", lambda _: 0),
    "explain_cache_misses": Forwarded(False, "log_compiles", bool),
    "allow_f16_reductions": Fixed(True, "zyxf cannot forbid them"),
    "array_garbage_collection_guard": Fixed(None, "zyxf does not watch the garbage collector", ("allow",)),
    "check_static_indices": Fixed(False, "zyxf has debug_bounds instead"),
    "debug_key_reuse": Fixed(False, "zyxf does not track the uses of keys"),
    "default_prng_impl": Fixed("threefry2x32", "it is zyxf's only generator"),
    "dump_ir_to": Fixed("", "zyxf has ZYXF_DEBUG instead", (None,)),
    "enable_custom_prng": Fixed(False, "PRNGKey always gives a raw key, and random.key a typed one"),
    "error_checking_behavior_divide": _NO_ERROR_CHECKS,
    "error_checking_behavior_nan": _NO_ERROR_CHECKS,
    "error_checking_behavior_oob": _NO_ERROR_CHECKS,
    "explicit_x64_dtypes": Fixed("warn", "64-bit dtypes need enable_x64"),
    "high_dynamic_range_gumbel": Fixed(False, "pass mode='high' to the sampler instead"),
    "legacy_prng_key": Fixed("allow", "zyxf always takes raw keys"),
    "log_checkpoint_residuals": Fixed(False, "zyxf does not log them"),
    "no_execution": Fixed(False, "zyxf cannot forbid it"),
    "raise_persistent_cache_errors": Fixed(False, "zyxf warns of them"),
    "random_seed_offset": Fixed(0, "zyxf uses each seed as it is given"),
    "thread_guard": Fixed(False, "zyxf does not watch threads"),
    "traceback_filtering": Fixed("auto", "zyxf hides no frames", ("off",)),
    "transfer_guard": _NO_GUARD,
    "transfer_guard_device_to_device": _NO_GUARD,
    "transfer_guard_device_to_host": _NO_GUARD,
    "transfer_guard_host_to_device": _NO_GUARD,
    "captured_constants_report_frames": Inert(0),
    "captured_constants_warn_bytes": Inert(2 * 10**9),
    "compilation_cache_include_metadata_in_key": Inert(False),
    "compiler_enable_remat_pass": Inert(True),
    "cpu_collectives_implementation": Inert("gloo"),
    "cpu_enable_async_dispatch": Inert(True),
    "debug_log_modules": Inert(""),
    "disable_most_optimizations": Inert(False),
    "enable_checks": Inert(False),
    "enable_pgle": Inert(False),
    "exec_time_optimization_effort": Inert(0.0),
    "hlo_source_file_canonicalization_regex": Inert(None),
    "include_full_tracebacks_in_locations": Inert(True),
    "logging_level": Inert("NOTSET"),
    "memory_fitting_effort": Inert(0.0),
    "memory_fitting_level": Inert("O2"),
    "optimization_level": Inert("UNKNOWN"),
    "persistent_cache_enable_xla_caches": Inert("xla_gpu_per_fusion_autotune_cache_dir"),
    "persistent_cache_min_compile_time_secs": Inert(1.0),
    "persistent_cache_min_entry_size_bytes": Inert(0),
    "pprint_use_color": Inert(True),
    "softmax_custom_jvp": Inert(False),
    "threefry_gpu_kernel_lowering": Inert(False),
    "traceback_in_locations_limit": Inert(100),
    "tracer_error_num_traceback_frames": Inert(5),
    "use_direct_linearize": Inert(True),
    "use_shardy_partitioner": Inert(True),
}

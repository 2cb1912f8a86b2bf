"""The modules and names that exist only while `jax` means zyxf.

An entry is a reference, "module:name", which is imported at its first use, or else a stand-in. Under the key
"*", a module supplies all of its `__all__`, and a stand-in answers for every name and submodule. Where zyxf
has a public module of the same name, the entries are added to its names. Parent packages are implied.
"""

from zyxf.compat.stand_ins import Lacking, LackingDecorator, LackingHook

Entry = str | Lacking

# These parts of zyxf are not JAX's API, and do not show under its name.
INTERNAL = frozenset(
    {"caches", "check", "compat", "core", "debug_flags", "graph", "install_cuda", "lower", "runtime"}
    | {"absl_flags", "jax_options", "parallel", "settings", "text", "transforms", "tuning"}
)

_VERSION: dict[str, Entry] = {
    "__version__": "zyxf.compat.version:__version__",
    "__version_info__": "zyxf.compat.version:__version_info__",
}
_HIJAX = Lacking("user-defined array types (hijax)")
_EXPORT = Lacking("export to StableHLO")
_USER_TRACES = Lacking("user-defined traces")
_CORE: dict[str, Entry] = {
    "Atom": "zyxf.extend.core:Atom",
    "Effect": "zyxf.compat.private:Effect",
    "Trace": _USER_TRACES,
    "TraceTag": _USER_TRACES,
    "get_aval": "zyxf:typeof",
    "set_current_trace": _USER_TRACES,
    "take_current_trace": _USER_TRACES,
}

TABLE: dict[str, dict[str, Entry]] = {
    "jax": {
        "*": "zyxf.compat.options",
        **_VERSION,
    },
    "jax.core": {
        "*": "zyxf.extend.core",
        **_CORE,
        "Tracer": "zyxf.core.tracing:Tracer",
        "ensure_compile_time_eval": "zyxf:ensure_compile_time_eval",
        "max_dim": "zyxf.graph.dims:maximum",
        "min_dim": "zyxf.graph.dims:minimum",
        "pytype_aval_mappings": "zyxf.compat.private:pytype_aval_mappings",
    },
    "jax.experimental": {
        "cur_qdd": _HIJAX,
    },
    "jax.experimental.array_serialization": {"*": Lacking("serialisation of arrays across hosts")},
    "jax.experimental.colocated_python": {"*": Lacking("colocated Python")},
    "jax.experimental.compilation_cache.compilation_cache": {"*": "zyxf.compat.compilation_cache"},
    "jax.experimental.custom_partitioning": {"*": Lacking("custom partitioning")},
    "jax.experimental.hijax": {
        "*": _HIJAX,
        "HiPrimitive": "zyxf.compat.hijax:HiPrimitive",
        "aval_method": LackingDecorator(_HIJAX.feature),
        "aval_property": LackingDecorator(_HIJAX.feature),
        "control_flow_allowed_effects": "zyxf.compat.hijax:control_flow_allowed_effects",
        "register_hitype": LackingDecorator(_HIJAX.feature),
    },
    "jax.experimental.jax2tf": {"*": Lacking("conversion to TensorFlow")},
    "jax.experimental.layout": {"*": "zyxf.core.layouts"},
    "jax.experimental.multihost_utils": {"*": "zyxf.compat.multihost_utils"},
    "jax.experimental.pallas": {"*": Lacking("Pallas (zyxf.kernel writes kernels)")},
    "jax.experimental.pjit": {"pjit": "zyxf:jit"},
    "jax.experimental.shard_map": {"*": "zyxf.compat.shard_map"},
    "jax.experimental.sparse": {
        "*": Lacking("sparse arrays"),
        "sparsify": LackingDecorator("sparse arrays"),
    },
    "jax.export": {
        "*": _EXPORT,
        "is_symbolic_dim": "zyxf.compat.export:is_symbolic_dim",
        "symbolic_shape": "zyxf.compat.export:symbolic_shape",
    },
    "jax.extend.core": _CORE,
    "jax.extend.source_info_util": {"register_exclusion": "zyxf.compat.traceback_util:register_exclusion"},
    "jax.extend.ifrt_programs": {"*": Lacking("IFRT programs")},
    "jax.ffi": {"*": Lacking("foreign function interface")},
    "jax.interpreters.batching": {"register_vmappable": "zyxf.compat.private:register_vmappable"},
    "jax.interpreters.mlir": {"*": Lacking("MLIR")},
    "jax.interpreters.pxla": {"*": Lacking("XLA executables")},
    "jax.interpreters.xla": {
        "canonicalize_dtype_handlers": "zyxf.compat.private:canonicalize_dtype_handlers",
    },
    "jax.lax": {"*": "zyxf.extend.core.primitives"},
    "jax.lib": _VERSION,
    "jax.monitoring": {"*": "zyxf.compat.monitoring"},
    "jax.numpy": {"reshape": "zyxf.compat.numpy_results:reshape"},
    "jax.version": _VERSION,
    # JAX's private modules.
    "jax._src.checkify": {"*": "zyxf.experimental.checkify"},
    "jax._src.compiler": {"backend_compile_and_load": LackingHook("XLA compiler to intercept")},
    "jax._src.ad_util": {
        "*": "zyxf.interpreters.ad",
        "SymbolicZero": "zyxf.custom_derivatives:SymbolicZero",
        "stop_gradient_p": "zyxf.extend.core.primitives:stop_gradient_p",
    },
    "jax._src.core": {
        "*": "zyxf.extend.core",
        **_CORE,
        "Tracer": "zyxf.core.tracing:Tracer",
    },
    "jax._src.dispatch": {},
    "jax._src.distributed": {"global_state": "zyxf.compat.private:global_state"},
    "jax._src.dtypes": {
        "*": "zyxf.dtypes",
        "DType": "numpy:dtype",
        "ExtendedDType": "zyxf.compat.private:ExtendedDType",
    },
    "jax._src.flatten_util": {"*": "zyxf.flatten_util"},
    "jax._src.interpreters.ad": {
        "*": "zyxf.interpreters.ad",
        "CustomVJPException": "zyxf.transforms.autodiff.custom:CaptureError",
    },
    "jax._src.state.types": {"AbstractRef": "zyxf.ref:AbstractRef"},
    "jax._src.traceback_util": {"*": "zyxf.compat.traceback_util"},
    "jax._src.tree_util": {
        "*": "zyxf.tree_util",
        "_registry": "zyxf.core.pytree:node_types",
        "flatten_one_level": "zyxf.compat.private:flatten_one_level",
        "prefix_errors": "zyxf.compat.private:prefix_errors",
    },
    "jax._src.typing": {"*": "zyxf.typing", "Array": "zyxf:Array"},
    "jax._src.xla_bridge": {"_backends": "zyxf.compat.private:started_platforms"},
    "jaxlib": _VERSION,
    "jaxlib.version": _VERSION,
    "jaxlib.xla_client": {"Device": "zyxf:Device"},
}

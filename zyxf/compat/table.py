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
    | {"absl_flags", "environment", "jax_options", "parallel", "settings", "text", "transforms", "tuning"}
)

_VERSION: dict[str, Entry] = {
    "__version__": "zyxf.compat.version:__version__",
    "__version_info__": "zyxf.compat.version:__version_info__",
}
_HIJAX = Lacking("user-defined array types (hijax)")
_EXPORT = Lacking("export to StableHLO")
_USER_TRACES = Lacking("user-defined traces")
_NEW_JAXPRS = Lacking("jaxprs built by hand")
_XLA_CLIENT: dict[str, Entry] = {
    "ArrayImpl": "zyxf.core.array:ConcreteArray",
    "Device": "zyxf:Device",
    "PjitFunction": "zyxf.transforms.staging.jit:Jitted",
    "XlaRuntimeError": "zyxf.errors:JaxRuntimeError",
}
_MESHES: dict[str, Entry] = {"thread_resources": "zyxf.compat.private:thread_resources"}
_STAGING: dict[str, Entry] = {
    "DynamicJaxprTrace": _USER_TRACES,
    "DynamicJaxprTracer": "zyxf.compat.private:DynamicJaxprTracer",
}
_CORE: dict[str, Entry] = {
    "DebugInfo": "zyxf.api_util:DebugInfo",
    "Effects": "collections.abc:Set",
    "check_jaxpr": _NEW_JAXPRS,
    "gensym": _NEW_JAXPRS,
    "is_concrete": "zyxf.compat.private:is_concrete",
    "new_jaxpr_eqn": _NEW_JAXPRS,
    "nonempty_axis_env_DO_NOT_USE": "zyxf.compat.private:has_named_axes",
    "unsafe_am_i_under_a_jit_DO_NOT_USE": "zyxf.core.tracing:is_within_body",
    "unsafe_am_i_under_a_vmap_DO_NOT_USE": "zyxf.compat.private:is_under_vmap",
    "unsafe_get_axis_names_DO_NOT_USE": "zyxf.compat.private:axis_names",
    "Atom": "zyxf.extend.core:Atom",
    "Effect": "zyxf.compat.private:Effect",
    "Trace": _USER_TRACES,
    "TraceTag": _USER_TRACES,
    "get_aval": "zyxf:typeof",
    "set_current_trace": _USER_TRACES,
    "take_current_trace": _USER_TRACES,
}


def _functions(names: str) -> dict[str, Entry]:
    """Public functions that zyxf lacks. A library may import one that its user never calls."""
    return {name: Lacking(f"function {name}") for name in names.split()}


def _homes(public: str, private: str) -> dict[str, dict[str, Entry]]:
    """The private modules that define a public one's names, from which libraries also import them."""
    return {f"jax._src.{name}": {"*": public} for name in private.split()}


TABLE: dict[str, dict[str, Entry]] = {
    "jax": {
        "*": "zyxf.compat.options",
        **_VERSION,
        # JAX's former names, which it has deprecated.
        "host_count": "zyxf:process_count",
        "host_id": "zyxf:process_index",
        "host_ids": "zyxf:process_indices",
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
    "jax.experimental.sparse": {"*": Lacking("sparse arrays in convolutions, or sparse tracers")},
    "jax.export": {"*": _EXPORT},
    "jax.extend.core": _CORE,
    "jax.extend.source_info_util": {"register_exclusion": "zyxf.compat.traceback_util:register_exclusion"},
    "jax.extend.ifrt_programs": {"*": Lacking("IFRT programs")},
    "jax.ffi": {"*": Lacking("foreign function interface")},
    "jax.interpreters.batching": {"register_vmappable": "zyxf.compat.private:register_vmappable"},
    "jax.interpreters.mlir": {"*": Lacking("MLIR")},
    "jax.interpreters.partial_eval": _STAGING,
    "jax.interpreters.pxla": {"*": Lacking("XLA executables"), **_MESHES},
    "jax.interpreters.xla": {
        "apply_primitive": "zyxf.compat.private:apply_primitive",
        "canonicalize_dtype_handlers": "zyxf.compat.private:canonicalize_dtype_handlers",
    },
    "jax.lax": {
        "*": "zyxf.extend.core.primitives",
        **_functions("rng_uniform"),
    },
    "jax.lib": _VERSION,
    "jax.memory": {"Space": "zyxf.core.avals:Space"},
    "jax.monitoring": {"*": "zyxf.compat.monitoring"},
    "jax.numpy": {"reshape": "zyxf.compat.numpy_results:reshape"},
    "jax.scipy.special": _functions("lpmn"),
    "jax.tree_util": {"default_registry": "zyxf.compat.private:default_registry"},
    "jax.version": _VERSION,
    # JAX's private modules.
    **_homes("zyxf", "api"),
    **_homes("zyxf.custom_derivatives", "custom_derivatives"),
    **_homes("zyxf.extend.linear_util", "linear_util"),
    **_homes("zyxf.interpreters.ad", "interpreters.ad"),
    **_homes("zyxf.lax", "lax.control_flow lax.convolution lax.lax lax.parallel lax.slicing"),
    **_homes("zyxf.lax.linalg", "lax.linalg"),
    **_homes("zyxf.nn", "nn.functions"),
    **_homes("zyxf.nn.initializers", "nn.initializers"),
    **_homes("zyxf.numpy", "numpy.lax_numpy numpy.reductions numpy.ufuncs"),
    **_homes("zyxf.numpy.linalg", "numpy.linalg"),
    **_homes("zyxf.random", "random"),
    **_homes("zyxf.scipy.linalg", "scipy.linalg"),
    **_homes("zyxf.scipy.special", "scipy.special"),
    **_homes("zyxf.test_util", "public_test_util test_util"),
    "jax._src.checkify": {"*": "zyxf.experimental.checkify"},
    "jax._src.compiler": {"backend_compile_and_load": LackingHook("XLA compiler to intercept")},
    "jax._src.ad_util": {
        "*": "zyxf.interpreters.ad",
        "SymbolicZero": "zyxf.custom_derivatives:SymbolicZero",
        "stop_gradient_p": "zyxf.extend.core.primitives:stop_gradient_p",
    },
    "jax._src.array": {
        "ArrayImpl": "zyxf.core.array:ConcreteArray",
        # Where pickle looks for them.
        "ConcreteArray": "zyxf.core.array:ConcreteArray",
        "PackedArray": "zyxf.core.packed:PackedArray",
        "Tracer": "zyxf.core.tracing:Tracer",
    },
    "jax._src.api_util": {
        "*": "zyxf.api_util",
        "infer_argnums_and_argnames": "zyxf.compat.private:infer_argnums_and_argnames",
    },
    "jax._src.core": {
        "*": "zyxf.extend.core",
        **_CORE,
        "Tracer": "zyxf.core.tracing:Tracer",
    },
    "jax._src.dispatch": {"apply_primitive": "zyxf.compat.private:apply_primitive"},
    "jax._src.distributed": {"global_state": "zyxf.compat.private:global_state"},
    "jax._src.dtypes": {
        "*": "zyxf.dtypes",
        "DType": "numpy:dtype",
        "ExtendedDType": "zyxf.compat.private:ExtendedDType",
        "to_complex_dtype": "zyxf.compat.private:to_complex_dtype",
        "to_inexact_dtype": "zyxf.compat.private:to_inexact_dtype",
    },
    "jax._src.flatten_util": {"*": "zyxf.flatten_util"},
    "jax._src.interpreters.ad": {
        "*": "zyxf.interpreters.ad",
        "CustomVJPException": "zyxf.transforms.autodiff.custom:CaptureError",
    },
    "jax._src.state.types": {"AbstractRef": "zyxf.ref:AbstractRef"},
    "jax._src.interpreters.partial_eval": {"*": "zyxf.interpreters.partial_eval", **_STAGING},
    "jax._src.lib": _VERSION,
    "jax._src.lib._jax": _XLA_CLIENT,
    "jax._src.lib.xla_client": _XLA_CLIENT,
    "jax._src.mesh": {"*": "zyxf.sharding", **_MESHES},
    "jax._src.numpy.util": {
        "promote_dtypes_complex": "zyxf.compat.private:promote_dtypes_complex",
        "promote_dtypes_inexact": "zyxf.compat.private:promote_dtypes_inexact",
    },
    "jax._src.interpreters.batching": {
        "*": "zyxf.interpreters.batching",
        "is_vmappable": "zyxf.compat.private:is_vmappable",
    },
    "jax._src.pjit": {"auto_axes": "zyxf.sharding:auto_axes", "pjit": "zyxf:jit"},
    "jax._src.sharding_impls": {
        "*": "zyxf.sharding",
        "canonicalize_sharding": "zyxf.compat.private:canonicalize_sharding",
    },
    "jax._src.traceback_util": {"*": "zyxf.compat.traceback_util"},
    "jax._src.tree_util": {
        "*": "zyxf.tree_util",
        "_registry": "zyxf.compat.private:node_rules",
        "default_registry": "zyxf.compat.private:default_registry",
        "prefix_errors": "zyxf.compat.private:prefix_errors",
    },
    "jax._src.typing": {
        "*": "zyxf.typing",
        "Array": "zyxf:Array",
        "DType": "numpy:dtype",
        "SupportsDType": "zyxf.compat.private:SupportsDType",
        "Shape": "zyxf.graph.dims:Shape",
    },
    "jax._src.util": {"safe_map": "zyxf.compat.private:safe_map", "safe_zip": "zyxf.compat.private:safe_zip"},
    "jax._src.xla_bridge": {
        "_backends": "zyxf.compat.private:started_platforms",
        "backends_are_initialized": "zyxf.compat.private:has_started",
    },
    "jaxlib": _VERSION,
    "jaxlib._jax": _XLA_CLIENT,
    "jaxlib.version": _VERSION,
    "jaxlib.xla_client": _XLA_CLIENT,
}

"""The extension layer, whose names have tests of their own."""

from tests.api.rows import TABLE

TABLE.module("api_util").covered(
    "extend/test_jaxprs.py",
    "debug_info flatten_axes flatten_fun flatten_fun_nokwargs safe_map shaped_abstractify",
)
TABLE.module("custom_derivatives").covered(
    "transforms/autodiff/test_rule_context.py",
    "CustomVJPPrimal SymbolicZero custom_vjp custom_vjp_primal_tree_values zero_from_primal",
)
TABLE.module("custom_derivatives").covered("core/test_scopes.py", "closure_convert")
TABLE.module("custom_derivatives").covered("transforms/autodiff/test_custom_vjp.py", "custom_gradient")
TABLE.module("custom_derivatives").covered("extend/test_jaxprs.py", "custom_jvp")
TABLE.module("extend.backend").covered("extend/test_jaxprs.py", "backends get_backend")
TABLE.module("extend.core").covered(
    "extend/test_jaxprs.py",
    "AbstractValue ClosedJaxpr DropVar Jaxpr JaxprEqn Literal OpaqueTraceState ShapedArray Var eval_jaxpr "
    "find_top_trace get_opaque_trace_state jaxpr_as_fun mapped_aval trace_state_clean unmapped_aval "
    "valid_jaxtype",
)
TABLE.module("extend.core").covered("extend/test_primitives.py", "Primitive")
TABLE.module("extend.linear_util").covered(
    "extend/test_jaxprs.py",
    "WrappedFun transformation transformation2 transformation_with_aux transformation_with_aux2 wrap_init",
)
TABLE.module("interpreters.ad").covered(
    "extend/test_primitives.py",
    "JVPTracer UndefinedPrimal Zero add_tangents defjvp defjvp2 deflinear deflinear2 instantiate_zeros "
    "is_undefined_primal primitive_jvps primitive_transposes zeros_like_aval",
)
TABLE.module("interpreters.batching").covered(
    "extend/test_primitives.py",
    "axis_primitive_batchers bdim_at_front defbroadcasting defvectorized fancy_primitive_batchers "
    "moveaxis not_mapped primitive_batchers",
)
TABLE.module("interpreters.mlir").covered(
    "extend/test_primitives.py", "emit_python_callback lower_fun register_lowering"
)
TABLE.module("interpreters.partial_eval").covered(
    "extend/test_jaxprs.py", "PartialVal dce_jaxpr trace_to_jaxpr_dynamic trace_to_jaxpr_nounits"
)
TABLE.module("api_util").covered("extend/test_utilities.py", "argnums_partial")
TABLE.module("custom_derivatives").covered("lax/test_linear_call.py", "linear_call")
TABLE.module("extend.core").covered(
    "extend/test_utilities.py",
    "concrete_or_error jaxprs_in_params no_effects primal_dtype_to_tangent_dtype subjaxprs",
)

"""What is not an array function. Its results must print as JAX's do, or another file tests it."""

from tests.api.rows import TABLE

facts = TABLE.module("numpy").facts
facts("e euler_gamma inf nan pi newaxis", "f")
facts(
    "bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 int_ uint float_ complex_ single double "
    "csingle cdouble float8_e4m3fn float8_e5m2 bfloat16 float16 float32 float64 complex64 complex128 "
    "float8_e4m3fnuz float8_e5m2fnuz int2 int4 uint2 uint4",
    "np.dtype(f), f.dtype",
    "f(1).dtype, f(1).weak_type, f([1, 0]).tolist()",
)
facts(
    "generic number integer signedinteger unsignedinteger inexact floating complexfloating flexible "
    "character object_",
    "[jnp.issubdtype(np.dtype(name), f) for name in '? i1 u4 f2 c8 bfloat16 U1 O'.split()]",
)
facts("dtype", "f('int8'), f(jnp.bfloat16)")
facts("ComplexWarning", "f.__name__, issubclass(f, Warning)")
facts("ndarray", "f is jax.Array")
facts("ufunc", "isinstance(jnp.add, f), isinstance(jnp.sin, f), jnp.add.identity, jnp.negative.nin")
facts("s_ index_exp", "f[1:2], f[..., ::2]")
facts("array_repr array_str", "f(jnp.arange(3.0) / 3, precision=2).partition('[')[2]")
facts("can_cast", "f(jnp.int8, jnp.float32), f(jnp.float32, jnp.int32)")
facts("isdtype", "f(jnp.bfloat16, 'real floating'), f(jnp.uint8, ('bool', 'signed integer'))")
facts("iterable", "f(jnp.ones(2)), f(jnp.ones(())), f(1)")
facts("einsum_path", "f('ij,jk,k', jnp.ones((2, 3)), jnp.ones((3, 4)), jnp.ones(4))[0]")
facts("get_printoptions", "f()")
facts("printoptions", "f(precision=2)(lambda: str(jnp.ones(2) / 3))()")
facts("set_printoptions", "np.printoptions()(lambda: (f(precision=2), str(jnp.ones(2) / 3)))()")
facts("promote_types", "[f(l, r) for l in '? i1 u1 u4 f2 bfloat16 c8'.split() for r in ('i1', 'u2', 'f2')]")
facts("fromfile fromiter", "raised(lambda: f([1], int))")
facts("save savez", "f is getattr(np, f.__name__)")
facts("load", "f(saved(np.arange(3))).dtype, f(saved(np.ones(2))).tolist()")
for facts in (TABLE.module("numpy").facts, TABLE.module("dtypes").facts):
    facts("finfo", "[(float(f(t).eps), float(f(t).max), f(t).bits) for t in (jnp.bfloat16, 'f4', 'c8')]")
    facts("iinfo", "f(jnp.int8).min, f('uint32').max")
    facts("issubdtype", "f(jnp.bfloat16, jnp.floating), f('int8', 'int16'), f(float, jnp.inexact)")
    facts("result_type", "f(1, 'int8'), f(1.0, jnp.ones(1, 'int8')), f('uint8', 'int8'), f(complex)")
for facts in (TABLE.module("numpy").facts, TABLE.module("lax").facts):
    facts("broadcast_shapes", "f((3, 1), (5,), ()), f((0,), (1, 1)), raised(lambda: f((2,), (3,)))")

dtypes = TABLE.module("dtypes")
dtypes.facts("bfloat16 float0", "np.dtype(f)")
dtypes.facts("canonicalize_dtype", "f('float64'), f(int), f('uint8')")
dtypes.facts("extended prng_key", "jnp.issubdtype(jax.random.key(0).dtype, f), jnp.issubdtype('uint32', f)")
dtypes.facts("itemsize_bits", "[f(name) for name in ('bool', 'int4', 'bfloat16', 'complex64')]")
dtypes.facts("scalar_type_of", "[f(x) for x in (True, np.uint8(1), jnp.ones(2, 'bfloat16'), 1j)]")
dtypes.covered("core/test_scopes.py", "TypePromotionError")

facts = TABLE.module("random").facts
facts("key_impl", "f(k := jax.random.key(0)), f(jax.random.PRNGKey(0)), jax.random.key(1, impl=f(k)).dtype")
facts("key_impl", "raised(f, jnp.ones(2))")
facts("key_dtype", "f(), f('threefry2x32'), raised(f, 'other')")

facts = TABLE.module("lax").facts
facts("ConvDimensionNumbers GatherDimensionNumbers ScatterDimensionNumbers", "f._fields")
facts("ConvGeneralDilatedDimensionNumbers PrecisionLike", "sorted(kind.__name__ for kind in f.__args__)")
facts("DotDimensionNumbers", "f.__origin__")
facts("GatherScatterMode", "f.CLIP.name, f.FILL_OR_DROP.name, f.PROMISE_IN_BOUNDS.name")
facts("FftType Precision RoundingMethod", "[member.name for member in f]")
facts("conv_dimension_numbers", "f((1, 2, 3), (1, 2, 3), ('NHC', 'HIO', 'NHC'))")
facts("dtype", "f(1), f(jnp.ones(1, 'int8'))")
facts("padtype_to_pads", "[f((5, 4), (2, 3), (2, 1), kind) for kind in ('SAME', 'SAME_LOWER', 'VALID')]")
TABLE.module("nn.initializers").facts("Initializer", "isinstance(jax.nn.initializers.zeros, f)")
TABLE.module("typing").facts("ArrayLike", "[isinstance(x, f) for x in (jnp.ones(1), np.ones(1), 1, 1j, [1])]")
TABLE.module("typing").facts("DTypeLike", "str in f.__args__, np.dtype in f.__args__")

array = TABLE.module("Array")
array.facts("__bool__ __int__ __index__ __float__ __complex__ item", "f(jnp.int8(3)), raised(f, jnp.ones(2))")
array.facts("__array__ tolist tobytes weak_type", "f(jnp.eye(2, dtype='int8')), f(1.5)")
array.facts("__contains__", "1 in jnp.arange(3), 7 in jnp.arange(3)")
array.facts("__setitem__", "raised(f, jnp.ones(2), 0, 1)")
array.facts("block_until_ready", "f(jnp.arange(3)).tolist()")
array.covered("numpy/test_array_api.py", "__array_namespace__ to_device")
array.covered("core/test_scopes.py", "devices sharding")
array.covered("api/test_names.py", "aval")

TREE = "{'b': [1, None], 'a': (2, 3)}"
for prefix, facts in (("", TABLE.module("tree").facts), ("tree_", TABLE.module("tree_util").facts)):
    facts(f"{prefix}all {prefix}leaves {prefix}structure {prefix}flatten", f"f({TREE})")
    facts(f"{prefix}leaves_with_path {prefix}flatten_with_path", f"f({TREE})")
    facts(f"{prefix}map", f"f(lambda l, r: l + r, {TREE}, {TREE})")
    facts(f"{prefix}map_with_path", f"f(lambda path, _: jax.tree_util.keystr(path), {TREE})")
    facts(f"{prefix}reduce {prefix}reduce_associative", f"f(lambda l, r: l + r, {TREE})")
    facts(f"{prefix}broadcast", f"f({{'a': 0, 'b': 1}}, {TREE})")
    facts(f"{prefix}unflatten", f"f(jax.tree.structure({TREE}), 'xyz')")
    facts(f"{prefix}transpose", "f(jax.tree.structure([0, 0]), None, [(1, 2), (3, 4)])")
TABLE.module("tree").covered("test_tree_util.py", "static")
tree_util = TABLE.module("tree_util")
tree_util.facts("DictKey FlattenedIndexKey SequenceKey", "f(1), str(f(1)), f(1) == f(1)")
tree_util.facts(
    "flatten_one_level flatten_one_level_with_keys",
    "[(list(items), data) for items, data in map(f, [{'b': [1], 'a': None}, [(1, 2), 3]])], raised(f, 1)",
)
tree_util.facts("GetAttrKey", "f('a'), str(f('a'))")
tree_util.facts("KeyPath", "f.__origin__")
tree_util.facts("PyTreeDef", "isinstance(jax.tree.structure([]), f)")
tree_util.facts(
    "register_pytree_with_keys",
    "f(Box := type('Box', (), {}), lambda _: ([('k', 1)], None), lambda *_: Box()), jax.tree.leaves(Box())",
)
tree_util.covered(
    "test_tree_util.py",
    "Partial all_leaves keystr register_dataclass register_pytree_node register_pytree_node_class "
    "register_pytree_with_keys_class register_static treedef_children treedef_is_leaf treedef_tuple",
)

covered = TABLE.module("").covered
covered("core/test_array.py", "device_get device_put")
covered("core/test_interop.py", "dlpack.from_dlpack numpy.from_dlpack")
covered(
    "debug/test_profiler.py",
    "profiler.StepTraceAnnotation profiler.annotate_function "
    "profiler.start_trace profiler.stop_trace profiler.trace",
)
covered("core/test_config.py", "config enable_x64 errors.DeviceError")
covered(
    "core/test_scopes.py",
    "NamedSharding P closure_convert core.Tracer default_device ensure_compile_time_eval eval_shape "
    "named_call named_scope numpy_dtype_promotion numpy_rank_promotion sharding.NamedSharding typeof",
)
covered(
    "parallel/test_meshes.py",
    "make_mesh set_mesh sharding.AbstractDevice sharding.AbstractMesh sharding.AxisType sharding.Mesh "
    "sharding.get_abstract_mesh sharding.get_mesh sharding.set_mesh sharding.use_abstract_mesh",
)
covered(
    "core/test_refs.py",
    "empty_ref free_ref ref.empty_ref ref.free_ref "
    "Ref freeze new_ref ref.AbstractRef ref.Ref ref.addupdate ref.freeze ref.get ref.new_ref "
    "ref.set ref.swap",
)
covered("parallel/test_pmap.py", "device_put_replicated device_put_sharded pmap")
covered("parallel/test_exchanges.py", "lax.all_to_all lax.ppermute lax.pshuffle lax.pswapaxes")
covered(
    "parallel/test_placing.py",
    "debug.inspect_array_sharding debug.visualize_array_sharding debug.visualize_sharding lax.pcast "
    "experimental.mesh_utils.create_device_mesh experimental.mesh_utils.create_hybrid_device_mesh "
    "lax.with_sharding_constraint make_array_from_callback make_array_from_process_local_data "
    "make_array_from_single_device_arrays reshard shard_map sharding.auto_axes sharding.explicit_axes "
    "sharding.reshard",
)
covered("debug/test_callbacks.py", "debug.callback debug.print effects_barrier pure_callback")
covered("debug/test_profiler.py", "profiler.Profile")
covered("debug/test_flags.py", "debug.flags")
covered("debug/test_dot.py", "debug.to_dot")
covered("debug/test_page.py", "debug.Page debug.visualize")
covered(
    "distributed/test_one_process.py",
    "distributed.barrier distributed.broadcast distributed.initialize distributed.is_initialized "
    "distributed.shard distributed.shutdown",
)
covered("distributed/programs/differing.py", "errors.CollectiveError")
covered("debug/test_bounds.py", "debug_bounds")
TABLE.module("experimental.checkify").covered(
    "debug/test_checkify.py",
    "Error ErrorCategory JaxRuntimeError all_checks automatic_checks check check_error checkify debug_check "
    "div_checks float_checks index_checks init_error nan_checks user_checks",
)
covered("debug/test_breakpoint.py", "debug.breakpoint")
covered("extend/test_custom_batching.py", "custom_batching.custom_vmap custom_batching.sequential_vmap")
covered("debug/test_leaks.py", "check_tracer_leaks checking_leaks")
covered("compat/test_options.py", "default_prng_impl enable_checks explain_cache_misses legacy_prng_key")
covered("debug/test_log_compiles.py", "log_compiles no_tracing")
covered("debug/test_nans.py", "debug_nans debug_infs")
covered("transforms/autodiff/test_checkpoint.py", "ad_checkpoint.print_saved_residuals")
TABLE.module("export").covered(
    "transforms/saved/test_export.py",
    "Exported SymbolicScope default_export_platform deserialize export is_symbolic_dim symbolic_args_specs "
    "symbolic_shape register_namedtuple_serialization register_pytree_node_serialization",
)
covered("io/test_saving.py", "io.load io.metadata io.save")
covered("transforms/saved/test_programs.py", "load_compiled")
covered("lax/test_arrays.py", "default_matmul_precision")
covered("lax/test_control_flow.py", "disable_jit make_jaxpr")
covered("runtime/test_discovery.py", "default_backend device_count devices local_device_count local_devices")
covered("runtime/test_discovery.py", "print_environment_info process_count process_index")
covered("runtime/driver/test_memory.py", "clear_caches stages.Compiled stages.Lowered stages.Traced")
covered("compat/test_running.py", "compat.install")
covered("compat/test_options.py", "threefry_partitionable")
covered(
    "transforms/autodiff/test_checkpoint.py",
    "ad_checkpoint.checkpoint_name checkpoint experimental.io_callback remat",
)
covered("transforms/autodiff/test_custom_jvp.py", "custom_jvp")
covered("transforms/autodiff/test_custom_vjp.py", "custom_gradient custom_vjp")
covered("transforms/autodiff/test_derivatives.py", "grad jvp value_and_grad vjp")
covered("transforms/autodiff/test_jacobians.py", "hessian jacfwd jacobian jacrev linear_transpose linearize")
covered("transforms/staging/test_jit.py", "stages.ArgInfo ShapeDtypeStruct jit")
covered("transforms/interpreters/test_vmap.py", "vmap")
TABLE.module("errors").covered(
    "transforms/test_errors.py",
    "ConcretizationTypeError TracerArrayConversionError TracerBoolConversionError "
    "TracerIntegerConversionError UnexpectedTracerError",
)

facts = TABLE.module("").facts
facts("Array", "isinstance(jnp.ones(1), f), isinstance(np.ones(1), f)")
facts("float0", "f")
facts(
    "image.ResizeMethod",
    "[f.from_string(name) for name in 'nearest bilinear cubic lanczos3 lanczos5 area'.split()]",
)
facts("dlpack.is_supported_dtype", "[f(dtype) for dtype in (jnp.float32, jnp.bfloat16, jnp.uint8)]")
facts("profiler.TraceAnnotation", "(span := f('step')).__enter__() is span, span.__exit__(None, None, None)")
facts("Device", "isinstance(jax.devices()[0], f)")
facts("block_until_ready", "f({'a': jnp.arange(2), 'b': 1})['a'].tolist()")
facts("errors.JAXTypeError", "issubclass(f, TypeError), issubclass(jax.errors.TracerArrayConversionError, f)")
facts(
    "errors.JAXIndexError",
    "issubclass(f, IndexError), issubclass(jax.errors.NonConcreteBooleanIndexError, f)",
)
facts("errors.JaxRuntimeError", "issubclass(f, RuntimeError)")
facts("errors.NonConcreteBooleanIndexError", "raised(jax.jit(lambda _: _[_ > 0]), jnp.ones(2)) == f.__name__")
facts("sharding.Sharding sharding.SingleDeviceSharding", "isinstance(jnp.ones(1).sharding, f)")
facts("sharding.PartitionSpec", "f is jax.P, tuple(f(None, None))")
facts("test_util.check_grads", "f(jnp.sin, (1.0,), 2), raised(f, lax.stop_gradient, (1.0,), 1)")
facts(
    "test_util.check_jvp",
    "[raised(f, jnp.sin, lambda *_: jax.jvp(g, *_), (1.0,)) for g in (jnp.sin, jnp.cos)]",
)
facts(
    "test_util.check_vjp",
    "[raised(f, jnp.sin, lambda *_: jax.vjp(g, *_), (1.0,)) for g in (jnp.sin, jnp.cos)]",
)

# A policy changes what is stored, and never a gradient.
CHECKPOINTED = (
    "jax.checkpoint(lambda _: jnp.sin(jax.ad_checkpoint.checkpoint_name(_ @ tall, 'a')), policy={})(m)"
)
calls = TABLE.module("checkpoint_policies", dtypes="float32", tame=True).calls
calls(
    "checkpoint_dots checkpoint_dots_with_no_batch_dims dots_saveable dots_with_no_batch_dims_saveable "
    "everything_saveable nothing_saveable",
    CHECKPOINTED.format("f"),
)
calls(
    "save_any_names_but_these save_anything_except_these_names save_only_these_names",
    CHECKPOINTED.format("f('a')"),
)
calls("save_from_both_policies", CHECKPOINTED.format("f(*[jax.checkpoint_policies.dots_saveable] * 2)"))

top = TABLE.module("")
top.facts("process_indices", "f()")
top.facts("Shard", "isinstance(jnp.ones(2).addressable_shards[0], f)")
top.facts("copy_to_host_async", "f({'a': jnp.arange(2), 'b': 1})")
top.facts(
    "live_arrays",
    "(lambda r: [r.delete() if gone else any(x is r for x in f()) for gone in (0, 1, 0)])(jnp.arange(3) + 1)",
    "[(r.is_ready(), r.clone(), r.clone() is r) for r in [jnp.arange(2).block_until_ready()]]",
)
top.facts(
    "fwd_and_bwd",
    *(
        f"(lambda g, h: h(g(jnp.ones(2), jnp.arange(2.0))[1], jnp.ones(2)))(*f(jnp.multiply, {argnums}))"
        for argnums in ("0", "(1, 0)", "[1], jitted=False")
    ),
)
TABLE.module("tree_util").facts("KeyEntry", "f.__name__")
TABLE.module("tree_util").facts(
    "is_tree_node", "[f(c) for c in (list, type(None), int, lax.ConvDimensionNumbers)]"
)
facts(
    "sharding.make_single_device_sharding", "f(d := jax.devices()[0]) == jax.sharding.SingleDeviceSharding(d)"
)
facts("sharding.ManualAxisType", "f(varying=frozenset('i')).varying, jax.typeof(1.0).manual_axis_type == f()")

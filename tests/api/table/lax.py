"""`lax`, but for its linear algebra."""

from tests.api.rows import INTEGERS, REAL, TABLE

calls = TABLE.module("lax").calls
calls("sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh exp exp2 expm1 log log1p logistic", "f(x)")
calls("abs neg sign ceil floor round sqrt rsqrt cbrt square reciprocal is_finite conj", "f(x)")
calls("real imag", "f(x)", dtypes="complex64")
calls("erf erfc stop_gradient optimization_barrier", "f(x)")
calls("add sub mul div rem max min atan2 nextafter complex eq ne lt le gt ge", "f(x, y)")
calls("pow", "f(a, y)", "f(x, e)")
calls("integer_pow", "f(x, 3)", "f(x, -2)", "f(x, 0)")
calls("round", "f(x, lax.RoundingMethod.TO_NEAREST_EVEN)")
calls("bitwise_not clz population_count", "f(x)", dtypes=INTEGERS)
calls("bitwise_and bitwise_or bitwise_xor", "f(x, y)", dtypes=INTEGERS)
calls("shift_left shift_right_arithmetic shift_right_logical", "f(x, y)", dtypes=INTEGERS)
calls("erf_inv", "f(p)", tolerance=1e-4, costly=True)
calls("lgamma digamma bessel_i0e bessel_i1e", "f(x)", tolerance=1e-4, costly=True)
calls("igamma igammac", "f(a, b)", tolerance=1e-4, costly=True)
calls(
    "igamma_grad_a random_gamma_grad", "f(*lax.stop_gradient((a, b)))", tolerance=1e-4, costly=True, tame=True
)
calls("zeta", "f(a + 1, b)", tolerance=1e-4, costly=True, tame=True)
calls("polygamma", "f(lax.stop_gradient(count), a)", tolerance=1e-4, costly=True, tame=True)
calls("betainc", "f(lax.stop_gradient(a), lax.stop_gradient(b), p)", tolerance=1e-4, costly=True, tame=True)
calls("clamp", "f(x, y, z)", "f(s, x, s2)")
calls("select", "f(mask, x, y)")
calls("select_n", "f(mask, x, y)", "f(i, v, w, weights)")
calls("convert_element_type", "f(x, 'int32')", "f(x, 'float16')", "f(x, complex)", "f(x, 'float8_e4m3fn')")
calls("bitcast_convert_type", "f(x, 'uint8')", "f(m[:, :2], 'int32')", dtypes=REAL, tame=True)

calls("full", "f((2, 3), s)", "f((), 1, 'int8')")
calls("full_like", "f(x, 2)", "f(x, s, 'float16', (2,))")
calls("iota", "f('int8', 4)", "f(float, 0)")
calls("broadcasted_iota", "f('float16', (2, 3), 1)")
calls("broadcast", "f(x, (2,))")
calls("broadcast_in_dim", "f(u, (2, *u.shape, 4), (1,))")
calls("broadcast_to_rank", "f(x, 3)")
calls("broadcast_like", "f(s, m)", "f(m[:1], m)")
calls("empty", "0 * f((2, 3), 'int8')")
calls("stack", "f([x, x])", "f((m, m2), -1)")
calls("unstack", "f(m)", "f(t, 1)")
calls("tile", "f(m, (2, 3))", "f(v, (0,))")
calls("reshape", "f(m, (m.size,))", "f(t, (6, 5), (1, 0, 2))")
calls("collapse", "f(t, 1)", "f(t, 0, 2)")
calls("expand_dims", "f(x, (0, -1))")
calls("squeeze", "f(m[None], (0,))")
calls("transpose", "f(t, (2, 0, 1))")
calls("rev", "f(t, (0, 2))")
calls("concatenate", "f([m, m2], 1)")
calls("split", "f(m, (1, m.shape[0] - 1))", "f(t, (2, 0, 3), 2)")
calls("pad", "f(m, s, [(1, 2, 1), (0, 1, 0)])", "f(v, s, [(-1, -2, 2)])")
calls("slice", "f(m, (0, 0), m.shape, (2, 3))", "f(v, (1,), (4,))")
calls("slice_in_dim", "f(m, None, None, 2, 1)", "f(v, -3, -1)")
calls("index_in_dim", "f(m, -1, 1)", "f(m, 1, keepdims=False)")
calls("dynamic_slice", "f(m, (i0, wild[0]), (1, 1))", "f(v, wild[1:2], (3,))")
calls("dynamic_slice_in_dim", "f(m, i0, 1, 1)")
calls("dynamic_index_in_dim", "f(m, i0)", "f(m, wild[0], 1, False)")
calls("dynamic_update_slice", "f(m, m2[1:, 2:], (i0, i0))")
calls("dynamic_update_slice_in_dim", "f(m, m2[:, 3:], i0, 1)")
calls("dynamic_update_index_in_dim", "f(m, v, i0, 0)")
calls("index_take", "f(m, (i,), (0,))")
ROWS = "lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, m.shape[1])"
calls("gather", f"f(m, i[:, None], {ROWS})", f"f(m, wild[:, None], {ROWS}, mode='fill')")
PLACES = "lax.ScatterDimensionNumbers((), (0,), (0,))"
calls("scatter_add scatter_sub scatter_min scatter_max", f"f(v, i[:, None], w, {PLACES})")
calls("scatter scatter_mul scatter_add", f"f(v, wild[:, None], w, {PLACES}, unique_indices=True)")

calls("reduce_sum reduce_prod reduce_max reduce_min", "f(m, (1,))", "f(t, (0, 2))", "f(x, ())")
calls("reduce_and reduce_or reduce_xor", "f(m, (1,))", dtypes=INTEGERS)
calls(
    "reduce",
    "f(m, np.ones((), m.dtype), lax.mul, (1,))",
    "f(t, np.zeros((), t.dtype), lambda l, r: l + r + l * r, (0,))",
)
calls(
    "reduce",
    "f(im.astype('uint32'), 0, lax.bitwise_xor, (0,))",
    "f(im, -np.inf, lax.max, (1,))",
    dtypes="int32",
)
calls("argmax argmin", "f(m, 1, 'int32')", "f(t, 0, 'uint8')")
calls("cumsum cumprod cummax cummin", "f(m)", "f(m, 1, True)")
calls("cumlogsumexp", "f(m)", "f(m, 1, True)", dtypes="float32 float16 bfloat16 complex64")
calls("sort", "f(m)", "f((m, m2), 0, num_keys=2)")
calls("sort_key_val", "f(m, m2)")
calls("top_k", "f(m, 1)", "f(t, 2, axis=1)")
calls("approx_max_k approx_min_k", "f(m, 1)", "f(t, 2, 1)", "f(v, 2, aggregate_to_topk=False)", tame=True)
calls("reduce_precision", "f(x, 4, 3)", "f(x, 8, 7)", "f(x, 2, 1)", "f(x, 11, 52)")
calls("reduce_window", "f(m, np.zeros((), m.dtype), lax.add, (2, 2), (1, 2), 'SAME')")
calls("reduce_window", "f(m, -np.inf, lax.max, (2, 3), (1, 1), 'VALID')", dtypes="float32", tame=True)
calls("dot", "f(m, tall)", "f(v, w)")
calls("dot_general", "f(t, t2, (((2,), (1,)), ((0,), (0,))))", "f(u, v, (((), ()), ((), ())))")
calls("batch_matmul", "f(t, t2)")
calls("conv", "f(image, filters, (1, 2), 'SAME')", tame=True)
calls("conv_general_dilated", "f(image, filters, (2, 1), [(1, 0), (2, 1)], (1, 2), (2, 1))", tame=True)
calls(
    "conv_general_dilated_patches",
    "f(image, (2, 3), (1, 2), 'SAME')",
    "f(image, (2, 2), (2, 1), [(1, -1), (2, 1)], (1, 2), (2, 1), ('NHWC', 'OIWH', 'CNHW'))",
    "f(m, (), (), 'VALID', preferred_element_type='float32')",
    tame=True,
)
calls(
    "conv_general_dilated_local",
    "f(image, jnp.tile(image, (1, 2, 1, 1)), (1, 1), 'SAME', (1, 2))",
    "f(t2, jnp.tile(t[:, :, :3], (1, 2, 1)).T, (2,), 'SAME', (2,), None, (2,), ('NHC', 'HIO', 'CHN'))",
    tame=True,
)
calls("conv_with_general_padding", "f(image, filters, (1, 1), [(0, 1), (1, 1)], None, (1, 2))", tame=True)
calls("conv_transpose", "f(t2, filters[0].mT, (2,), 'SAME')", tame=True)
calls("fft", "f(m, lax.FftType.RFFT, m.shape[1:])", "f(m + 1j, lax.FftType.IFFT, m.shape)", tame=True)

calls("cond", "f(i0 > 0, lambda l, r: l * r, lambda l, r: r, x, y)")
calls("switch", "f(i0, [jnp.square, lambda _: _ * _ * _], x)")
calls("platform_dependent", "f(x, y, tpu=jnp.add, default=jnp.multiply)")
calls("while_loop", "f(lambda _: _[0] < 2, lambda _: (_[0] + 1, _[1] * y), (i0, x))")
calls("fori_loop", "f(0, 3, lambda _, total: total * y, x)")
calls(
    "scan", "f(lambda total, row: (total * row, total), v, m)", "f(lambda l, r: (r, l), v, m, reverse=True)"
)
calls("map", "f(jnp.square, m)", "f(jnp.sum, tall, batch_size=2)")
calls("associative_scan", "f(jnp.add, m)", "f(jnp.multiply, m, True, 1)")
calls("psum_scatter", "jax.vmap(lambda rows: f(rows, 'rows'), axis_name='rows')(m[:, None] * m)")
calls("psum pmean pmax pmin all_gather", "jax.vmap(lambda row: f(row, 'rows'), axis_name='rows')(m)")
calls("axis_index axis_size", "jax.vmap(lambda _: f('rows'), axis_name='rows')(m)", dtypes="float32")
calls(
    "custom_linear_solve",
    "f(lambda _: weights * _, v, lambda _, r: r / weights, symmetric=True)",
    dtypes="float32 complex64",
    tame=True,
)
calls(
    "custom_root",
    "f(lambda _: _ * _ - s2, s2, lambda *_: s2**0.5, lambda g, _: _ / g(1.0))",
    dtypes="float32",
)

rest = TABLE.module("lax")
rest.calls("mulhi", "f(x, y)", dtypes="int32 int8 uint8 uint32")
rest.calls("ragged_dot", "f(tall, t, jnp.array([1, 3]))", dtypes="float32 bfloat16", tame=True, costly=True)
rest.covered("lax/test_ragged.py", "ragged_dot_general RaggedDotDimensionNumbers")
rest.calls(
    "scatter_apply",
    "f(v, i[:, None] * 3, jnp.square, lax.ScatterDimensionNumbers((), (0,), (0,)), update_shape=i.shape)",
    dtypes="float32 int32",
    costly=True,
)
rest.calls("composite", "f(lambda r, *, by: r * by, 'my.scale')(x, by=2)", dtypes="float32", costly=True)
LAYOUTS = "('NHWC', 'HWIO', 'NHWC')"
rest.facts("conv_general_permutations", f"f({LAYOUTS})")
for scheme in ("'SAME'", "'VALID'"):
    rest.facts("conv_shape_tuple", f"list(map(int, f((2, 6, 8, 9), (4, 3, 3, 2), (2, 1), {scheme}, 2)))")
    rest.facts(
        "conv_general_shape_tuple conv_transpose_shape_tuple",
        f"list(map(int, f((2, 8, 9, 3), (3, 2, 3, 4), (2, 3), {scheme}, {LAYOUTS})))",
    )
rest.facts("reduce_window_shape_tuple", "f((8, 9), (2, 3), (2, 1), ((0, 0), (1, 2)), (2, 1), (1, 2))")
rest.facts("shape_as_value", "np.asarray(f((2, 3))), np.asarray(f(()))")
rest.facts("DotAlgorithmPreset", "list(f)", "jnp.dot(jnp.ones(3), jnp.ones(3), precision=f.F32_F32_F32)")

calls("mul", "f(x, y, out_dtype='float32')", dtypes=REAL)
calls("exp exp2 tanh", "f(x, accuracy=lax.AccuracyMode.HIGHEST)", "f(x, accuracy=lax.Tolerance(rtol=1e-2))")
calls("gather", "f(s, jnp.zeros((2, 0), int), lax.GatherDimensionNumbers((), (), ()), ())")
calls("scatter_add", "f(s, jnp.zeros((*v.shape, 0), int), v, lax.ScatterDimensionNumbers((), (), ()))")
calls(
    "rng_bit_generator",
    "f(jnp.tile(bits, 2), (3, 3))",
    "f(jnp.tile(~bits, 2), (5,), 'uint8', lax.RandomAlgorithm.RNG_PHILOX)",
    "[f(jnp.tile(~bits, 2), shape, 'uint32', lax.RandomAlgorithm(1)) for shape in [(), (3, 4), (3, 5)]]",
)
TABLE.module("lax").covered(
    "lax/test_options.py", "AccuracyMode DotAlgorithm RandomAlgorithm Tolerance pbroadcast scaled_dot"
)
TABLE.module("nn").covered("lax/test_options.py", "scaled_matmul")
TABLE.module("nn").calls("scaled_dot_general", "f(m, tall, (((1,), (0,)), ((), ())))", dtypes="float32")
TABLE.module("lax.linalg").calls(
    "qdwh",
    "f(lax.stop_gradient(square))[:2]",
    dtypes="float32 complex64",
    tame=True,
    costly=True,
    tolerance=1e-4,
)
TABLE.module("").calls(
    "ds",
    "jnp.asarray(m)[:, f(i0, 1)]",
    "jnp.asarray(v)[f(i0 + 2, 3)], jnp.asarray(t)[None, 1, f(1), f(-3, 2)], jnp.asarray(v)[f(0, 2, 2)]",
    "jnp.asarray(m).at[:, f(i0, 2)].add(s), jnp.asarray(v).at[f(4, 2)].set(1)",
    "jnp.asarray(v).at[f(4, 2)].get(mode='fill', fill_value=1)",
    "jnp.asarray(v).at[f(4, 2)].set(1, mode='clip')",
)

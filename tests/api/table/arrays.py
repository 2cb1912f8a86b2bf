"""The rest of `numpy`, `Array`'s methods, and `ops`."""

from tests.api.rows import INTEGERS, LAPACK, TABLE
from tests.support import TOLERANCES

# For float32 gradients of a computation in float16.
HALF = TOLERANCES["float16"]

numpy, array = TABLE.module("numpy"), TABLE.module("Array")
calls = numpy.calls

# Reductions
for each in (numpy, array):
    each.calls("sum prod max min mean all any", "f(x)", "f(t, (0, 2), keepdims=True)")
    each.calls("var std", "f(x)", "f(m, 1, ddof=1, where=vmask)")
    each.calls("argmax argmin cumsum cumprod ptp", "f(x)", "f(t, 1)")
calls("amax amin nansum nanprod nanmax nanmin nanmean nanvar nanstd count_nonzero", "f(x)", "f(t, -1)")
calls("sum prod max min nansum nanprod nanmax nanmin", "f(m, 1, where=vmask, initial=2)")
calls("mean all any nanmean", "f(m, 0, where=vmask)")
calls("nanvar", "f(m, 1, ddof=1, where=vmask, keepdims=True)")
calls("sum prod mean cumsum nansum nancumsum", "f(m, 1, dtype='float16')", tolerance=HALF)
calls("nanargmax nanargmin nancumsum nancumprod median nanmedian", "f(x)", "f(t, 1)")
calls("cumulative_sum cumulative_prod", "f(v)", "f(m, axis=1, include_initial=True)")
calls("average", "f(x)", "f(m, 1, weights, returned=True)")
calls(
    "quantile nanquantile",
    "f(x, 0.3)",
    "f(m, jnp.array([0.1, 0.75]), 1, method='nearest', keepdims=True)",
    costly=True,
)
calls("percentile nanpercentile", "f(x, 30)", "f(t, 60.0, (0, 2), method='midpoint')", costly=True)
calls("cov", "f(m)", "f(v, w, bias=True)", "f(m, aweights=weights)")
calls("corrcoef", "f(m)", "f(v, w)", tame=True)

# Creation
calls("zeros ones empty", "f((2, 3))", "f(0, 'int8')", "f((), bool)", "f(2, complex)")
calls("full", "f((2, 3, 5), x)", "f(3, 2)", "f((), 1.5, 'bfloat16')")
calls("zeros_like ones_like empty_like", "f(x)", "f(x, 'int8', (2,))")
calls("full_like", "f(x, 2)", "f(x, s, shape=(2,))")
calls("array asarray", "f(x)", "f([x, y])", "f(x, 'float16')", "f([[1, 2.5], [s, True]])")
calls("array", "f(v, ndmin=3)")
calls("arange", "f(5)", "f(1, 2, 0.25)", "f(7, 0, -2, 'int8')", "f(0)", "f(3.0, dtype='bfloat16')")
calls("linspace", "f(x, y, 4)", "f(0, s, 3, False, True)", "f(v, 2, 1, axis=-1)", "f(0, 1, 0)", tame=True)
calls("logspace", "f(p, q, 3)", "f(0, 2, 4, False, s2)", tame=True)
calls("geomspace", "f(a, b, 3)", "f(-1, -8, 4)", tame=True)
calls("eye tri", "f(3)", "f(2, 4, 1, 'int8')", "f(0)", "f(3, k=-1, dtype=bool)")
calls("identity", "f(3)", "f(0, int)")
calls("bartlett blackman hamming hanning", "f(7)", "f(1)", "f(0)")
calls("kaiser", "f(7, 2.0)", "f(1, 3)")
calls("meshgrid", "f(u, v)", "f(u, v, w, indexing='ij', sparse=True)")
calls("indices", "f((2, 3))", "f((2, 0), 'int8', True)", "f(())")
calls("mgrid ogrid", "f[0:3, 1:7:2]", "f[0:1:3j]")
calls("r_", "f[v, 1, w]", "f['0,2', v, w]", "f[0:3]")
calls("c_", "f[v, w]", "f[m, u]")
calls("ix_", "f(u, v)")
calls("fromfunction", "f(lambda l, r: l * s + r, (2, 3))")
calls("frombuffer", "f(b'abcd', 'uint8', 2, 1)")
calls("fromstring", "f('1 2 3', int, sep=' ')")
calls("diag_indices", "f(3)", "f(2, 3)")
calls("tril_indices triu_indices", "f(3)", "f(3, 1, 4)", "f(0)")
calls("diag_indices_from tril_indices_from triu_indices_from", "f(square)")
calls("mask_indices", "f(3, jnp.triu, 1, size=4)")
calls("vander", "f(v)", "f(v, 3, True)")

# Shapes
for each in (numpy, array):
    each.calls("ravel", "f(x)", "f(t, 'F')")
    each.calls("reshape", "f(x, -1)", "f(t, (5, -1), order='F')")
    each.calls("transpose", "f(x)", "f(t, (1, -1, 0))")
    each.calls("squeeze", "f(x)", "f(m[:, None], 1)")
    each.calls("swapaxes", "f(t, 0, -1)")
    each.calls("repeat", "f(x, 2)", "f(m, np.array([1, 0, 2]), 0)", "f(v, i, total_repeat_length=7)")
    each.calls("diagonal trace", "f(m)", "f(t, 1, 2, 0)", "f(m, -4)")
    each.calls("take", "f(m, i, 0)", "f(v, wild)", "f(m, wild, 1, mode='clip')", "f(v, wild, mode='wrap')")
    each.calls("compress", "f(vmask, vmask, size=2)" if each is array else "f(vmask, m, 1, size=4)")
    each.calls("choose", "f(im, [m, m2, v], mode='clip')", "f(wild, m, mode='wrap')")
    each.calls("choose", "f(im, m, mode='clip')", "f(i, t, mode='wrap')", "f(im, u, mode='clip')")
    each.calls("sort argsort", "f(m)", "f(t, 0, descending=True)", "f(m, None)")
    each.calls("searchsorted", "f(rising, x)", "f(rising, x, 'right', method='sort')")
    each.calls("nonzero", "f(m, size=6)", "f(v, size=7, fill_value=-1)")
    each.calls("dot", "f(m, tall)", "f(x, s)", "f(t, t2)", "f(v, w)")
    # The order within each side is free.
    each.calls("argpartition", "jnp.take_along_axis(m, f(m, 0), -1)[:, 0]", "v[f(v, 2)[2]]")
calls("partition", "f(m, 0)[:, 0]", "jnp.sort(f(t, 1, 1)[:, 2:], 1)")
calls("atleast_1d atleast_2d atleast_3d", "f(x)", "f(s, v)")
calls("flip", "f(x)", "f(t, (0, -1))")
calls("fliplr flipud matrix_transpose tril triu rot90 diag diagflat unstack", "f(m)")
calls("tril triu", "f(t, -1)")
calls("diag diagflat", "f(v, -1)")
calls("rot90", "f(t, 3, (2, 0))", "f(m, 2)")
calls("permute_dims", "f(t, (2, 0, 1))")
calls("moveaxis", "f(t, 0, -1)", "f(t, (0, 1), (2, 0))")
calls("rollaxis", "f(t, 2)", "f(t, 0, 2)")
calls("expand_dims", "f(x, 0)", "f(m, (0, -1))")
calls("broadcast_to", "f(x, (2, 3, 5))")
calls("broadcast_arrays", "f(x, y, s)")
calls("roll", "f(x, 2)", "f(t, (1, -7), (0, 2))", "f(m, i0, 1)")
calls("tile", "f(x, 2)", "f(v, (2, 0, 1))")
calls("resize", "f(x, (2, 4))", "f(v, 12)")
calls("concatenate concat stack hstack vstack dstack column_stack", "f([x, y])", "f([v, w])")
calls("concatenate stack", "f([m, m2], -1, dtype='float16')", "f(t, 1)")
calls("concatenate", "f([m, v], None)")
calls("block", "f([[m, m2], [m2, m]])", "f([s, v])")
calls("append", "f(x, y)", "f(m, m2, 1)")
calls("split array_split", "f(m, [1, 4], 1)", "f(m, 3)")
calls("array_split", "f(v, 3)")
calls("hsplit vsplit dsplit", "f(t, [1])")
calls("pad", "f(x, 1)", "f(m, ((1, 0), (2, 3)), constant_values=(1, 2))")
calls("pad", *(f"f(m, (2, 7), {mode!r})" for mode in ["edge", "wrap", "reflect", "symmetric", "empty"]))
calls("pad", *(f"f(m, 1, {mode!r}, stat_length=2)" for mode in ["maximum", "minimum", "mean", "median"]))
calls("pad", "f(v, 4, 'linear_ramp', end_values=2)", "f(v, 6, 'reflect', reflect_type='odd')")
calls("apply_along_axis", "f(jnp.cumsum, 0, m)", "f(jnp.sum, 1, t)")
calls("apply_over_axes", "f(jnp.sum, t, (0, 2))")
calls("packbits", "f(x)", "f(x, 1, 'little')", dtypes=INTEGERS)
calls("unpackbits", "f(x)", "f(m, 1, 11, 'little')", dtypes="uint8")

# Indexing, editing and searching
calls("take_along_axis", "f(m, im, 1)", "f(v, wild, 0)")
calls("put_along_axis", "f(m, im[:, :1], s, 1, inplace=False)")
calls("put", "f(m, np.array([0, 7, -1]), u, inplace=False)", "f(v, i0 + 9, s, 'wrap', inplace=False)")
calls("place", "f(x, mask, u, inplace=False)")
calls("fill_diagonal", "f(m, s, inplace=False)", "f(square, u, inplace=False)")
calls("insert", "f(v, 1, s)", "f(m, np.array([0, 2]), s, 1)", "f(m, 1, v, 0)", costly=True)
calls("insert", "f(v, i0 - 3, u)", "f(m, np.array([5]), m2, 1)", costly=True)
calls("delete", "f(t, np.array([3, 1]), 2)", "f(t, slice(None, None, 3))", "f(m, slice(None), 0)")
calls("delete", "f(m, 0, 1)", "f(v, slice(1, 4, 2))", "f(v, i[:2], assume_unique_indices=True)")
calls("extract", "f(mask, x, size=4, fill_value=1)")
calls("argwhere flatnonzero", "f(x, size=4)", "f(m, size=17, fill_value=-1)")
calls("ravel_multi_index", "f((x, y), (3, 4), 'clip')", "f((i, wild), (3, 4), 'wrap', 'F')", dtypes=INTEGERS)
calls("unravel_index", "f(x, (2, 3))", dtypes=INTEGERS)
calls("lexsort", "f(m)", "f([m, m2], 0)")
calls("sort_complex", "f(m)")
calls("digitize", "f(x, rising)", "f(x, rising[::-1], True)")
calls("bincount", "f(v, length=4)", "f(i, weights, length=4)", dtypes="int32 bool int8 uint8")
calls("isin", "f(x, v)", "f(x, v, invert=True, method='binary_search')")
calls("unique", "f(x, size=6)", "f(m, True, True, True, 1, size=4, fill_value=1)", costly=True)
calls("unique_all unique_counts unique_inverse unique_values", "f(x, size=6)", costly=True)
calls(
    "union1d intersect1d setdiff1d setxor1d", "f(v, w, size=4)", "f(v, u, size=9, fill_value=1)", costly=True
)
calls("intersect1d", "f(m, v, return_indices=True, size=3)", costly=True)
calls("unique unique_all nonzero argwhere flatnonzero where", "f(jnp.floor(m))", concrete=True)
calls("union1d intersect1d setdiff1d setxor1d", "f(v, w)", dtypes="int32 int8", concrete=True)
calls("extract", "f(vmask, v)", concrete=True)
calls("compress", "f(vmask, m, 1)", concrete=True)
calls("bincount", "f(i, minlength=2)", concrete=True)
calls("trim_zeros", "f(jnp.pad(v, 2))", "f(jnp.pad(m, 1), 'b')", concrete=True)
calls(
    "histogram",
    "f(x, 3)",
    "f(v, rising, weights=weights, density=True)",
    "f(x, 4, (-2, 2))",
    tame=True,
    costly=True,
)
calls("histogram_bin_edges", "f(x, 3)", "f(x, 2, (0, 1))", tame=True, costly=True)
calls("histogram2d", "f(v, w, 2)", tame=True, costly=True)
calls(
    "histogramdd", "f(tall, 2)", "f(tall, (1, 2, 3), weights=weights, density=True)", tame=True, costly=True
)

# Products, calculus and polynomials
calls("matmul", "f(m, tall)", "f(t, v)", "f(u, t)", "f(m, tall, preferred_element_type='float32')")
calls("inner vdot kron outer", "f(x, y)")
calls("vecdot matvec", "f(m, v)")
calls("vecmat", "f(u, t)")
calls("tensordot", "f(t, m)", "f(t, t2, ((0, 1), (0, 2)))", "f(u, v, 0)")
calls("einsum", "f('ij,jk', m, tall)", "f('ii->i', square)", "f('...j,j,ij->i...', t, v, m)", "f('ij->', m)")
calls("cross", "f(tall, u)", "f(m, m2, axis=0)")
calls("convolve correlate", "f(v, u)", "f(u, v, 'same')", "f(v, u[:2], 'full')", "f(u, v, 'valid')")
calls("diff", "f(m)", "f(m, 2, 0, prepend=s)")
calls("ediff1d", "f(x)", "f(v, s, u)")
calls("gradient", "f(m)", "f(m, 0.5, axis=1)", "f(v, rising)")
calls("trapezoid", "f(m)", "f(m, rising)", "f(t, dx=0.5, axis=1)")
calls(
    "interp",
    "f(x, rising, v)",
    "f(x, rising, v, -1, 'extrapolate')",
    "f(x, rising, v, period=11)",
    costly=True,
)
calls("unwrap", "f(m)", "f(m, axis=0, period=2)")
calls("polyval", "f(u, x)")
calls("polyadd polysub polymul", "f(u, v)")
calls("polydiv", "f(v, weights[:2])", tame=True, costly=True)
calls("polyder polyint", "f(v)", "f(v, 2)")
calls("poly", "f(v)", "f(m.ravel() / 4)", tame=True)
calls("polydiv", "f(m.ravel(), jnp.append(4, u / 4))", tame=True, costly=True)
calls(
    "polyfit",
    "f(rising, v, 1)",
    "f(rising, tall, 2, w=weights)",
    dtypes=LAPACK,
    tolerance=1e-4,
    tame=True,
    costly=True,
)
calls("roots", "jnp.sort(abs(f(v, strip_zeros=False)))", dtypes=LAPACK, tolerance=1e-4, tame=True)
calls("ndim shape size iscomplexobj isrealobj isscalar", "f(x)")

calls = array.calls
calls("T real imag conj conjugate copy flatten round shape ndim size dtype itemsize nbytes", "f(x)")
calls("mT __len__", "f(t)")
calls("__iter__", "list(f(m))")
calls("astype", "f(x, 'int32')")
calls("clip", "f(x, y, z)")
calls("view", "f(m, 'uint8')", "f(x, 'int32')", tame=True)
calls("byteswap", "f(x).view('uint8')", tame=True)
calls("__getitem__", "f(t, (0, slice(None, None, -2)))", "f(m, (i, wild))", "f(t, (..., None, i0))")
calls("__getitem__", "f(t, (i0, slice(1, 3), i))", "f(m, np.array([True, False, True]))", "f(x, ())")
calls("at", "f(m)[i].add(v)", "f(m)[i0, 1:].set(s)", "f(v)[wild].get(mode='fill', fill_value=1)")
calls("at", *(f"f(v)[wild].{update}(w)" for update in ["subtract", "min", "max"]))
calls("at", *(f"f(v)[1:3].{update}(s2)" for update in ["multiply", "divide", "power"]))
calls("at", "f(v)[::2].apply(jnp.negative)")

TABLE.module("ops").calls(
    "segment_sum segment_prod segment_max segment_min", "f(v, i, 4)", "f(tall, wild, 3, bucket_size=2)"
)
calls = TABLE.module("image", tame=True).calls
calls(
    "resize",
    "f(m, (4, 2), 'linear')",
    *(f"f(m, (2, 7), {how!r})" for how in ["nearest", "cubic", "lanczos3", "area"]),
)
calls("scale_and_translate", "f(m, (4, 4), (0, 1), jnp.array([1.5, 0.7]), jnp.array([0.2, -1]), 'linear')")
calls("scale_and_translate", "f(m, (4, 4), (0, 1), jnp.array([1.5, 0.7]), jnp.array([0.2, -1]), 'area')")
TABLE.module("flatten_util").calls("ravel_pytree", "f([x, {'k': y}])[0]", "f((m, v))[1](jnp.append(m2, w))")

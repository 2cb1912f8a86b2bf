"""Linear algebra, Fourier transforms and `scipy.signal`. `abs` hides the signs that LAPACK chooses."""

from tests.api.rows import ALL, LAPACK, TABLE

DEFAULTS = {"dtypes": LAPACK, "tolerance": 1e-4, "tame": True, "costly": True}
MAGNITUDES = "[abs(part) for part in {}]".format

calls = TABLE.module("numpy.linalg", **DEFAULTS).calls
calls("det slogdet inv", "f(squares)")
calls("cholesky", "f(definite)", "f(definite, upper=True)")
calls("solve", "f(square, v)", "f(squares, tall)")
calls("eigh", MAGNITUDES("f(definite)"))
calls("eigvalsh", "f(definite)")
calls("eig", "jnp.sort(abs(f(square)[0]))")
calls("eigvals", "jnp.sort(abs(f(square)))")
calls("svd", MAGNITUDES("f(m, full_matrices=False)"), "f(t, compute_uv=False)")
calls("svdvals pinv matrix_rank", "f(m)")
calls("qr", "f(tall)", "f(m, 'r')", "f(tall, 'complete')")
calls("cond", "f(square)", "f(square, 1)")
calls("lstsq", "f(tall, v)")
calls("matrix_power", "f(square, 3)", "f(square, -1)", "f(squares, 0)")
calls("tensorinv", "f(square, 1)")
calls("tensorsolve", "f(square, v)")
calls = TABLE.module("numpy.linalg").calls
calls("norm vector_norm", "f(x)", "f(m, ord=1, axis=1)", "f(v, ord=-np.inf, keepdims=True)", "f(v, ord=3)")
calls("matrix_norm", "f(t)", "f(m, ord=np.inf)")
calls("diagonal trace matrix_transpose", "f(t)")
calls("cross", "f(tall, u)")
calls("matmul", "f(t, tall)")
calls("multi_dot", "f([m, tall, u])")
calls("outer", "f(u, v)")
calls("tensordot", "f(t, m)")
calls("vecdot", "f(m, v)")

calls = TABLE.module("lax.linalg", **DEFAULTS).calls
calls("cholesky", "f(definite)")
calls("eig", "jnp.sort(abs(f(square, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]))")
calls("eigh", MAGNITUDES("f(definite)"))
calls("svd", MAGNITUDES("f(tall, full_matrices=False)"))
calls("lu", "f(squares)", "f(m)")
calls("qr", "f(tall, full_matrices=False)")
calls("householder_product", "f(tall, u)")
calls("ormqr", "f(tall, u, square)")
calls("tridiagonal_solve", "f(v, weights + 7, w, tall)", "f(m, abs(m) + 7, m2, t.transpose(1, 2, 0))")
calls("lu_pivots_to_permutation", "f(i, 6)")
calls("triangular_solve", "f(definite, m)", "f(definite, tall, left_side=True, lower=True, transpose_a=True)")

calls = TABLE.module("scipy.linalg", **DEFAULTS).calls
calls("det inv lu lu_factor", "f(square)")
calls("cholesky", "f(definite)", "f(definite, True)")
calls("cho_factor", "jnp.triu(f(definite)[0])")
calls("cho_solve", "f((definite, True), v)")
calls("lu_solve", "f((definite, i), v)", "f((definite, i), tall, 1)")
calls("solve", "f(square, tall)", "f(definite, v, assume_a='pos')")
calls("solve_triangular", "f(definite, v)", "f(definite, tall, 'C', True, True)")
calls("eigh", MAGNITUDES("f(definite)"))
calls("svd", MAGNITUDES("f(m, False)"))
calls("qr", "f(tall, mode='economic')")
calls("expm", "f(square / 4)")
calls("block_diag", "f(m, v, s)", dtypes=ALL)
calls("toeplitz", "f(v)", "f(v, u)", dtypes=ALL)

calls = TABLE.module("scipy.linalg", **DEFAULTS | {"dtypes": "float32 complex64"}).calls
calls("schur", "abs(f(definite)[0])")
calls("hessenberg", "f(square, calc_q=True)")
calls("sqrtm", "f(definite)")
calls("funm", "f(definite, jnp.log)")
calls("polar", "f(tall, method='svd')")
calls("qr_multiply", "f(tall, v, pivoting=True)")
calls("solve_sylvester", "f(lax.stop_gradient(definite), lax.stop_gradient(definite).T, square)")
calls("circulant companion fiedler fiedler_companion hankel", "f(m)", dtypes="float32 int32")
calls("leslie", "f(m, v[1:])", dtypes="float32")
calls("convolution_matrix", "f(m, 4, 'same')", dtypes="float32")
TABLE.module("scipy.linalg").covered(
    "linalg/test_matrix_functions.py",
    "rsf2csf expm_frechet eigh_tridiagonal hilbert invhilbert pascal invpascal helmert hadamard dft",
)
calls = TABLE.module("lax.linalg", **DEFAULTS | {"dtypes": "float32 complex64"}).calls
calls("schur", "abs(f(definite, compute_schur_vectors=False)[0])")
calls("hessenberg", "f(square)[0]")
calls("tridiagonal", "f(definite)")
calls("cholesky_update", "f(jnp.triu(definite), v)", dtypes="float32")
calls("symmetric_product", "f(tall, square, alpha=2.0, beta=0.5, symmetrize_output=True)", dtypes="float32")
TABLE.module("lax.linalg").facts("EigImplementation EighImplementation SvdAlgorithm", "list(f)")

calls = TABLE.module("scipy.sparse.linalg", **DEFAULTS | {"dtypes": "float32 complex64"}).calls
calls("cg bicgstab", "f(definite, v, tol=1e-7)")
calls("gmres", "f(square, v, tol=1e-6)", "f(definite, v, tol=1e-6, solve_method='incremental')[0]")

calls = TABLE.module("numpy.fft", tame=True, costly=True).calls
calls("fft ifft rfft irfft hfft ihfft", "f(m)", "f(m, 4, 0, 'ortho')")
calls("fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn", "f(m)", "f(t, (4, 2), (2, 0), 'forward')")
calls("fftshift ifftshift", "f(x)", "f(t, 1)")
calls("fftfreq rfftfreq", "f(5)", "f(4, 0.5, dtype='float16')")

calls = TABLE.module("scipy.fft", tame=True, costly=True).calls
calls("dct idct", "f(m)", "f(m, n=4, axis=0, norm='ortho')")
calls("dctn idctn", "f(m)", "f(t, axes=(0, 2), norm='ortho')")

calls = TABLE.module("scipy.signal", tame=True).calls
calls("convolve correlate", "f(v, u)", "f(m, m2[:2, :2], 'same')")
calls("convolve correlate", "f(v, u, method='fft')", dtypes="float32 complex64")
calls(
    "fftconvolve",
    "f(v, u)",
    "f(m, m2[:2, :2], 'same')",
    "f(u, v, 'same')",
    "f(m[:, :2], m2, 'valid', -1)",
    dtypes="float32 int32 complex64",
)
calls("convolve2d correlate2d", "f(square, m)", "f(m, square, 'valid')")
calls = TABLE.module("scipy.signal", tame=True, costly=True, dtypes="float32 int32 complex64").calls
calls("detrend", "f(m)", "f(t, 1, 'constant')", "f(tall, 0, bp=[2])")
calls("stft", "f(m, nperseg=4, return_onesided=False)")
calls(
    "stft",
    "f(tall, 2.0, 'hamming', 3, 2, 6, 'linear', boundary='odd', axis=0)",
    "f(v, window=jnp.arange(3.0), nperseg=None, boundary=None, padded=False)",
    "f(tall, 1, ('kaiser', 2), 5, 2, detrend=jnp.sin, boundary='even')",
    "f(v, nperseg=2, boundary='constant')",
    dtypes="float32 int32",
)
calls("istft", "f(m)", "f(t, 2.0, 'hamming', 4, 2, None, False, False, 0, 2)[1]")
calls("welch", "f(m, 2.0, nperseg=4)", dtypes="float32")
calls("csd", "f(m, m2, nperseg=3, scaling='spectrum')", dtypes="float32")

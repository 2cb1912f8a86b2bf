"""`scipy.special` and `scipy.stats`. What is built on the gamma function loses digits to cancellation."""

from tests.api.rows import TABLE

calls = TABLE.module("scipy.special").calls
calls("erf erfc expit ndtr log_ndtr i0 i0e i1 i1e entr gammasgn", "f(x)")
calls("logit erfinv ndtri", "f(p)")
calls("xlogy xlog1py rel_entr kl_div", "f(x, y)")
calls("softmax log_softmax logsumexp", "f(x)", "f(t, axis=1)")
calls("logsumexp", "f(m, 1, v, True, True)", "f(m, 1, where=vmask)")
calls = TABLE.module("scipy.special", tolerance=1e-4, costly=True).calls
calls("gamma gammaln digamma factorial", "f(x)")
calls("beta betaln gammainc gammaincc", "f(a, b)")
calls("betainc", "f(lax.stop_gradient(a), lax.stop_gradient(b), p)", tame=True)
calls("multigammaln", "f(a + 1, 3)")
calls("polygamma", "f(e, a)", tame=True)
calls("zeta", "f(a + 1, b)", tame=True)
# JAX's own loops do not end on some 16-bit arguments.
calls("expi exp1", "f(a)", tame=True, dtypes="float32 int32")
calls("expn", "f(e, a)", tame=True, dtypes="float32 int32")
calls = TABLE.module("scipy.special", tolerance=1e-4, costly=True, tame=True, dtypes="float32").calls
calls("erfcx dawsn fresnel sici", "f(x)")
calls("spence loggamma wofz", "f(a)")
calls("boxcox boxcox1p poch owens_t", "f(a, b)")
calls("comb", "f(a + b, b)")
TABLE.module("scipy.special").covered("scipy/test_accuracy.py", "bernoulli bessel_jn hyp1f1 hyp2f1")
TABLE.module("scipy.cluster.vq", tame=True, costly=True, dtypes="float32").calls("vq", "f(m, m2)")
TABLE.module("scipy.stats", costly=True, dtypes="float32 int32").calls("mode sem", "f(m)")

calls = TABLE.module("scipy.ndimage", tame=True).calls
calls("map_coordinates", "f(m, [v, w], 1)", dtypes="float32 int32 bfloat16")
for mode in ("constant", "nearest", "wrap", "mirror", "reflect"):
    texts = f"f(m, [3 * v, 4 * s], 1, '{mode}', 2)", f"f(v, [4 * m], 0, '{mode}')"
    calls("map_coordinates", *texts, dtypes="float32 int32")

TABLE.module("scipy.integrate", tame=True).calls("trapezoid", "f(m)", "f(m, rising)")
calls = TABLE.module("scipy.stats", dtypes="float32 int32 bool").calls
calls("rankdata", "f(x)", *(f"f(m, '{method}', axis=0)" for method in ("min", "max", "dense", "ordinal")))
calls = TABLE.module("scipy.interpolate", tame=True, dtypes="float32").calls
calls(
    "RegularGridInterpolator",
    "f((rising, rising), square, fill_value=None)(jnp.stack([v, w], 1))",
    "f((rising, rising), squares.T, fill_value=2.0)((rising[:, None] + 0.1, weights))",
    "f([rising], v, 'nearest')(weights)",
)
TABLE.module("scipy.spatial.transform").covered("scipy/test_rotations.py", "Rotation Slerp")
TABLE.module("scipy.special").covered("scipy/test_legendre.py", "lpmn_values sph_harm_y")
TABLE.module("scipy.optimize").covered("scipy/test_optimize.py", "minimize OptimizeResults")
TABLE.module("scipy.stats").covered("scipy/test_kernel_density.py", "gaussian_kde")


def distribution(name, functions, *texts, **options):
    """Densities meet every dtype. The other functions promote in the same way, and meet three."""
    calls = TABLE.module(f"scipy.stats.{name}", tolerance=1e-4, costly=True, **options).calls
    for function in functions.split():
        dtypes = {} if function in ("logpdf", "logpmf") else {"dtypes": "float32 int32 bfloat16"}
        calls(function, *texts, **dtypes)


EVERY = "logpdf pdf cdf logcdf sf logsf"
# The parameters stay valid on every flavour of data, while the point goes anywhere.
LOCATED = "f(x, s, 1.5)", "f(1, 0, a)"
for name, functions in {
    "norm": EVERY,
    "cauchy": EVERY,
    "expon": EVERY,
    "laplace": "logpdf pdf cdf",
    "logistic": "logpdf pdf cdf sf",
    "uniform": "logpdf pdf cdf",
}.items():
    distribution(name, functions, *LOCATED)
for name in ("norm", "cauchy", "logistic"):
    distribution(name, "ppf isf", "f(p, s, 1.5)")
for name in ("expon", "uniform"):
    distribution(name, "ppf", "f(p, s, 1.5)")
for name in ("gamma", "chi2", "pareto"):
    distribution(name, EVERY, "f(x, 2.5, -1, 2)")
    distribution(name, "logpdf cdf", "f(a, b)", tame=True)
distribution("pareto", "ppf", "f(p, 2.5, -1, 2)")
distribution("t", "logpdf pdf", "f(x, 2.5, -1, 2)", "f(1, a)")
distribution("beta", EVERY, "f(x, 2.5, 1.5, -2, 4)")
distribution("beta", "logpdf", "f(p, a, b)", tame=True)
distribution("truncnorm", EVERY, "f(x, -1, 2, 0.5, 1.5)")
distribution("truncnorm", "logpdf cdf", "f(0.25, -a, b)", tame=True)
distribution("bernoulli", "logpmf pmf cdf", "f(count, p)")
distribution("bernoulli", "ppf", "f(q, p)")
distribution("geom", "logpmf pmf", "f(count, p)", "f(x, 0.25, -1)")
distribution("poisson", "logpmf pmf cdf", "f(count, a)", "f(x, 2.5, -1)")
distribution("binom", "logpmf pmf", "f(count, 3, p)", "f(x, 4, 0.25, -1)")
distribution("nbinom", "logpmf pmf", "f(count, 3, p)", "f(x, 4, 0.25, -1)")
distribution("multinomial", "logpmf pmf", "f(i, i.sum(), weights / weights.sum())", tame=True)
distribution("dirichlet", "logpdf pdf", "f(weights / weights.sum(), weights)", tame=True)
TABLE.module("scipy.stats.multivariate_normal", tolerance=1e-4, dtypes="float32 int32", tame=True).calls(
    "logpdf pdf", "f(m, v, definite)", "f(v, w, s2)", "f(s, 1.0, s2)"
)
for name, functions, text in [
    ("gumbel_r", EVERY, "f(x, s, 1.5)"),
    ("gumbel_l", EVERY, "f(x, s, 1.5)"),
    ("gumbel_r", "ppf", "f(p, s, 1.5)"),
    ("gumbel_l", "ppf", "f(p, s, 1.5)"),
    ("gennorm", "logpdf pdf cdf", "f(x, 1.5)"),
    ("vonmises", "logpdf pdf", "f(x, a)"),
    ("wrapcauchy", "logpdf pdf", "f(a, p)"),
    ("betabinom", "logpmf pmf", "f(e, 5, a, 2.5)"),
    ("poisson", "entropy", "f(a)"),
]:
    module = TABLE.module(f"scipy.stats.{name}", tolerance=1e-4, costly=True, tame=True, dtypes="float32")
    module.calls(functions, text)

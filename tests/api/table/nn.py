"""`nn`, its initialisers, and `random`. `key(bits)` is a key made from two traced integers."""

from tests.api.rows import TABLE

calls = TABLE.module("nn").calls
calls("relu relu6 elu celu selu gelu silu swish mish sigmoid log_sigmoid softplus soft_sign tanh", "f(x)")
calls("hard_sigmoid hard_silu hard_swish hard_tanh leaky_relu identity log1mexp", "f(x)")
calls("sparse_plus sparse_sigmoid squareplus", "f(x)")
calls("elu celu leaky_relu squareplus", "f(x, a)", tame=True)
calls("gelu", "f(x, False)")
calls("glu", "f(t, 0)")
calls("softmax log_softmax logsumexp logmeanexp standardize", "f(x)", "f(t, axis=(0, 2), where=vmask)")
calls("standardize", "f(m, 0, v, weights)", tame=True)
calls("one_hot", "f(count, 4)", "f(wild, 3, dtype='int8', axis=0)")
calls("dot_product_attention", "f(t, t * t, t[::-1])", "f(image, image, image, is_causal=True)", tame=True)

FLOATS = ["'float16'", "'bfloat16'"]
calls = TABLE.module("nn.initializers", tame=True).calls
calls("zeros ones", "f(key(bits), (2, 3))", "f(key(bits), (), 'int8')")
calls("constant", "f(s)(key(bits), (2, 3))", "f(v, 'float16')(key(bits), (2, 5))")
SCALED = "glorot he kaiming lecun xavier".replace(" ", "_{0} ") + "_{0}"
calls(
    f"normal uniform truncated_normal {SCALED.format('normal')} {SCALED.format('uniform')}",
    "f()(key(bits), (3, 2, 5))",
    "f()(key(bits), (1, 3), 'bfloat16')",
)
calls("normal uniform truncated_normal", "f(s2)(key(bits), (0, 3))", "f(2)(key(bits), (), 'float16')")
calls(
    "variance_scaling",
    "f(2.0, 'fan_out', 'normal', 0, (1, 2))(key(bits), (3, 2, 5))",
    "f(0.5, 'fan_geo_avg', 'uniform', batch_axis=0)(key(bits), (3, 2, 5))",
    "f(1.0, 'fan_avg', 'truncated_normal')(key(bits), (3, 5), 'complex64')",
    "f(1.0, 'fan_in', 'uniform')(key(bits), (3, 5), 'complex64')",
)
calls("orthogonal", "f()(key(bits), (3, 5))", "f(2.0, 0)(key(bits), (2, 3, 2))")
calls("delta_orthogonal", "f()(key(bits), (3, 2, 4))")

# JAX compiles the generator anew for each case, so parameters take fewer dtypes here.
calls = TABLE.module("random", dtypes="float32 int32 bfloat16", tame=True, costly=True).calls
calls("key PRNGKey", "f(s)", "f(-3)", dtypes="int32 int8 uint8 uint32")
calls("wrap_key_data", "f(bits)")
calls("key_data clone split", "f(key(bits))", "f(bits)")
calls("split", "f(key(bits), (2, 3))", "f(key(bits), 0)")
calls("fold_in", "f(key(bits), s)", dtypes="int32 int8 uint32")
calls("bits", *(f"f(key(bits), {rest})" for rest in ["(3, 5)", "(), 'uint8'", "(7,), 'uint16'", "(0,)"]))
calls(
    "uniform normal cauchy exponential gumbel laplace logistic maxwell rademacher",
    "f(key(bits), (3, 5))",
    "f(bits, (0,))",
    *(f"f(key(bits), {shape}, {dtype})" for shape, dtype in zip(["()", "(7,)"], FLOATS)),
)
calls("normal", "f(key(bits), (3,), 'complex64')")
calls("uniform", "f(key(bits), (3, 5), minval=-a, maxval=b)")
calls(
    "randint",
    "f(key(bits), (3, 5), x, 9)",
    "f(key(bits), (7,), -200, 200, 'int8')",
    dtypes="int32 int8 uint32",
)
calls("bernoulli geometric", "f(key(bits), p)", "f(key(bits), 0.3, (7,))")
calls("lognormal rayleigh pareto wald", "f(key(bits), a)", "f(key(bits), 1.5, (7,), 'float16')")
calls("truncated_normal", "f(key(bits), -a, b)", "f(key(bits), 0, 1, (7,), 'bfloat16')")
calls("triangular", "f(key(bits), -a, p, 2)")
calls("weibull_min", "f(key(bits), s2, 1.5, (7,))")
calls("double_sided_maxwell", "f(key(bits), s, s2, (7,))")
calls(
    "categorical",
    "f(key(bits), m)",
    "f(key(bits), m, 0, (2, 5))",
    "f(key(bits), v, shape=(3,), replace=False)",
)
calls("choice", "f(key(bits), v, (2, 3))", "f(key(bits), 5, (3,), False, weights)", "f(key(bits), m, axis=1)")
calls("permutation", "f(key(bits), m)", "f(key(bits), 7)", "f(key(bits), m, 1, True)")
calls("orthogonal", "f(key(bits), 3)", "f(key(bits), 2, (2,), m=3)")
calls(
    "multivariate_normal",
    "f(key(bits), v, definite)",
    "f(key(bits), v, definite, (2,))",
    dtypes="float32 int32",
)

# These reject some of their draws. tests/random/test_distributions.py checks their values.
calls = TABLE.module("random", dtypes="float32 int32 bfloat16", tame=True, costly=True, values=False).calls
calls("gamma loggamma chisquare poisson", "f(key(bits), a)")
calls("t generalized_normal", "f(key(bits), s2, (7,))")
calls("beta f", "f(key(bits), a, b)")
calls("binomial", "f(key(bits), count, p)")
calls("dirichlet", "f(key(bits), weights)")
calls("multinomial", "f(key(bits), 6, weights / weights.sum())")
calls("ball", "f(key(bits), 3, shape=(2,))")

"""Special functions and distributions by their textbook formulas, in mpmath's arbitrary precision."""

from mpmath import mp
from mpmath.libmp import NoConvergence

log, exp, lg = mp.log, mp.exp, mp.loggamma


def xlogy(x, y):
    return x * log(y) if x else mp.zero


def betaln(a, b):
    return (lg(a) + lg(b) - lg(a + b)).real


def log_ndtr(x):
    return log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def ndtri(p):
    if p > 0.5:
        return -ndtri(1 - p)
    return mp.findroot(lambda x: log_ndtr(x) - log(p), -mp.sqrt(-2 * log(2 * p)))


def _fraction(first, term):
    """`1 / (first + a1 / (b1 + a2 / ...))`, by Lentz's method."""
    value, c, d = first, first, 0
    for k in range(1, 10**6):
        a, b = term(k)
        c, d = b + a / c, 1 / (b + a * d)
        value *= c * d
        if abs(c * d - 1) < mp.eps * 16:
            return 1 / value
    raise NoConvergence


def _both(log_tail):
    return log_tail, log(-mp.expm1(log_tail)) if log_tail > -1 else mp.log1p(-exp(log_tail))


def gamma_tails(x, a):
    """The logarithms of the lower and the upper tail."""
    weight = a * log(x) - x - lg(a)
    if x > a + 1:
        return _both(weight + log(_fraction(x - a + 1, lambda k: (k * (a - k), x - a + 2 * k + 1))))[::-1]
    return _both(
        weight + log(_fraction(a, lambda k: (k // 2 * x if k % 2 == 0 else -(a + k // 2) * x, a + k)))
    )


def beta_tails(x, a, b):
    if x > (a + 1) / (a + b + 2):
        return beta_tails(1 - x, b, a)[::-1]

    def term(k):
        m = k // 2
        return (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x / ((a + k - 1) * (a + k)), 1

    return _both(a * log(x) + b * mp.log1p(-x) - betaln(a, b) + log(_fraction(mp.one, term) / a))


def _mass(a, b):
    return mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)


def _truncnorm_tails(x, a, b):
    below, above = _mass(a, x), _mass(x, b)
    return -mp.log1p(above / below), -mp.log1p(below / above)


def _gamma_logpdf(x, a):
    return xlogy(a - 1, x) - x - lg(a)


def _binomial(k, j, p):
    return lg(k + j + 1) - lg(k + 1) - lg(j + 1) + xlogy(k, p) + j * mp.log1p(-p)


# The logarithms of the density and of both tails, and the quantile, for a location of 0 and a scale of 1.
_CONTINUOUS = {
    "norm": (lambda x: -(x**2 + log(2 * mp.pi)) / 2, lambda x: (log_ndtr(x), log_ndtr(-x)), ndtri),
    "cauchy": (
        lambda x: -log(mp.pi * (1 + x**2)),
        lambda x: [log(mp.atan2(1, side * x) / mp.pi) for side in (-1, 1)],
        lambda q: -mp.cot(mp.pi * q),
    ),
    "gumbel_r": (lambda x: -x - exp(-x), lambda x: _both(-exp(-x)), lambda q: -log(-log(q))),
    "vonmises": (lambda x, kappa: kappa * mp.cos(x) - log(2 * mp.pi * mp.besseli(0, kappa)), None, None),
    "expon": (lambda x: -x, lambda x: _both(-x)[::-1], lambda q: -mp.log1p(-q)),
    "laplace": (lambda x: -abs(x) - log(2), lambda x: _both(-abs(x) - log(2))[:: 1 if x < 0 else -1], None),
    "logistic": (
        lambda x: -2 * log(2 * mp.cosh(x / 2)),
        lambda x: (-mp.log1p(exp(-x)), -mp.log1p(exp(x))),
        lambda q: log(q / (1 - q)),
    ),
    "pareto": (
        lambda x, b: log(b) - (b + 1) * log(x),
        lambda x, b: _both(-b * log(x))[::-1],
        lambda q, b: (1 - q) ** (-1 / b),
    ),
    "gamma": (_gamma_logpdf, gamma_tails, None),
    "chi2": (
        lambda x, df: _gamma_logpdf(x / 2, df / 2) - log(2),
        lambda x, df: gamma_tails(x / 2, df / 2),
        None,
    ),
    "beta": (lambda x, a, b: xlogy(a - 1, x) + (b - 1) * mp.log1p(-x) - betaln(a, b), beta_tails, None),
    "t": (lambda x, df: -(df + 1) / 2 * mp.log1p(x**2 / df) - betaln(0.5, df / 2) - log(df) / 2, None, None),
    "truncnorm": (lambda x, a, b: log(mp.npdf(x) / _mass(a, b)), _truncnorm_tails, None),
}
_DISCRETE = {
    "bernoulli": lambda k, p: _binomial(k, 1 - k, p),
    "betabinom": lambda k, n, a, b: log(mp.binomial(n, k)) + betaln(k + a, n - k + b) - betaln(a, b),
    "geom": lambda k, p: (k - 1) * mp.log1p(-p) + log(p),
    "poisson": lambda k, mu: xlogy(k, mu) - mu - lg(k + 1),
    "binom": lambda k, n, p: _binomial(k, n - k, p),
    "nbinom": lambda k, n, p: lg(k + n) - lg(k + 1) - lg(n) + n * log(p) + k * mp.log1p(-p),
}
SPECIAL = {
    **{
        name: getattr(mp, name) for name in ("erf", "erfc", "erfinv", "factorial", "gamma", "beta", "digamma")
    },
    **{"betaln": betaln, "log_ndtr": log_ndtr, "ndtr": mp.ncdf, "ndtri": ndtri, "xlogy": xlogy},
    "erfcx": lambda x: exp(x * x) * mp.erfc(x),
    "dawsn": lambda x: x * mp.hyp1f1(1, 1.5, -x * x),
    "spence": lambda x: mp.polylog(2, 1 - x).real,
    "boxcox": lambda x, power: mp.powm1(x, power) / power,
    **{"poch": mp.rf, "hyp1f1": mp.hyp1f1, "hyp2f1": mp.hyp2f1},
    "gammaln": lambda x: lg(x).real,
    "polygamma": lambda n, x: mp.psi(int(n), x),
    "zeta": mp.zeta,
    "logit": lambda p: log(p / (1 - p)),
    "entr": lambda x: -x * log(x),
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "rel_entr": lambda p, q: p * log(p / q),
    "kl_div": lambda p, q: p * log(p / q) - p + q,
    "i0": lambda x: mp.besseli(0, x),
    "i1": lambda x: mp.besseli(1, x),
    "i0e": lambda x: mp.besseli(0, x) * exp(-abs(x)),
    "i1e": lambda x: mp.besseli(1, x) * exp(-abs(x)),
    "gammainc": lambda a, x: exp(gamma_tails(x, a)[0]),
    "gammaincc": lambda a, x: exp(gamma_tails(x, a)[1]),
    "betainc": lambda a, b, x: exp(beta_tails(x, a, b)[0]),
}


def reference(name):
    """For a name such as "gammaln" or "gamma.logsf"."""
    if name in SPECIAL:
        return SPECIAL[name]
    family, method = name.split(".")
    density, tails, quantile = _CONTINUOUS.get(family) or (_DISCRETE[family], None, None)
    if method in ("ppf", "isf"):
        return lambda q, *shapes: quantile(q if method == "ppf" else 1 - q, *shapes)
    if method in ("pdf", "pmf", "cdf", "sf"):
        return lambda *arguments: exp(reference(f"{family}.log{method}")(*arguments))
    return density if method in ("logpdf", "logpmf") else lambda *x: tails(*x)[method == "logsf"]


def derivative(function, arguments, places):
    """The partial derivative in each of `places` in turn, by central differences."""
    if not places:
        return function(*map(mp.mpf, arguments))
    *others, place = places
    x = mp.mpf(arguments[place])
    step = (abs(x) or 1) * mp.mpf(10) ** (-mp.dps // 7)
    after, before = ([*arguments[:place], x + side * step, *arguments[place + 1 :]] for side in (1, -1))
    return (derivative(function, after, others) - derivative(function, before, others)) / (2 * step)

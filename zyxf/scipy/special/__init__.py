"""Special functions."""

from zyxf.scipy.special.bessel import i0, i0e, i1, i1e
from zyxf.scipy.special.elementary import (
    erf,
    erfc,
    erfinv,
    expit,
    log_softmax,
    logit,
    logsumexp,
    ndtr,
    softmax,
)
from zyxf.scipy.special.entropy import entr, kl_div, rel_entr, xlog1py, xlogy
from zyxf.scipy.special.exponential_integrals import exp1, expi, expn
from zyxf.scipy.special.gamma_family import (
    beta,
    betainc,
    betaln,
    digamma,
    factorial,
    gamma,
    gammainc,
    gammaincc,
    gammaln,
    gammasgn,
    multigammaln,
    polygamma,
    zeta,
)
from zyxf.scipy.special.legendre import lpmn_values, sph_harm_y
from zyxf.scipy.special.normal import log_ndtr, ndtri

__all__ = [
    "beta",
    "betainc",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "exp1",
    "expi",
    "expit",
    "expn",
    "factorial",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "lpmn_values",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "rel_entr",
    "softmax",
    "sph_harm_y",
    "xlog1py",
    "xlogy",
    "zeta",
]

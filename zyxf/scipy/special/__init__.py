"""Special functions."""

from zyxf.scipy.special.bessel import i0, i0e, i1, i1e
from zyxf.scipy.special.bessel_orders import bessel_jn
from zyxf.scipy.special.box_cox import boxcox, boxcox1p
from zyxf.scipy.special.dilogarithm import spence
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
from zyxf.scipy.special.exponential_integrals import exp1, expi, expn, sici
from zyxf.scipy.special.faddeeva import dawsn, erfcx, fresnel, wofz
from zyxf.scipy.special.gamma_family import (
    bernoulli,
    beta,
    betainc,
    betaln,
    comb,
    digamma,
    factorial,
    gamma,
    gammainc,
    gammaincc,
    gammaln,
    gammasgn,
    loggamma,
    multigammaln,
    poch,
    polygamma,
    zeta,
)
from zyxf.scipy.special.hypergeometric import hyp1f1, hyp2f1
from zyxf.scipy.special.legendre import lpmn_values, sph_harm_y
from zyxf.scipy.special.normal import log_ndtr, ndtri, owens_t

__all__ = [
    "bernoulli",
    "bessel_jn",
    "beta",
    "betainc",
    "betaln",
    "boxcox",
    "boxcox1p",
    "comb",
    "dawsn",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp1",
    "expi",
    "expit",
    "expn",
    "factorial",
    "fresnel",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "hyp1f1",
    "hyp2f1",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_ndtr",
    "log_softmax",
    "loggamma",
    "logit",
    "logsumexp",
    "lpmn_values",
    "multigammaln",
    "ndtr",
    "ndtri",
    "owens_t",
    "poch",
    "polygamma",
    "rel_entr",
    "sici",
    "softmax",
    "spence",
    "sph_harm_y",
    "wofz",
    "xlog1py",
    "xlogy",
    "zeta",
]

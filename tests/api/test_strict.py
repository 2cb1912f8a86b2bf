"""A library function's own steps trip none of the options that check the user's arithmetic."""

import contextlib

import numpy as np
import pytest

import zyxf
from tests.api.cases import cases_of, outcome
from tests.api.operands import data
from tests.api.table import TABLE

RANKS = """image.resize image.scale_and_translate nn.dot_product_attention nn.initializers.orthogonal
nn.initializers.delta_orthogonal numpy.add numpy.outer numpy.histogramdd numpy.packbits numpy.unpackbits
numpy.nanmean numpy.nanvar numpy.polyfit numpy.median numpy.quantile numpy.isin numpy.setdiff1d numpy.cov
numpy.corrcoef numpy.linalg.det random.orthogonal random.multivariate_normal scipy.fft.dct scipy.fft.idct
scipy.linalg.toeplitz scipy.special.multigammaln"""
DTYPES = """image.resize nn.initializers.variance_scaling numpy.gradient numpy.histogram numpy.histogramdd
numpy.median numpy.nanquantile random.poisson random.binomial random.wald random.pareto random.rayleigh
scipy.fft.idct scipy.stats.multinomial.logpmf"""
NANS = """numpy.linalg.cholesky scipy.stats.multivariate_normal.logpdf lax.zeta lax.polygamma
scipy.special.log_ndtr scipy.special.ndtri scipy.special.entr scipy.stats.binom.logpmf"""


@pytest.mark.parametrize(
    ("option", "value", "names"),
    [
        ("numpy_rank_promotion", "raise", RANKS),
        ("numpy_dtype_promotion", "strict", DTYPES),
        ("debug_nans", True, NANS),
    ],
    ids=["ranks", "dtypes", "nans"],
)
def test_checks_change_no_result(option, value, names, host):
    for call in (call for name in names.split() for call in TABLE.calls[name]):
        case, results = cases_of(call)[0], []
        operands = [zyxf.device_put(data(operand, "plain")) for operand in case.operands]
        for block in (zyxf.config.override(option, value), contextlib.nullcontext()):
            with block:
                results.append(outcome(zyxf, case, operands)[0])
        for checked, plain in zip(*results, strict=True):
            np.testing.assert_array_equal(checked, plain, str(case), strict=True)


def test_optimisers_widen_16_bit_gradients_under_strict_promotion(host):
    params = zyxf.numpy.ones(2, "bfloat16")
    for optimiser in (zyxf.optim.adamw(0.5, weight_decay=0.5), zyxf.optim.sgd(0.75, momentum=0.9)):
        with zyxf.numpy_dtype_promotion("strict"):
            updates, _ = optimiser.update(params, optimiser.init(params), params)
            assert zyxf.optim.apply_updates(params, updates).tolist() == [0.25, 0.25]

"""A library function's own steps trip none of the options that check the user's arithmetic."""

import re

import numpy as np
import pytest

import zyxf
from tests.api.cases import Case, cases_of, outcome
from tests.api.operands import Variant, data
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


def results(case):
    return outcome(zyxf, case, [zyxf.device_put(data(operand, "plain")) for operand in case.operands])[0]


def is_accepted(case):
    try:
        results(case)
    except (NotImplementedError, TypeError, ValueError):
        return False
    return True


def assert_unchanged(case, option, value):
    with zyxf.config.override(option, value):
        checked = results(case)
    for ours, plain in zip(checked, results(case), strict=True):
        np.testing.assert_array_equal(ours, plain, str(case), strict=True)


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
        assert_unchanged(cases_of(call)[0], option, value)


@pytest.mark.slow
@pytest.mark.parametrize(
    "grad", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["values", "gradients"]
)
@pytest.mark.parametrize(
    ("option", "value"), [("numpy_rank_promotion", "raise"), ("numpy_dtype_promotion", "strict")]
)
@pytest.mark.filterwarnings(r"ignore:\[(stft|welch|csd)\]")
def test_linear_algebra_promotes_nothing_of_its_own(option, value, grad, host):
    for name in filter(re.compile(r"linalg\.|fft\.|signal\.|numpy\.(poly|roots)").search, TABLE.calls):
        for call in TABLE.calls[name]:
            for dtype in ("float32", "complex64"):
                case = Case(call, Variant((dtype, dtype)), grad)
                if is_accepted(case):
                    assert_unchanged(case, option, value)


def test_optimisers_widen_16_bit_gradients_under_strict_promotion(host):
    params = zyxf.numpy.ones(2, "bfloat16")
    for optimiser in (zyxf.optim.adamw(0.5, weight_decay=0.5), zyxf.optim.sgd(0.75, momentum=0.9)):
        with zyxf.numpy_dtype_promotion("strict"):
            updates, _ = optimiser.update(params, optimiser.init(params), params)
            assert zyxf.optim.apply_updates(params, updates).tolist() == [0.25, 0.25]

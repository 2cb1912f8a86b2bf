import functools
import subprocess
import sys

import numpy as np

from tests.support import check, sample

LINE = np.float32([-np.inf, -9, -1.5, 0, 1e-6, 0.4, 3, np.inf])
UNIT = np.float32([0, 1e-6, 0.2, 0.5, 0.99, 1])


def test_functions_and_their_slopes():
    def program(fw, line, unit):
        domains = {"erf": line, "erfc": line, "expit": line, "ndtr": line, "erfinv": unit, "logit": unit}
        return {
            name: fw.vmap(fw.value_and_grad(getattr(fw.scipy.special, name)))(x)
            for name, x in domains.items()
        }

    check(program, LINE, UNIT)


def test_logsumexp():
    def program(fw, x, b, extremes):
        logsumexp = fw.scipy.special.logsumexp
        options = {
            "plain": {},
            "axis": {"axis": 0, "keepdims": True},
            "weighted": {"axis": 1, "b": abs(b)},
            "masked": {"axis": -1, "where": b != 0},
        }
        results = {}
        for name, keywords in options.items():
            value, pullback = fw.vjp(functools.partial(logsumexp, **keywords), x)
            results[name] = value, pullback(fw.numpy.ones_like(value))
        return results | {
            "negative sum": logsumexp(x, 1, b),
            "signed": logsumexp(x, 1, b, return_sign=True),
            "extremes": logsumexp(extremes, 1, return_sign=True),
            "zero weight on infinity": logsumexp(extremes, 1, b=np.float32([1, 0])),
            "empty": logsumexp(x[:, :0], 1),
            "integers": logsumexp(np.arange(3)),
        }

    extremes = np.float32([[1000, 1000], [-np.inf, -np.inf], [0, np.inf], [0, np.nan]])
    check(program, sample((3, 4)), np.float32([[1, 0, 2, 0], [-1, -2, 0, -1], [0, 0, 1, 3]]), extremes)


def test_normal_distribution():
    def program(fw, x, scale):
        norm = fw.scipy.stats.norm
        return {
            **{name: getattr(norm, name)(x, 1, scale) for name in ("logpdf", "pdf", "cdf", "sf")},
            "standard": norm.logpdf(np.arange(3)),
            "gradients": fw.grad(lambda *args: norm.logpdf(*args).sum(), (0, 1, 2))(x, 0.5, scale),
        }

    check(program, sample((2, 3)), np.float32([0.5, 1, 3]))


def test_importing_zyxf_does_not_import_scipy():
    program = "import sys, zyxf; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0

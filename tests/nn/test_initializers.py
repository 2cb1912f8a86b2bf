import numpy as np
import pytest

from tests.support import check
from zyxf.nn import initializers

KEY = np.uint32([0, 5])
PRESETS = [f"{family}_{kind}" for family in ("glorot", "he", "lecun") for kind in ("normal", "uniform")]


@pytest.mark.slow
def test_initializers():
    def program(fw, key):
        init = fw.nn.initializers
        functions = {name: getattr(init, name)() for name in PRESETS} | {
            "zeros": init.zeros,
            "ones": init.ones,
            "constant": init.constant(np.arange(5)),
            "uniform": init.uniform(2.0),
            "normal": init.normal(),
            "truncated": init.truncated_normal(0.5, lower=-1, upper=3),
            "half": init.uniform(1.0, "bfloat16"),
            "fan_out": init.variance_scaling(3.0, "fan_out", "normal", in_axis=(0, 1), batch_axis=2),
            "fan_geo_avg": init.variance_scaling(1.0, "fan_geo_avg", "uniform", in_axis=0, out_axis=1),
        }
        results = {name: function(key, (2, 3, 4, 5)) for name, function in functions.items()}
        return results | {"dtype at the call": init.xavier_uniform()(key, (3, 4), "float16")}

    check(program, KEY)


def test_default_dtype_widens_with_x64():
    check(lambda fw, key: fw.nn.initializers.kaiming_normal()(key, (3, 4)), KEY, x64=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: initializers.he_normal()(KEY, (3,)), "no input and output axes"),
        (lambda: initializers.variance_scaling(1, "fan", "normal"), "fan_in"),
        (lambda: initializers.variance_scaling(1, "fan_in", "cauchy"), "truncated_normal"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()

import itertools

import jax
import numpy as np
import pytest

import zyxf
from tests.support import DTYPES
from zyxf.core.array import type_of
from zyxf.graph import dtypes


@pytest.mark.parametrize("x64", [False, True])
def test_promotion_of_every_pair(x64):
    operands = [True, 1, 1.0, *(np.zeros((), dtype) for dtype in DTYPES)]
    with jax.enable_x64(x64), zyxf.enable_x64(x64):
        for pair in itertools.product(operands, repeat=2):
            expected = jax.dtypes.result_type(*pair, return_weak_type_flag=True)
            assert dtypes.promote(*(type_of(x)[1:] for x in pair)) == expected, pair


def test_keys_promote_with_nothing_else():
    assert dtypes.promote((dtypes.KEY, False), (dtypes.KEY, False)) == (dtypes.KEY, False)
    with pytest.raises(TypeError, match="key_data"):
        dtypes.promote((dtypes.KEY, False), (dtypes.INT32, True))


def test_an_unsupported_dtype_lists_the_others():
    with pytest.raises(TypeError, match=r"datetime64.*bfloat16"):
        dtypes.as_dtype("datetime64[s]")

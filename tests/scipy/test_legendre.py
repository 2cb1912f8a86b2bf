"""Legendre functions and spherical harmonics agree with SciPy's."""

import numpy as np
import pytest
import scipy.special

import zyxf
from zyxf.scipy import special

ANGLES = np.linspace(0, np.pi, 9)


@pytest.mark.parametrize("is_normalized", [False, True])
def test_the_table_of_legendre_functions(is_normalized, host):
    order, degree = np.indices((9, 13))[..., None]
    expected = (
        scipy.special.sph_legendre_p(degree, order, ANGLES)[0]
        if is_normalized
        else scipy.special.assoc_legendre_p(degree, order, np.cos(ANGLES))[0]
    )
    with zyxf.enable_x64():
        actual = np.asarray(special.lpmn_values(8, 12, np.cos(ANGLES), is_normalized))
    scale = np.maximum(abs(expected).max(-1, keepdims=True), 1)
    np.testing.assert_allclose(actual / scale, expected / scale, atol=1e-12)


def test_harmonics_and_their_slopes():
    n, m, polar = np.arange(21)[:, None, None], np.arange(-20, 21)[:, None], np.float32(ANGLES[1:-1])

    def harmonics(n, polar):
        return zyxf.jvp(
            lambda polar: special.sph_harm_y(n, m, polar, 0.7, n_max=20), [polar], [0 * polar + 1]
        )

    values, slopes = zyxf.jit(harmonics)(n, polar)
    expected, gradients = scipy.special.sph_harm_y(n, m, polar.astype(float), 0.7, diff_n=1)
    np.testing.assert_allclose(values, expected, atol=1e-5)
    np.testing.assert_allclose(slopes, gradients[..., 0], atol=2e-4)


def test_degrees_out_of_reach_and_bad_input(host):
    assert np.isnan(special.sph_harm_y(np.array([2, 3]), 0, 1.0, 1.0, n_max=2)).tolist() == [False, True]
    assert special.sph_harm_y(0, 0, 1.0, 1.0) == pytest.approx((4 * np.pi) ** -0.5)
    with pytest.raises(TypeError, match="integers"):
        special.sph_harm_y(1, 0.5, 1.0, 1.0)
    with pytest.raises(ValueError, match="m <= n"):
        special.lpmn_values(3, 2, ANGLES, True)

import numpy as np
import pytest

import zyxf
from tests.support import check, sample


@pytest.mark.slow
def test_resizing_matches_jax():
    def program(m, x, labels):
        results = {
            "labels": m.image.resize(labels, (3, 11), "nearest"),
            "ints": m.image.resize(labels, (5, 4), "linear"),
        }
        for method in ("nearest", "bilinear", "cubic", "lanczos3"):
            results[method] = m.image.resize(x, (2, 9, 3), method)
        results["aliased"] = m.image.resize(x, (2, 4, 3), "lanczos5", antialias=False)

        def moved(x, scale, shift):
            return m.image.scale_and_translate(x, (2, 6, 5), (1, 2), scale, shift, "cubic")

        scale, shift = m.numpy.array([1.7, 0.6]), m.numpy.array([1.1, -0.3])
        return results, m.value_and_grad(lambda *a: (moved(*a) ** 2).mean(), (0, 1, 2))(x, scale, shift)

    check(program, sample((2, 4, 7)), sample((5, 7), np.int32))


def test_bad_requests_say_why():
    with pytest.raises(ValueError, match="Unknown resize method 'box'"):
        zyxf.image.resize(np.ones(3), (4,), "box")
    with pytest.raises(ValueError, match="a size for each axis"):
        zyxf.image.resize(np.ones(3), (4, 4), "linear")

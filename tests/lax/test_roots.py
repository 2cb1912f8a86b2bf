import numpy as np
import pytest

from tests.support import check
from zyxf import lax


def test_derivatives_of_a_root_found_by_a_while_loop():
    def program(m, a):
        def cube_root(a):
            def newton(f, x):
                return m.lax.while_loop(lambda x: abs(f(x)) > 1e-5, lambda x: x - f(x) / (3 * x * x), x), a

            return m.lax.custom_root(lambda x: x**3 - a, a, newton, lambda g, y: y / g(1.0), has_aux=True)

        def both(a):
            return sum(cube_root(a))

        return m.vmap(m.value_and_grad(both))(a), m.grad(m.grad(both))(a[0]), m.jvp(both, (a[0],), (a[1],))

    check(program, np.array([2, 5], np.float32))


def test_the_solver_must_return_something_like_the_guess():
    with pytest.raises(TypeError, match="The result of solve"):
        lax.custom_root(lambda x: x, 1.0, lambda f, x: (x, x), lambda g, y: y)

"""`checkify` finds the failure that JAX finds, or that a Python loop would, and keeps the results."""

import jax
import jax.experimental.checkify
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_trees_close
from zyxf import lax
from zyxf.experimental import checkify


def positive(m, x, label="x"):
    m.experimental.checkify.check(x > 0, label + " is {:.1f}, {[twice]}", x, {"twice": 2 * x.astype(int)})
    return x


def in_sequence(m, x):
    return positive(m, positive(m, x, "first") - 2, "second")


def in_scan(m, x):
    return m.lax.scan(lambda c, row: (positive(m, c - row), c), x, m.numpy.arange(3.0), reverse=True)


def in_while_body(m, x):
    return m.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, positive(m, s[1]) - 1), (0, x))[1]


def in_while_condition(m, x):
    def going(state):
        return (state[0] < 2) & (positive(m, state[1], "test") > -9)

    return m.lax.while_loop(going, lambda s: (s[0] + 1, positive(m, s[1] + 1) - 2), (0, x))[1]


def in_branches(m, x):
    branches = [lambda x: positive(m, x, "low"), lambda x: x, lambda x: positive(m, 4 - x, "high")]
    return m.lax.switch(x.astype(int), branches, x)


def in_calls(m, x):
    return m.checkpoint(m.jit(lambda x: m.numpy.sin(positive(m, x - 1))))(x)


def in_custom_jvp(m, x):
    f = m.custom_jvp(lambda x: positive(m, x))
    f.defjvp(lambda primals, tangents: (primals[0], 3 * tangents[0]))
    return f(x)


def in_gradient(m, x):
    f = m.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (positive(m, g, "cotangent"),))
    return m.grad(lambda y: f(positive(m, y)) * (x - 2))(x)


def passed_on(m, x):
    error, y = m.experimental.checkify.checkify(lambda: in_scan(m, x))()
    m.experimental.checkify.check_error(error)
    return y


PROGRAMS = [in_sequence, in_scan, in_while_body, in_while_condition, in_branches, in_calls, in_custom_jvp]
PROGRAMS += [in_gradient, passed_on]
POINTS = np.float32([-1, 0.5, 1.5, 2.5, 5])


def checked(m, program, *errors):
    return m.experimental.checkify.checkify(lambda x: program(m, x), *errors)


@pytest.mark.parametrize("program", PROGRAMS)
def test_failures_and_results_are_those_of_jax(program):
    reference, ours = jax.jit(checked(jax, program)), checked(zyxf, program)
    compiled, messages = zyxf.jit(ours), set()
    for x in POINTS:
        error, expected = reference(x)
        messages.add(error.get())
        for found, result in (compiled(x), ours(jnp.asarray(x))):
            assert found.get() == error.get()
            assert_trees_close(result, expected)
    assert None in messages and len(messages) > 1
    assert "callback" not in str(zyxf.make_jaxpr(ours)(POINTS[0]))


@pytest.mark.parametrize("program", PROGRAMS)
def test_vmap_reports_as_a_loop_does(program, host):
    one = checked(zyxf, program)
    messages = [one(jnp.asarray(x))[0].get() for x in POINTS]
    outside = zyxf.vmap(one)(POINTS)[0]
    assert outside.get() == "\n".join(f"at mapped index {i}: {s}" for i, s in enumerate(messages) if s)
    assert set(outside.get_exception().error_mapping) == {(i,) for i, s in enumerate(messages) if s}
    inside = checkify.checkify(zyxf.vmap(lambda x: program(zyxf, x)))
    assert inside(POINTS)[0].get() in set(messages) - {None}
    assert inside(POINTS[[s is None for s in messages]])[0].get() is None
    assert inside(POINTS[:0])[0].get() is None


def test_a_batch_element_that_has_left_a_loop_is_not_checked():
    def count_down(x):
        return lax.while_loop(lambda x: x > 0, lambda x: positive(zyxf, 9 - x) * 0 + positive(zyxf, x) - 1, x)

    f = zyxf.jit(checkify.checkify(zyxf.vmap(count_down)))
    assert f(jnp.array([1.0, 5.0]))[0].get() is None
    assert f(jnp.array([-1.0, 11.0]))[0].get() == "x is -2.0, -4 (`check` failed)"


@pytest.mark.parametrize("program", [in_sequence, in_branches, in_calls, in_custom_jvp, in_scan])
def test_a_checked_function_keeps_its_derivative(program, host):
    def gradient(m, x):
        def loss(x):
            error, result = checked(m, program)(x)
            return m.tree.leaves(result)[0], error

        return m.grad(loss, has_aux=True)(m.numpy.asarray(x))

    for x in POINTS[[0, 4]]:
        slope, error = gradient(zyxf, x)
        assert_trees_close(slope, gradient(jax, x)[0])
        assert error.get() == checked(jax, program)(jax.numpy.asarray(x))[0].get()


def test_checks_within_a_linear_solve_are_reported_and_it_keeps_its_derivative(host):
    def solve(x):
        return zyxf.scipy.sparse.linalg.cg(lambda v: positive(zyxf, x) * v, jnp.ones(1))[0][0]

    for x, message in ((2.0, None), (-2.0, "x is -2.0, -4 (`check` failed)")):
        slope, error = zyxf.grad(lambda x: checkify.checkify(solve)(x)[::-1], has_aux=True)(jnp.array(x))
        assert (float(slope), error.get()) == (-0.25, message)


def test_other_effects_run_once(host):
    seen = []

    def going(x):
        zyxf.debug.callback(lambda x: seen.append(float(x)), x)
        return positive(zyxf, x) > 1

    error, _ = checkify.checkify(lambda x: lax.while_loop(going, lambda x: x - 2, x))(jnp.array(4.0))
    assert seen == [4, 2, 0] and "x is 0.0" in error.get()


AUTOMATIC = {
    "log": lambda m, x: m.numpy.log(x),
    "dropped by where": lambda m, x: m.numpy.where(x > 0, m.numpy.sqrt(x), 0),
    "reciprocal": lambda m, x: 1 / x,
    "zero by zero": lambda m, x: x / x,
    "integers": lambda m, x: 7 // x.astype(int),
    "gradient": lambda m, x: m.grad(lambda x: m.numpy.sqrt(x) * x)(x),
    "in a loop": lambda m, x: m.lax.fori_loop(0, 2, lambda _, y: m.numpy.nan_to_num(m.numpy.log(y)), x),
    "in a branch": lambda m, x: m.lax.cond(x > 0, m.numpy.log, lambda x: 1 / x, x),
    "cholesky": lambda m, x: m.numpy.linalg.cholesky((x - 1).reshape(1, 1)),
    "a constant": lambda m, x: m.numpy.where(x > 0, m.numpy.nan, x),
    "read": lambda m, x: m.numpy.arange(3)[x.astype(int)],
    "write": lambda m, x: m.numpy.arange(3).at[x.astype(int)].set(1),
    "slice": lambda m, x: m.lax.dynamic_slice(m.numpy.arange(3), (x.astype(int),), (2,)),
    "switch": lambda m, x: m.lax.switch(x.astype(int), [m.numpy.sin, m.numpy.cos], x),
}


@pytest.mark.parametrize("name", AUTOMATIC)
@pytest.mark.parametrize("errors", ["automatic_checks", "nan_checks", "div_checks", "index_checks"])
def test_automatic_checks_find_what_those_of_jax_do(name, errors, host):
    def found(m):
        f = m.jit(checked(m, AUTOMATIC[name], getattr(m.experimental.checkify, errors)))
        return [type(f(np.float32(x))[0].get_exception()).__name__ for x in (-2, 0, 4)]

    expected = found(jax)
    if name == "cholesky" and errors in ("automatic_checks", "nan_checks"):
        # JAX does not look at a factorisation's result.
        expected = ["NaNError", "NaNError", "NoneType"]
    assert found(zyxf) == expected


def test_messages_name_the_line_and_the_index():
    f = zyxf.jit(checkify.checkify(lambda x, i: jnp.log(x)[i], checkify.automatic_checks))
    assert f(-jnp.ones(3), 7)[0].get().startswith(f"nan generated by primitive: log. It is at {__file__}:")
    assert "Index 7 is out of bounds for axis 0 with size 3" in f(jnp.ones(3), 7)[0].get()


def test_what_a_library_function_discards_is_not_reported(host):
    special, x = zyxf.scipy.special, jnp.array([-2.5, 0.0, 0.5, 50.0])

    def f(x):
        return (
            jnp.sinc(x),
            special.gammaln(x),
            special.expi(x),
            special.xlogy(0, x),
            jnp.logaddexp(x, -jnp.inf),
        )

    assert checkify.checkify(f, checkify.float_checks)(x)[0].get() is None


def test_only_the_chosen_categories_are_reported(host):
    def f(x):
        error, y = checkify.checkify(lambda: positive(zyxf, jnp.log(x)), checkify.all_checks)()
        checkify.check_error(error)
        return y

    def found(errors):
        return [type(checkify.checkify(f, errors)(x)[0].get_exception()) for x in (-1.0, 0.5)]

    [nan], [user] = checkify.nan_checks, checkify.user_checks
    assert issubclass(nan, checkify.ErrorCategory.__args__[0])
    assert found(checkify.all_checks) == [nan, user]
    assert found(checkify.user_checks) == [type(None), user]
    assert found(checkify.div_checks | checkify.index_checks) == [type(None)] * 2
    with zyxf.debug_bounds(), pytest.raises(IndexError):
        checkify.checkify(lambda i: jnp.ones(2)[i])(jnp.array(2))


@pytest.mark.parametrize(
    "transform", [lambda f: f, zyxf.grad, zyxf.jit, lambda f: lambda x: zyxf.vmap(f)(x[None])]
)
def test_a_check_raises_outside_checkify(transform):
    f = transform(lambda x: positive(zyxf, x))
    f(jnp.array(1.0))
    with pytest.raises(checkify.JaxRuntimeError, match=r"^x is -1.0, -2 \(`check` failed\)$"):
        f(jnp.array(-1.0))


def test_an_error_can_be_thrown():
    error, _ = checked(zyxf, positive)(jnp.array(-1.0))
    assert isinstance(error, checkify.Error) and str(error) == "Error(x is -1.0, -2 (`check` failed))"
    for throw in (checkify.Error.throw, checkify.check_error):
        throw(checkify.init_error)
        with pytest.raises(checkify.JaxRuntimeError, match="x is -1"):
            throw(zyxf.device_get(error))


def test_a_debug_check_needs_checkify_or_its_option():
    f = zyxf.jit(lambda x: checkify.debug_check(x > 0, "key {key}", key=zyxf.random.key(0)))
    f(-1)
    assert "key<fry>" in checkify.checkify(f)(-1)[0].get()
    with zyxf.config.override("debug_checks", True), pytest.raises(checkify.JaxRuntimeError):
        f(-1)
    f(-1)


def test_bad_arguments_are_named():
    for pred in (jnp.ones(2, bool), 1, "yes"):
        with pytest.raises(TypeError, match="scalar pred"):
            checkify.check(pred, "")
    with pytest.raises(TypeError, match="a string"):
        checkify.check(True, None)
    with pytest.raises(TypeError, match="must be an array"):
        checkify.check(True, "{}", "text")
    with pytest.raises(TypeError, match="takes an Error"):
        checkify.check_error(None)
    with pytest.raises(TypeError, match="must be a set"):
        checkify.checkify(abs, "nan")


def test_a_message_quotes_a_pytree_as_jax_does(host):
    def message(m):
        c, x = m.experimental.checkify, m.numpy.arange(2.0)
        return c.checkify(lambda: c.check(x[0] > 0, "{} {!r}", {"a": x}, x[1]))()[0].get()

    assert message(zyxf) == message(jax)

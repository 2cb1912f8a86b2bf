"""`debug_nans`."""

import re

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.debug.lines import line_of
from zyxf import lax


def model(x):
    harmless = jnp.where(x > 0, jnp.log(x), 0.0)

    def step(carry, _):
        root = jnp.sqrt(carry)
        return root - 1.5, None

    zyxf.debug.print("ran")
    return harmless.sum() + zyxf.lax.scan(step, x.max(), length=3)[0]


def test_debug_nans_names_the_line_whose_nan_reached_the_result(capsys):
    jitted, x = zyxf.jit(model, donate_argnums=0), jnp.array([-1.0, 1.0])
    assert np.isnan(jitted(x + 0))
    with zyxf.debug_nans(True):
        assert jitted(x * 400) > 0
        with pytest.raises(
            FloatingPointError, match=rf"jit\(model\).*`sqrt\(.*{line_of(model, 'sqrt')} made it"
        ):
            jitted(x)
        with pytest.raises(FloatingPointError, match="already in an input"):
            zyxf.jit(lambda x: x + 1)(np.float32("nan"))
    assert capsys.readouterr().out == "ran\n" * 3


def test_debug_nans_blames_a_gradient_on_the_forward_line():
    def length(x):
        return jnp.sqrt(x * x)

    for gradient in (zyxf.grad(length), zyxf.jit(zyxf.grad(length))):
        with zyxf.debug_nans(), pytest.raises(FloatingPointError, match=line_of(length, "sqrt")):
            gradient(0.0)


def test_debug_nans_checks_every_unjitted_call():
    for _ in range(20):
        jnp.log(jnp.array(-1.0))
    with zyxf.debug_nans():
        for _ in range(20):
            jnp.log(jnp.array(1.0))
        with pytest.raises(FloatingPointError, match="encountered in log"):
            jnp.log(jnp.array(-1.0))


def test_debug_nans_checks_only_the_result_of_a_library_algorithm(host):
    special = zyxf.scipy.special
    with zyxf.debug_nans():
        assert special.xlogy(0.0, 0.0) == 0 and special.gammaln(0.0) == np.inf
        assert jnp.ones(()) // 0 == np.inf
        assert zyxf.scipy.stats.beta.logpdf(1.5, 2.0, 2.0) == -np.inf
        np.testing.assert_allclose(zyxf.grad(special.log_ndtr)(1.0), 0.2876, rtol=1e-5)
        with pytest.raises(FloatingPointError, match=rf"`cholesky\(float32\[2,2\]\)` at {__file__}"):
            jnp.linalg.cholesky(-jnp.eye(2))
        with pytest.raises(FloatingPointError, match="ndtri"):
            special.ndtri(2.0)
        with pytest.raises(FloatingPointError, match="ndtri"):
            zyxf.grad(special.ndtri)(2.0)


def test_debug_nans_passes_over_a_fill_value_under_unjitted_transforms(host):
    x = jnp.array([1.0, 2.0, 4.0])
    with zyxf.debug_nans():
        assert zyxf.grad(jnp.median)(x).tolist() == [0, 1, 0]
        assert zyxf.vmap(lambda at: jnp.take(x, at))(jnp.array([2, 0])).tolist() == [4, 1]


def blames(function, text):
    return pytest.raises(FloatingPointError, match=re.escape(f"{line_of(function, text)} made it"))


def root(x):
    return jnp.sqrt(x)


NESTINGS = {
    "plain": root,
    "scan": lambda x: lax.scan(lambda c, _: (root(c), c), x, length=2)[1][1],
    "reversed scan": lambda x: lax.scan(lambda c, row: (c, root(row)), 0, x[None], reverse=True)[1][0],
    "while": lambda x: lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, root(c[1])), (0, x))[1],
    "while by lane": lambda x: lax.while_loop(lambda c: abs(c) > 0.5, lambda c: root(c) / 9, x),
    "cond": lambda x: lax.cond(x < 9, root, jnp.log, x),
    "checkpoint": zyxf.checkpoint(root),
    "bfloat16": lambda x: root(x.astype(jnp.bfloat16)).astype(float),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_the_line_is_found_within_bodies_and_under_transforms(name, host):
    function, x = NESTINGS[name], jnp.array([1.0, -1.0])
    jitted = zyxf.jit(function)
    calls = [
        lambda: function(x[1]),
        lambda: jitted(x[1]),
        lambda: jitted.lower(x[1]).compile()(x[1]),
        lambda: zyxf.vmap(jitted)(x),
        lambda: zyxf.jit(zyxf.vmap(function))(x),
        lambda: zyxf.jacfwd(jitted)(x[1]),
    ]
    if "while" not in name:
        calls.append(lambda: zyxf.grad(jitted)(x[1]))
    assert np.isnan(jitted(x[1]))
    for call in calls:
        with zyxf.debug_nans(), blames(root, "sqrt"):
            call()


def test_of_several_nans_it_names_the_first_that_reached_the_result(host):
    def two(x, keep):
        early = jnp.log(x)
        late = jnp.sqrt(x)
        return late + jnp.where(keep, early, 0)

    def sliced(x):
        early = jnp.log(x)
        late = jnp.sqrt(-x)
        return jnp.concatenate([early, late])[1:].sum()

    def masked(x):
        shifted = jnp.log(x - 2)
        return jnp.where(jnp.isnan(x), 0, shifted)

    def filled(x):
        unused = jnp.where(x > 9, jnp.nan, x)
        return jnp.where(x > 0, unused, jnp.nan)

    x = jnp.array([-1.0, 1.0])
    with zyxf.debug_nans():
        with blames(two, "log"):
            zyxf.jit(two)(x, True)
        with blames(two, "sqrt"):
            zyxf.jit(two)(x, False)
        with blames(sliced, "sqrt"):
            zyxf.jit(sliced)(x)
        with blames(masked, "log"):
            zyxf.jit(masked)(np.float32([np.nan, 1]))
        with blames(filled, "return"):
            zyxf.jit(filled)(x)


def test_it_quotes_the_line_or_names_the_argument(host):
    holes = jnp.array([np.nan, 1])
    add = zyxf.jit(lambda x, batch: x + batch["y"])
    with zyxf.debug_nans():
        for form in (root, zyxf.jit(root)):
            with pytest.raises(FloatingPointError, match=r"made it\.\n    return jnp\.sqrt\(x\)$"):
                form(-1.0)
        with pytest.raises(FloatingPointError, match=r"in an input: argument 'batch'\['y'\], a float32\[2\]"):
            add(1.0, {"y": holes})
        with pytest.raises(FloatingPointError, match="an array that it closed over"):
            zyxf.jit(lambda x: x + holes)(1.0)
        with pytest.raises(FloatingPointError, match="already in an input"):
            zyxf.vmap(zyxf.jit(root))(holes)


def test_each_call_of_a_factorisation_has_its_own_line(host):
    def second(x):
        return jnp.linalg.cholesky(x)

    assert jnp.linalg.cholesky(jnp.eye(3))[0, 0] == 1
    with zyxf.debug_nans(), blames(second, "cholesky"):
        zyxf.jit(second)(-jnp.eye(3))


def test_dynamic_axes(host):
    jitted, x = zyxf.jit(root, dynamic_axes=({0: "n"},)), jnp.array([1.0, -1.0])
    for form in (jitted, jitted.lower(x).compile(), zyxf.grad(lambda x: jitted(x).sum())):
        with zyxf.debug_nans(), blames(root, "sqrt"):
            form(x)


def test_a_compiled_function_keeps_a_donated_argument_for_the_search():
    x = jnp.array([1.0, -1.0]) + 0
    compiled = zyxf.jit(root, donate_argnums=0).lower(x).compile()
    with zyxf.debug_nans(), blames(root, "sqrt"):
        compiled(x)
    assert x.tolist() == [1, -1]


def test_a_users_kernel_is_blamed_by_its_name():
    @zyxf.kernel.define(results=lambda x: x, groups=1, group_size=2)
    def square_roots(k, x, y):
        for i in k.spread(x.shape[0]):
            y[i] = k.sqrt(x[i])

    x, made = jnp.array([1.0, -1.0]), r"`square_roots\(float32\[2\]\)` at .* made it"
    with zyxf.debug_nans():
        with pytest.raises(FloatingPointError, match=f"encountered in square_roots, .*{made}"):
            square_roots(x)
        with pytest.raises(FloatingPointError, match=made):
            zyxf.jit(lambda x: square_roots(x) + 1)(x)


def test_a_saved_program_raises_without_a_line(tmp_path):
    if zyxf.devices()[0].backend == "numpy":
        pytest.skip("The numpy device has no kernels to save.")
    x = jnp.array([1.0, -1.0])
    zyxf.jit(root).lower(x).compile().save(tmp_path / "root")
    with zyxf.debug_nans(), pytest.raises(FloatingPointError, match="no graph to search"):
        zyxf.load_compiled(tmp_path / "root")(x)


def test_formulas_make_no_nan_that_they_drop(host):
    stats = zyxf.scipy.stats
    with zyxf.debug_nans():
        assert stats.truncnorm.cdf(-3.0, -1.0, 2.0) == stats.truncnorm.sf(3.0, -1.0, 2.0) == 0
        assert zyxf.grad(stats.gamma.logcdf)(-1.0, 2.0) == zyxf.grad(stats.chi2.logcdf)(0.0, 2.0) == 0
        assert zyxf.grad(stats.beta.logcdf)(-1.0, 2.0, 3.0) == zyxf.grad(stats.beta.logsf)(2.0, 2.0, 3.0) == 0
        assert zyxf.grad(lambda x: x // 0)(1.0) == 0


@pytest.mark.parametrize("transform", [lambda f: f, zyxf.jit, lambda f: zyxf.vmap(zyxf.jit(f))])
def test_infinities_are_found_by_their_own_option(transform):
    divide, x = transform(lambda x: 2 * (1 / x)), jnp.array([1.0, 0.0])
    divide(x)
    with zyxf.debug_nans(False), zyxf.debug_infs():
        assert jnp.isnan(transform(jnp.log)(x - 2)).all()
        assert zyxf.nn.softmax(x).max() < 1
        with pytest.raises(FloatingPointError, match=r"invalid value \(inf\).*`div\("):
            divide(x)


def test_a_nan_from_infinities_is_found_when_both_are_checked():
    x = jnp.array([jnp.inf])
    with zyxf.debug_nans(), zyxf.debug_infs(), pytest.raises(FloatingPointError, match=r"\(nan\)"):
        x - x

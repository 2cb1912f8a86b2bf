"""`debug_nans`, `log_compiles` and the profiler."""

import gzip
import inspect
import json

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(n for n, line in enumerate(lines) if text in line)}"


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


def test_log_compiles_says_what_changed(caplog, host):
    scale = zyxf.jit(lambda tree, by: tree["w"] * by, static_argnums=1)
    two, three = np.ones(2, np.float32), np.ones(3, np.float32)
    with zyxf.log_compiles():
        for arguments in [({"w": two}, 2), ({"w": two}, 2), ({"w": three}, 2), ({"w": three}, 2.0)]:
            scale(*arguments)
        with zyxf.enable_x64():
            scale({"w": two}, 2)
    scale({"w": two}, 5)
    assert [message.partition(": ")[2] for message in caplog.messages[::2]] == [
        "this is its first call.",
        "argument 'tree'['w'] was float32[2], and is now float32[3].",
        "static argument 'by' was 2, and is now 2.0.",
        "enable_x64 was False, and is now True.",
    ]
    assert all(message.startswith("Finished the compilation of jit(") for message in caplog.messages[1::2])


def test_the_profiler_writes_each_launch_within_its_annotation(tmp_path):
    total, x = zyxf.jit(lambda x: jnp.tanh(x).sum()), np.ones(1000, np.float32)
    with zyxf.profiler.trace(tmp_path):
        with pytest.raises(RuntimeError, match="already recording"):
            zyxf.profiler.start_trace(tmp_path)
        with zyxf.profiler.StepTraceAnnotation("train", step_num=7):
            results = [zyxf.profiler.annotate_function(total, "call")(x) for _ in range(3)]
    np.testing.assert_allclose([*results, total(x)], 1000 * np.tanh(1), rtol=1e-5)
    (path,) = tmp_path.glob("plugins/profile/*/perfetto_trace.json.gz")
    events = [
        event for event in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "dur" in event
    ]
    kernels = [kernel.name for kernel in total.lower(x).compile().kernels] or ["the evaluator"]
    assert [event["name"] for event in events if event["cat"] in ("kernel", "program")] == kernels * 3
    assert sum(event["cat"] == "compile" for event in events) >= 2
    step = events[-1]
    assert (step["name"], step["args"]) == ("train", {"step_num": 7})
    assert all(step["ts"] <= e["ts"] < e["ts"] + e["dur"] <= step["ts"] + step["dur"] for e in events)
    with pytest.raises(RuntimeError, match="not recording"):
        zyxf.profiler.stop_trace()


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

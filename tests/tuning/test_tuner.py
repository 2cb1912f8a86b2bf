"""The tuner's decisions, with made-up times, so that they do not depend on the machine."""

import dataclasses
import io
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.lower.harness import graph_of
from tests.support import assert_close, sample
from zyxf import kernel, lax
from zyxf.errors import DeviceError
from zyxf.graph.patterns.offers import with_offers
from zyxf.lower.choices import Knobs
from zyxf.lower.pipeline import lower
from zyxf.lower.plan.steps import Repeat
from zyxf.runtime.cache import store
from zyxf.tuning import records
from zyxf.tuning.bench import Bench, Trial, can_run_on_samples
from zyxf.tuning.records import Pick, Tuning
from zyxf.tuning.search import TuningWarning

X = sample((300, 256))
SAMPLE = Path(__file__).with_name("tuning_version_1.tuning")


@pytest.fixture(autouse=True)
def few_knobs(monkeypatch):
    """Each candidate costs a compile, so only the width and one way are left open."""
    choose = Knobs.choose
    monkeypatch.setattr(
        Knobs,
        "choose",
        lambda self, name, default, options: choose(
            self, name, default, options if name in ("width", "class 0") else ()
        ),
    )


def fresh():
    """A function that no other test has traced."""
    return lambda x: jnp.tanh(x) * 3 + 1


def favour_all_but_default(clock, device, function, *args):
    usual = lower(graph_of(function, *args), device.target).kernels
    clock.seconds = lambda plan: 2.0 if set(plan.kernels) & set(usual) else 1.0
    return usual


def tuned(function, *args, **options):
    return zyxf.jit(function, autotune=True, **options).lower(*args).compile()


def test_a_faster_kernel_wins_and_is_kept(clock, device):
    usual = favour_all_but_default(clock, device, fresh(), X)
    first = tuned(fresh(), X)
    assert first.kernels != usual and first.tuning.speedup == 2 and first.tuning.is_complete
    assert "width=" in str(first.tuning) and __file__ in str(first.tuning)
    assert_close(first(X), np.tanh(X) * 3 + 1)

    clock.seconds = lambda plan: pytest.fail("it measured again")
    second = tuned(fresh(), X)
    assert second.kernels == first.kernels and second.tuning.measurements == 0
    untuned = zyxf.jit(fresh()).lower(X).compile()
    assert untuned.kernels == usual and untuned.tuning is None


def test_choices_belong_to_a_driver(clock, device, monkeypatch):
    assert tuned(fresh(), X).tuning.measurements > 0
    monkeypatch.setattr(device, "driver_version", "another")
    assert tuned(fresh(), X).tuning.measurements > 0


def test_a_gain_within_the_noise_changes_nothing(clock, device):
    usual = lower(graph_of(fresh(), X), device.target).kernels
    clock.seconds = lambda plan: 1.0 if plan.kernels == usual else 0.99
    compiled = tuned(fresh(), X)
    assert compiled.tuning.candidates > 0 and compiled.kernels == usual


def test_a_part_that_slows_the_whole_program_is_dropped(clock, device):
    def program(x):
        return lax.optimization_barrier(jnp.tanh(x) * 3).sum()

    usual = lower(graph_of(program, X), device.target).kernels

    def seconds(plan):
        is_whole, is_usual = plan.results == (4,) and len(plan.kernels) > 1, set(plan.kernels) <= set(usual)
        return 1.0 if is_usual else 2.0 if is_whole else 0.5

    clock.seconds = seconds
    compiled = tuned(program, X)
    assert compiled.kernels == usual and compiled.tuning.picks == ()


FAULTS = {
    "another result": lambda source: source.replace("3.0f", "3.01f"),
    "no result": lambda source: source.replace(") {\n", ") { return;\n", 1),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_faster_kernel_that_is_wrong_loses(clock, device, monkeypatch, fault):
    usual, load = favour_all_but_default(clock, device, fresh(), X), device.load

    def spoiled(kernel):
        parts = [*kernel.preamble, kernel.definition]
        body = -2 if kernel.has_item_function else -1
        assert fault(parts[body]) != parts[body]
        parts[body] = fault(parts[body])
        return dataclasses.replace(kernel, preamble=tuple(parts[:-1]), definition=parts[-1])

    monkeypatch.setattr(
        device, "load", lambda kernels: load([k if k in usual else spoiled(k) for k in kernels])
    )
    compiled = tuned(fresh(), X)
    assert compiled.kernels == usual and compiled.tuning.rejected > 0


def test_a_kernel_that_does_not_compile_is_passed_over(clock, device, monkeypatch):
    usual, load = favour_all_but_default(clock, device, fresh(), X), device.load

    def refusing(kernels):
        if not set(kernels) <= set(usual):
            raise DeviceError("too many registers")
        return load(kernels)

    monkeypatch.setattr(device, "load", refusing)
    assert tuned(fresh(), X).kernels == usual


def test_donated_arguments_and_effects_are_used_once(clock, device):
    calls = []

    def program(x):
        zyxf.debug.callback(lambda total: calls.append("effect"), x[0, 0])
        scale = zyxf.pure_callback(
            lambda y: calls.append("pure") or y, zyxf.ShapeDtypeStruct((), x.dtype), x[0, 1]
        )
        return x * scale + 1

    favour_all_but_default(clock, device, program, X)
    jitted = zyxf.jit(program, donate_argnums=0, autotune=True)
    assert_close(jitted(jnp.array(X)), X * X[0, 1] + 1)
    assert sorted(calls) == ["effect", "pure"]
    tuning = jitted.lower(X).compile().tuning
    assert tuning.measurements > 0 and tuning.speedup in (None, 1)
    assert tuned(program, X, donate_argnums=0).tuning.picks == tuning.picks


def test_a_loop_that_only_the_users_data_ends_is_never_run(clock):
    def program(x):
        return zyxf.vmap(lambda y: lax.while_loop(lambda y: y < 100, lambda y: y * y, y))(x)

    assert_close(
        zyxf.jit(program, autotune=True)(np.full(50_000, 2, np.float32)), np.full(50_000, 256, np.float32)
    )


@kernel.define(results=lambda x: x, groups=lambda x: x.shape[0], group_size=32)
def squared_until_large(k, x, y):
    for i in k.spread(x.shape[1]):
        value = k.variable(x[k.group, i])
        with k.loop_while(lambda: value < 100):  # noqa: B023
            value *= value
        y[k.group, i] = value


@kernel.define(results=lambda x: x, groups=lambda x: x.shape[0], group_size=32)
def checked_lookup(k, x, y):
    for i in k.spread(x.shape[1]):
        y[k.group, i] = x[k.group, x[k.group, i].astype(np.int32)]


unchecked_lookup = kernel.from_template(
    "lookup",
    "{{ y }}[{{ group }}] = {{ x }}[(int){{ x }}[{{ group }}]];",
    arrays=["x", "y"],
    results=lambda x: x,
    groups=lambda x: x.size,
    group_size=1,
)
USERS_KERNELS = {
    "loops on data": (squared_until_large, False),
    "template": (unchecked_lookup, False),
    "template in a loop": (lambda x: lax.map(unchecked_lookup, x), False),
    "checked": (checked_lookup, True),
}


@pytest.mark.parametrize(("function", "is_run"), USERS_KERNELS.values(), ids=USERS_KERNELS)
def test_a_users_kernel_gets_made_up_inputs_only_if_no_data_can_harm_it(function, is_run):
    assert can_run_on_samples(graph_of(lambda x: function(x * 2), X)) == is_run


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_registered_template_is_measured_unless_it_may_take_indices(dtype):
    x = zyxf.ShapeDtypeStruct((64,), dtype)
    with kernel.register(lambda x: x * x, unchecked_lookup, (x,)):
        graph = with_offers(graph_of(lambda x: lax.fori_loop(0, 3, lambda _, y: y * y, x), x))
    assert "lookup" in repr(graph) and can_run_on_samples(graph) == (dtype == np.float32)


def test_a_way_that_cannot_be_measured_is_reported(clock):
    def pattern(x):
        return jnp.sort(x, 0)

    with (
        kernel.register(pattern, squared_until_large, (zyxf.ShapeDtypeStruct(X.shape, X.dtype),)),
        pytest.warns(TuningWarning, match="picked by estimate"),
    ):
        assert tuned(pattern, X).tuning.measurements == 0


@pytest.mark.usefixtures("stepped_loops")
def test_a_program_that_outlasts_the_budget_is_tuned_only_in_parts(clock, device, monkeypatch):
    def program(x):
        return lax.fori_loop(0, 10**9, lambda _, y: jnp.tanh(y[::-1]) * 3, x)

    def run(trial, runs=1, run=Trial.run):
        assert not any(isinstance(step, Repeat) for step in trial._plan.steps), "it would never end"
        return run(trial, runs)

    monkeypatch.setattr(Trial, "run", run)
    favour_all_but_default(clock, device, program, X)
    assert tuned(program, X).tuning.measurements > 0


def test_a_kernel_that_outlasts_the_budget_is_not_run(clock, monkeypatch):
    monkeypatch.setattr(Trial, "run", lambda *_: pytest.fail("it would never end"))
    with zyxf.config.override("autotune_seconds", 5):
        tuning = tuned(lambda x: lax.fori_loop(0, 10**9, lambda _, y: jnp.sin(y) + x, x), X).tuning
    assert not tuning.is_complete


@pytest.mark.slow
def test_symbolic_sizes_are_tuned_once_and_stay_right(clock, device):
    sizes = []
    clock.seconds = lambda plan: sizes.append(plan) or 1 / (1 + sizes.index(plan))
    jitted = zyxf.jit(lambda x: x * 3 + 1, dynamic_axes=({0: "rows"},), autotune=True)
    assert jitted.lower(X).compile().tuning.picks
    count = len(sizes)
    for rows in (1, 7, 300):
        assert_close(jitted(X[:rows]), X[:rows] * 3 + 1)
    assert len(sizes) == count


WRAPPERS = {
    "grad": lambda f: zyxf.grad(lambda x: f(x).sum()),
    "vmap": zyxf.vmap,
    "jit": zyxf.jit,
    "jit of a loop": lambda f: zyxf.jit(lambda x: lax.map(f, x[None])),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_the_request_reaches_through_transforms(device, monkeypatch, wrap):
    asked = []
    monkeypatch.setattr(
        "zyxf.tuning.compiling.compile_tuned",
        lambda graph, device, donated, seconds: asked.append(graph) or device.compile(graph, donated),
    )
    wrap(zyxf.jit(fresh(), autotune=True))(X)
    assert asked


def test_the_option_decides_unless_jit_does(clock):
    function = fresh()
    with zyxf.config.override("autotune", True):
        assert zyxf.jit(function).lower(X).compile().tuning is not None
        assert zyxf.jit(function, autotune=False).lower(X).compile().tuning is None
    assert zyxf.jit(function).lower(X).compile().tuning is None


def test_bad_settings_are_refused():
    with pytest.raises(TypeError, match="autotune_seconds"):
        zyxf.jit(fresh(), autotune=30)
    for seconds in (0, -1, "soon", float("nan"), float("inf")):
        with pytest.raises(ValueError, match="positive number of seconds"):
            zyxf.config.update("autotune_seconds", seconds)


def test_with_no_time_it_gives_the_default(clock):
    with zyxf.config.override("autotune_seconds", 1e-6):
        compiled = tuned(fresh(), X)
    assert compiled.tuning[:5] == ((), 1.0, 0, 0, False)


@pytest.fixture
def slow_compiler(clock, monkeypatch):
    """Each batch of candidates seems to take `slow_compiler.seconds` of the 600."""
    now, load = types.SimpleNamespace(time=0.0, seconds=0.0), Bench.load

    def slowly(bench, plans):
        now.time += now.seconds
        load(bench, plans)

    monkeypatch.setattr(Bench, "load", slowly)
    for module in ("tuner", "search"):
        monkeypatch.setattr(f"zyxf.tuning.{module}.time", types.SimpleNamespace(monotonic=lambda: now.time))
    return now


def test_a_search_whose_candidates_were_never_timed_is_not_complete(slow_compiler):
    slow_compiler.seconds = 700
    tuning = tuned(fresh(), X).tuning
    assert tuning.candidates == 0 and not tuning.is_complete


def test_a_registered_kernel_is_timed_though_its_compile_took_half_the_budget(clock, slow_compiler):
    slow_compiler.seconds = 300
    clock.seconds = lambda plan: 2.0 if "lookup" in plan.kernels[0].name else 1.0
    with kernel.register(
        lambda x: jnp.sort(x, 0), checked_lookup, (zyxf.ShapeDtypeStruct(X.shape, X.dtype),)
    ):
        assert "lookup" in zyxf.jit(lambda x: jnp.sort(x, 0)).lower(X).compile().kernels[0].name
        assert "lookup" not in tuned(lambda x: jnp.sort(x, 0), X).kernels[0].name


def test_a_terminal_gets_a_progress_bar(clock, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    tuned(fresh(), X)
    assert "zyxf: tuning |" in sys.stderr.getvalue() and "/600 s" in sys.stderr.getvalue()


def sample_tuning():
    return Tuning((Pick("key", "matmul float32[4,4]", (("tile", "4x3"),), 1.25),), 1.125, 9, 1, False)


def test_version_1_still_decodes():
    assert records.decode(store.decode(SAMPLE.read_bytes(), store.TUNING)) == sample_tuning()


def test_the_first_process_to_finish_decides_and_a_damaged_record_is_replaced(tmp_path):
    with zyxf.config.override("cache_dir", tmp_path):
        assert records.keep(("program",), sample_tuning()) == sample_tuning()
        assert records.keep(("program",), Tuning()) == sample_tuning()
        (entry,) = tmp_path.iterdir()
        entry.write_bytes(entry.read_bytes()[:-3])
        assert records.recall(("program",)) is None
        assert records.keep(("program",), Tuning()) == records.recall(("program",)) == Tuning()


@pytest.mark.slow
def test_a_second_process_measures_nothing_and_gets_the_same_bits(device, tmp_path):
    script = """
import hashlib, types, numpy as np, zyxf
from zyxf.tuning import search, tuner

# The budget counts turns of a search, so that a busy machine cannot spend it all on compiling.
turns, judge = [], search.Search.judge
search.Search.judge = lambda *arguments: turns.append(judge(*arguments))
search.time = tuner.time = types.SimpleNamespace(monotonic=lambda: len(turns))

x = np.random.default_rng(0).standard_normal((200, 200), np.float32)
compiled = zyxf.jit(lambda x: zyxf.nn.softmax(x @ x)).lower(x).compile()
print(compiled.tuning.measurements, hashlib.sha256(np.asarray(compiled(x))).hexdigest())
"""
    environment = os.environ | {
        "ZYXF_AUTOTUNE": "1",
        "ZYXF_AUTOTUNE_SECONDS": "5",
        "ZYXF_CACHE_DIR": str(tmp_path),
    }
    run = [sys.executable, "-c", script]
    first, second = (subprocess.check_output(run, env=environment, text=True).split() for _ in range(2))
    assert int(first[0]) > 0 and second == ["0", first[1]]


def test_the_log_has_each_candidate_and_the_picks(clock, device, capsys):
    favour_all_but_default(clock, device, fresh(), X)
    with zyxf.debug.flags("autotune"):
        tuned(fresh(), X)
        first = capsys.readouterr().err
        tuned(fresh(), X)
    assert re.search(r"width=\d+: .* against .*\n(.*\n)*.*width=\d+: wins, at 2.00x", first)
    assert re.fullmatch(r"\[autotune\] .*, from the cache: 1 picks.*\n +2.00x .*\n", capsys.readouterr().err)

"""`ZYXF_DEBUG` and `debug.flags`."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.debug.lines import source_line
from tests.marks import needs_kernels
from tests.support import assert_close, sample
from zyxf import debug, lax

BITS = dict(
    zip(["dev", "egraph", "sched", "ir", "asm", "kmd", "memory", "compile", "autotune"], 2 ** np.arange(9))
)
X, W, V = sample((512, 256)), sample((256, 256)), sample((256, 1), np.int32)


@zyxf.jit
def model(x, w, v):
    squashed = jnp.tanh(x)
    counts = w.astype(np.int32)
    return squashed @ w, counts @ counts @ v


def logged(capsys, *topics, call=lambda: model(X, W, V)):
    capsys.readouterr()
    with debug.flags(*topics):
        call()
    out, err = capsys.readouterr()
    assert out == ""
    return err


def topics_in(text):
    return set(re.findall(r"^\[(\w+)\] ", text, re.MULTILINE))


@pytest.mark.parametrize("name", BITS)
def test_a_name_is_its_bit(name):
    for spelled in (name, f" {name.upper()}, ", BITS[name], str(BITS[name]), [name]):
        with debug.flags(spelled):
            assert zyxf.config.debug == BITS[name]
    with debug.flags("sched,asm", name, 4), debug.flags():
        assert zyxf.config.debug == 0
    with debug.flags("sched,asm", name, 4):
        assert zyxf.config.debug == 20 | BITS[name]


@pytest.mark.parametrize("bad", ["schedule", "sched,kernels", "sched asm", 512, -1, "-1", 2.0, True, None])
def test_an_unknown_flag_lists_the_valid_ones(bad):
    with pytest.raises(ValueError, match=r"is not a debug flag.*dev \(1\), egraph \(2\).*autotune \(256\)"):
        debug.flags(bad)


@pytest.mark.parametrize("name", ["dev", "egraph", "sched", "ir", "asm", "kmd", "memory"])
def test_each_topic_shows_itself_alone_and_only_in_its_block(name, capsys):
    expected = model(X, W, V)
    results = []
    assert topics_in(logged(capsys, name, call=lambda: results.append(model(X, W, V)))) == {name}
    assert_close(results[0][0], expected[0], 0)
    model(X, W, V)
    assert capsys.readouterr().err == ""


def test_a_block_shows_a_program_once_and_belongs_to_its_thread(capsys):
    assert logged(capsys, "sched", call=lambda: [model(X, W, V) for _ in range(3)]) == logged(capsys, 4)

    def elsewhere():
        (thread := threading.Thread(target=model, args=(X, W, V))).start()
        thread.join()

    assert logged(capsys, 511, call=elsewhere) == ""


@needs_kernels
def test_sched_says_why_a_fusion_was_refused(capsys):
    text, place = logged(capsys, "sched"), f"test_flags.py:{source_line(model.__wrapped__, 'tanh').line}"
    assert all(kernel.name in text for kernel in model.lower(X, W, V).compile().kernels)
    assert f"{place}  squashed = jnp.tanh(x)" in text
    assert re.search(
        rf"float32\[512,256\] from tanh at \S*{place}; .* a matmul would compute it many times", text
    )


@needs_kernels
def test_egraph_lists_the_ways_and_marks_the_pick(capsys):
    text = logged(capsys, "egraph")
    assert re.search(r"\n +as written: about .*s\n +\* regrouped: about .*s, picked by estimate", text)


@needs_kernels
def test_asm_holds_each_kernels_source_and_ir_its_ranges(capsys):
    source = logged(capsys, "asm").replace("\n  ", "\n")
    assert all(kernel.definition.strip() in source for kernel in model.lower(X, W, V).compile().kernels)
    assert re.search(r"float32\w* = load global in0\[.*\] \(0\.\.\d+ of 131072\)", logged(capsys, "ir"))


@needs_kernels
def test_kmd_has_a_line_for_each_launch_and_copy_of_each_call(capsys):
    def steps(x):
        return lax.fori_loop(
            0, 3, lambda _, x: x @ W + zyxf.pure_callback(np.negative, x[0, :2], x[0, :2])[0], x
        )

    jitted = zyxf.jit(steps)
    jitted(X)
    once = logged(capsys, "kmd", call=lambda: np.asarray(jitted(X))).splitlines()
    assert re.fullmatch(r"\[kmd\] (copy|share) 512.0 KiB .* host.*", once[0])
    assert once[-1].startswith("[kmd] read 512.0 KiB to the host")
    assert sum("callback: copy 8 B" in line for line in once) == 3
    assert {line.split()[2] for line in once if " launch " in line} == {
        k.name for k in jitted.lower(X).compile().kernels
    }
    assert (
        logged(capsys, "kmd", call=lambda: [np.asarray(jitted(X)) for _ in range(3)]).splitlines() == once * 3
    )


@needs_kernels
def test_memory_shows_the_plan_and_what_the_pool_takes_and_gives_back(capsys):
    device = zyxf.devices()[0]
    device.release_memory()
    text = logged(
        capsys,
        "memory",
        call=lambda: (zyxf.block_until_ready(model(X, W, V)) and None, device.release_memory()),
    )
    assert "769.0 KiB  3 arguments" in text and "513.0 KiB  2 results" in text
    assert f"allocate 512.0 KiB on {device}" in text and "give back" in text


def test_colour_is_for_a_terminal_without_no_color(capsys, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    plain = logged(capsys, "sched")
    monkeypatch.setattr("zyxf.runtime.reporting.log.has_terminal", lambda: True)
    coloured = logged(capsys, "sched")
    assert "\x1b" not in plain and coloured != plain == re.sub("\x1b\\[[0-9;]*m", "", coloured)
    monkeypatch.setenv("NO_COLOR", "1")
    assert logged(capsys, "sched") == plain


@needs_kernels
def test_a_users_text_cannot_leave_a_comment_or_steer_a_terminal(capsys, tmp_path):
    path = tmp_path / "a\n#error b*.py"
    path.write_text("def f(x):\n    y = x * 2  # */ \x1b[2J ??/\n    return y + \\\n        x\n")
    exec(compile(path.read_text(), str(path), "exec"), names := {})
    names["f"].__name__ = "f\x1b[2J\n#error"
    jitted = zyxf.jit(names["f"])
    heading, *lines = logged(capsys, "asm", call=lambda: jitted(X)).splitlines()
    assert "f\\x1b[2J\\n#error" in heading
    comments = [line for line in lines if "a\\n#error" in line]
    assert len(comments) == 2 and all(line.isprintable() and line.startswith("  // ") for line in comments)
    assert not any(line.endswith(("\\", "??/")) or "*/" in line for line in comments)


def test_nothing_is_worked_out_while_it_is_off(monkeypatch):
    for name in ("reporting.log.write", "reporting.describing.describe", "execution.runner.WatchingBinder"):
        monkeypatch.setattr(f"zyxf.runtime.{name}", pytest.fail)
    monkeypatch.setattr("zyxf.lower.explain.report.report_of", pytest.fail)
    with debug.flags():
        assert zyxf.jit(lambda x: jnp.tanh(x))(np.zeros((512, 256), np.float32)).sum() == 0


def run_python(code, flags):
    root = Path(__file__).parents[2]
    variables = {
        **os.environ,
        "ZYXF_DEBUG": flags,
        "PYTHONPATH": f"{root}:{os.environ.get('PYTHONPATH', '')}",
    }
    return subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)


@pytest.mark.slow
@needs_kernels
def test_the_variable_shows_a_program_whether_or_not_it_was_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("ZYXF_CACHE_DIR", str(tmp_path))
    code = "import zyxf\nprint(zyxf.jit(lambda x: zyxf.numpy.exp(x).sum())(zyxf.numpy.zeros(8)))"
    cold, warm = run_python(code, "sched,compile,dev"), run_python(code, "133")
    assert cold.stdout == warm.stdout == "8.0\n"
    assert topics_in(cold.stderr) == topics_in(warm.stderr) == {"sched", "compile", "dev"}
    assert "writing kernels" in cold.stderr and "found in the cache" not in cold.stderr
    assert "found in the cache" in warm.stderr and "writing kernels" not in warm.stderr
    assert "computes  exp, reduce add" in warm.stderr and "<string>:2" in warm.stderr
    refused = run_python("import zyxf", "shed")
    assert (
        refused.returncode
        and "ZYXF_DEBUG cannot be 'shed'" in refused.stderr
        and "sched (4)" in refused.stderr
    )

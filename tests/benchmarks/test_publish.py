"""The table and the chart, from invented runs."""

import dataclasses
import json
from xml.etree import ElementTree

import pytest

from benchmarks import report
from benchmarks.measure import Comparison, Cost
from benchmarks.publish import main


def result(speedup, is_cold=True, repeats=True):
    ours = Cost("jit", 2, 0.5 if is_cold else None, 2**20, 3)
    theirs = Cost("jit", 2 * speedup, 1.5 if is_cold else None, 2**21, None)
    comparison = Comparison(ours, theirs, speedup, error=0, tolerance=1e-4, repeats=repeats)
    warm = {"warm_first_call_seconds": 0.1} if is_cold else {}
    return {"passed": comparison.passed, **dataclasses.asdict(comparison), **warm}


def run(peer="JAX", odd=False, hardware="Test GPU", **workloads):
    versions = {"version": "1", "peer": peer, "peer_version": "2"}
    return {"hardware": hardware, "backend": "cuda", "odd": odd, "workloads": workloads, **versions}


@pytest.fixture
def publish(tmp_path):
    def publish_runs(*runs, options=()):
        paths = [tmp_path / f"{number}.json" for number in range(len(runs))]
        for path, contents in zip(paths, runs):
            path.write_text(json.dumps(contents))
        main([*map(str, paths), "--table", str(tmp_path / "table.md"), *options])
        return (tmp_path / "table.md").read_text()

    return publish_runs


def test_the_table_joins_three_runs_in_any_order(publish):
    text = publish(
        run("PyTorch", softmax=result(0.75, is_cold=False)),
        run(softmax=result(0.5), ode_scan=result(8)),
        run(odd=True, ode_scan=result(7, is_cold=False)),
    )
    assert text.splitlines() == [
        "Test GPU, CUDA: zyxf 1 against JAX 2 and PyTorch 2.",
        "",
        "| Workload | zyxf, ms | JAX, ms | PyTorch, ms | Speed, x JAX | With `--odd` | Speed, x PyTorch "
        "| First call, s: zyxf / JAX | Warm first call, s | Kernels | MiB: zyxf / JAX |",
        "|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|",
        "| softmax | 2 | 1 | 1.5 | **0.50** |  | 0.75 | 0.50 / 1.50 | 0.10 | 3 | 1.0 / 2.0 |",
        "| ode_scan | 2 | 16 |  | **8.00** | 7.00 |  | 0.50 / 1.50 | 0.10 | 3 | 1.0 / 2.0 |",
        "",
        "- Geometric mean of the speed against JAX: 2.00, over 2 workloads.",
        "- Cold first calls in all: zyxf 1.0 s, JAX 3.0 s.",
        "- zyxf's warm first calls in all: 0.2 s.",
        "- Geometric mean of the speed against JAX with `--odd`: 7.00, over 1 workload.",
        "- Geometric mean of the speed against PyTorch: 0.75, over 1 workload.",
    ]


def test_a_run_with_a_kept_cache_shows_no_first_calls(publish):
    assert "first call" not in publish(run(softmax=result(2, is_cold=False))).lower()


def test_a_later_file_replaces_a_workload_and_no_partial_total_is_given(publish):
    text = publish(run(softmax=result(2), dispatch=result(3)), run(softmax=result(5, is_cold=False)))
    assert "**5.00**" in text and "**3.00**" in text and "**2.00**" not in text
    assert "in all" not in text


def test_a_failed_workload_shows_no_figure(publish):
    raised = {"passed": False, "failure": "MemoryError: full"}
    failing = run(softmax=result(2), dispatch=result(9, repeats=False), gpt_step=raised)
    text = publish(failing)
    assert "| dispatch | failed |" in text and "9.00" not in text
    assert "against JAX: 2.00, over 1 workload." in text
    assert "left out of its figures: dispatch, gpt_step." in text
    assert "TWO CALLS OF ZYXF DIFFER" in report.row(failing, "dispatch")
    assert "FAILED: MemoryError" in report.row(failing, "gpt_step")


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ([run(), run(odd=True, hardware="Other GPU")], "one device"),
        ([run("PyTorch")], "against JAX without --odd"),
        ([run(), run("PyTorch", odd=True)], "no column"),
        ([[1, 2]], "was not written by"),
    ],
)
def test_runs_that_make_no_table_are_explained(publish, runs, message):
    with pytest.raises(SystemExit, match=message):
        publish(*runs)


def test_the_chart_names_the_hardware_and_every_result(publish, tmp_path):
    pytest.importorskip("matplotlib")
    plain = run(softmax=result(0.4), ode_scan=result(80), dispatch=result(9, repeats=False))
    publish(plain, options=["--chart", str(tmp_path / "chart.svg")])
    texts = {text.text for text in ElementTree.parse(tmp_path / "chart.svg").findall(".//{*}text")}
    assert texts >= {"zyxf against JAX 2 on Test GPU, CUDA", "softmax", "0.40", "ode_scan", "80.0", "failed"}


def test_wins_and_losses_grow_from_one_on_a_log_axis():
    chart = pytest.importorskip("benchmarks.chart")
    (axes,) = chart.figure(run(ode_scan=result(4), softmax=result(0.25))).axes
    assert axes.get_xscale() == "log"
    assert [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in axes.patches] == [(1, 0.25), (1, 4)]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["softmax", "ode_scan"]


def test_a_tuned_run_is_a_column_that_marks_cublas(publish):
    tuned = {
        name: result(1.25, is_cold=False) | {"uses_cublas": name == "matmul_f32"}
        for name in ("softmax", "matmul_f32")
    }
    text = publish(run(softmax=result(2), matmul_f32=result(3)), run(report.UNTUNED, **tuned))
    assert "**2.00** | 1.25 |" in text and "**3.00** | 1.25 (cuBLAS) |" in text

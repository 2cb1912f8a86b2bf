"""Real jobs of several processes."""

import re
import signal
import time

import numpy as np
import pytest

import zyxf
from tests.distributed.jobs import ROOT, needs_mpi, outcome, output_of, start
from tests.marks import needs_kernels

pytestmark = needs_mpi
EXAMPLE = ROOT / "examples" / "char_transformer.py"


@pytest.mark.slow
def test_two_ranks_match_one_process_and_share_a_cold_cache(tmp_path):
    printed = output_of(2, "agreeing.py", ZYXF_CACHE_DIR=str(tmp_path))
    assert printed.count(" of 2 agrees") == 2 and "Warning" not in printed
    entries = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.plan")}
    assert not list(tmp_path.glob("*.part")) and (entries or zyxf.devices()[0].backend == "numpy")
    assert output_of(2, "agreeing.py", ZYXF_CACHE_DIR=str(tmp_path)).count(" of 2 agrees") == 2
    assert entries == {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.plan")}


@pytest.mark.slow
def test_three_ranks_match_one_process():
    """On a CPU, two of them take a GPU's way through pinned memory."""
    is_cpu = zyxf.devices()[0].backend == "opencl" and zyxf.default_backend() == "cpu"
    assert output_of(3, "agreeing.py", *["gpu-shaped"] * is_cpu).count(" of 3 agrees") == 3


@pytest.mark.slow
def test_ranks_on_numpy_match_one_process():
    assert output_of(2, "agreeing.py", ZYXF_DEVICE="numpy").count(" of 2 agrees") == 2


@pytest.mark.slow
def test_collectives_in_pieces_match_one_process():
    assert output_of(3, "agreeing.py", "in-pieces", ZYXF_DEVICE="numpy").count(" of 3 agrees") == 3


@pytest.mark.slow
@pytest.mark.parametrize("variables", [{}, {"ZYXF_DEVICE": "numpy"}])
def test_a_mesh_spans_two_processes_of_two_devices(variables, tmp_path):
    printed = output_of(
        2, "spanning.py", tmp_path, ZYXF_NUM_CPU_DEVICES="2", ZYXF_NUM_GPU_DEVICES="2", **variables
    )
    assert printed.count("is part of the mesh") == 2


@pytest.mark.slow
@pytest.mark.huge
def test_collectives_of_over_2_gib():
    assert output_of(2, "large.py").count("has them all") == 2


@pytest.mark.slow
def test_ranks_that_differ_are_told_how():
    assert output_of(3, "differing.py").count("has recovered") == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "message"),
    [
        ("raises", r"Rank 1 has failed(.|\n)*KeyError: 'a fault of rank 1'"),
        ("raises while others work", "KeyError: 'a fault of rank 1'"),
        ("raises before it joins", "KeyError: 'a fault of rank 1'"),
        ("is killed", "(?i)signal 9|killed"),
        ("exits", r"found no data(.|\n)*rank 0: at psum of float32\[3\].*\n  rank 1: ended"),
    ],
)
def test_a_rank_that_fails_ends_the_job(way, message):
    status, printed = outcome(start(2, "failing.py", way, ZYXF_DEVICE="numpy"))
    assert status != 0 and re.search(message, printed) and "the collective ended" not in printed


@pytest.mark.slow
@needs_kernels
def test_every_rank_takes_rank_zeros_tuning(tmp_path):
    assert output_of(2, "tuned.py", tmp_path).count("candidates: 100") == 2


@pytest.mark.slow
def test_the_example_resumes_and_matches_a_run_with_no_launcher(tmp_path):
    (text := tmp_path / "verse.txt").write_text("the quick fox jumps over the lazy dog; " * 40)
    alone, shared = tmp_path / "alone.safetensors", tmp_path / "shared.safetensors"
    options = text, "--steps", 200, "--checkpoint"
    job = start(2, EXAMPLE, *options, shared)
    while not shared.exists() and job.poll() is None:
        time.sleep(0.005)
    job.send_signal(signal.SIGTERM)
    outcome(job)
    saved = int(zyxf.io.load(shared)["step"])
    assert 0 < saved < 200
    printed = output_of(2, EXAMPLE, *options, shared), output_of(None, EXAMPLE, *options, alone)
    assert f"resuming after step {saved}\n" in printed[0] and printed[0].count("sample:") == 1
    losses = [float(re.search(r"held-out loss: (\S+)", each)[1]) for each in printed]
    assert losses[0] < 0.2 and np.isclose(*losses, atol=0.01)
    assert zyxf.io.load(shared)["step"] == 200

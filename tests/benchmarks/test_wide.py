"""The wide suite's programs, and how a run chooses, sizes and sums them."""

import jax
import numpy as np
import pytest

import zyxf
from benchmarks import checks, report
from benchmarks.inputs import Definite, Setting, draw_sets
from benchmarks.options import parse_options
from benchmarks.suite import FAMILIES, GROUPS, PROGRAMS
from benchmarks.workloads import Program


@pytest.mark.parametrize("name", GROUPS["wide"])
def test_a_program_has_jaxs_types_at_a_gpus_sizes(name):
    def result_types(fw):
        # At odd sizes, where JAX is not asked for cuDNN.
        program = PROGRAMS[name](fw, Setting(gpu=True, odd=True))
        types = fw.tree.map(
            lambda x: fw.ShapeDtypeStruct(x.shape, getattr(x, "dtype", "int32")), program.inputs
        )
        with fw.enable_x64(program.x64):
            return [(x.shape, x.dtype) for x in fw.tree.leaves(fw.eval_shape(program.function, *types))]

    assert result_types(zyxf) == result_types(jax)


def test_families_and_names_are_chosen_together():
    assert parse_options(["softmax", "loops", "lstm_step"]).names == ["softmax", *FAMILIES["loops"]]


def test_a_scale_multiplies_each_size_before_it_is_made_odd():
    assert Setting(gpu=True, odd=False, scale=0.5).sizes(gpu=(8192, 1), cpu=(4, 4)) == (4096, 1)
    assert Setting(gpu=True, odd=True, scale=0.5).sizes((8192,)) == (3319,)


def test_each_family_has_a_mean():
    cost = {"first_call_seconds": 1}
    speeds = {"fft_rows": 1, "eigh_large": 4, "lstm_step": 2, "wave_stencil": 8}
    results = {name: {"passed": True, "speedup": x, "zyxf": cost, "peer": cost} for name, x in speeds.items()}
    assert report.summary({"peer": "JAX", "scale": 2, "workloads": results})[1:] == [
        "By family: linalg 2.00 over 2, loops 4.00 over 2.",
        "Cold first calls in all with `--scale 2`: zyxf 4.0 s, JAX 4.0 s.",
    ]


def test_every_set_of_definite_matrices_is_definite():
    for (matrices,) in draw_sets((Definite(2, size=5),)):
        np.testing.assert_array_equal(matrices, matrices.swapaxes(1, 2))
        assert np.linalg.eigvalsh(matrices).min() > 0.99


@pytest.mark.parametrize(("right", "wrong"), [(10**9, 10**9 + 1), (1.0, 1 + 1e-8), (1 + 0j, 1 + 1j)])
def test_integers_and_wide_types_are_compared_in_full(right, wrong):
    program = Program(abs, (), x64=True)
    error = checks.worst_error(program, (), np.array([wrong]), np.array([right]))
    assert error > checks.tolerance(program, Setting(gpu=False, odd=False))
